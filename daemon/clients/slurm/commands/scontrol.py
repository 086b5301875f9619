"""`scontrol`."""

from allotd.daemon.clients.slurm.api import Daemon
from allotd.daemon.clients.slurm.arguments import SLURM_VERSION, Command, layered
from allotd.daemon.clients.slurm.control import changing, showing
from allotd.daemon.clients.slurm.messages import unsupported
from allotd.events.slurm.options import flags

COMMAND = Command(
    """scontrol [OPTIONS] show job|node|partition|hostnames|hostlist|config [NAME]
       scontrol hold|release|requeue|requeuehold JOB ...
       scontrol update JobId=JOB TimeLimit=|Priority=|Nice=|JobName=|Comment=|QOS=|StartTime=|
         Dependency=|ArrayTaskThrottle=|Requeue=|MailType=|Account=|Partition=|Features=|Gres=|
         NumNodes=|NumTasks=|NumCPUs=|CPUsPerTask=|TasksPerNode=|MinCPUsNode=|MinMemoryNode=|
         MinMemoryCPU=|MinTmpDiskNode=|ReqNodeList=|ExcNodeList=|OverSubscribe=|WorkDir=|StdOut=...
       scontrol write batch_script JOB [FILE|-]
       scontrol update NodeName=NODES State=DRAIN|DOWN|RESUME Reason=...
       scontrol ping""",
    flags(
        "M,cluster,clusters= h,help o,oneliner",
        ignored="a,all d,details federation F,future hide local Q,quiet sibling",
        refused="json? u,uid= yaml?",
    ),
    anywhere=True,
)


def run(words: list[str]) -> int:
    found, others = COMMAND.read(words)
    options, (verb, *rest) = layered(found), others or [""]
    match verb.lower():
        case "show" | "sho":
            showing.show(rest, one_line="oneliner" in options)
        case "hold" | "uhold" | "release" as verb:
            return int(not changing.set_held(Daemon(), rest, held=verb != "release"))
        case "requeue" | "requeuehold" as verb:
            return int(not changing.requeue(Daemon(), rest, held=verb != "requeue"))
        case "update":
            return int(not changing.update(Daemon(), rest))
        case "write" if len(rest) in (2, 3) and rest[0].lower() == "batch_script":
            showing.write_script(Daemon(), *rest[1:])
        case "ping":
            daemon = Daemon()
            _ = daemon.caller
            print(f"Slurmctld(primary) at {daemon.transport.url} is UP")
        case "version":
            print(f"slurm {SLURM_VERSION}")
        case _:
            raise unsupported(f"scontrol {verb or 'without a command'}", "see scontrol --help")
    return 0
