"""`scancel`."""

from allotd.daemon.clients.slurm.api import Daemon
from allotd.daemon.clients.slurm.arguments import Command, layered
from allotd.daemon.clients.slurm.jobs import changes, lookup, states
from allotd.daemon.clients.slurm.jobs.records import BATCH
from allotd.daemon.clients.slurm.messages import Failure, unsupported
from allotd.events.signal_names import SignalName
from allotd.events.slurm.options import flags

COMMAND = Command(
    "scancel [OPTIONS] [JOB ...]",
    flags(
        """A,account= b,batch M,cluster,clusters= f,full me n,jobname,name= w,nodelist= p,partition=
        q,qos= s,signal= t,state= u,user= wckey=""",
        ignored="ctld H,hurry Q,quiet",
        refused="i,interactive R,reservation= sibling=",
    ),
    anywhere=True,
)

_VARIABLES = "account batch full name partition qos state user wckey"


def run(words: list[str]) -> int:
    found, others = COMMAND.read(words)
    variables = {f"SCANCEL_{name.upper()}": name for name in _VARIABLES.split()}
    options, daemon = layered(COMMAND.variables(variables), found), Daemon()
    ids, passes = lookup.read_ids(others), lookup.Filter(daemon, options, mine=False)
    wanted = states.read_states(options.listed("state"))
    if not (ids or passes or wanted):
        raise Failure("No job identification provided")
    if any(id.step not in (None, BATCH) for id in ids):
        raise unsupported("cancelling one step", "send SIGTERM to its srun")
    records = lookup.named(daemon, ids, ended=False)
    if not ids:
        # Others' jobs would only be refused, one by one.
        me, jobs = daemon.caller, daemon.jobs(active=True, **passes.query)
        if me["role"] != "admin":
            jobs = (job for job in jobs if job["identity"] == me["identity"])
        records = lookup.records(daemon, jobs, ended=False)
    chosen = (each for each in records if passes(each) and (not wanted or each.state in wanted))
    name = options.get("signal", SignalName.of) or "KILL"
    if name == "KILL":
        return int(not changes.send(daemon, chosen, "job.cancelled", {}))
    to_script = "batch" in options or any(id.step for id in ids)
    data = {"signal": name, "to": "all" if "full" in options else "main" if to_script else "steps"}
    return int(not changes.send(daemon, (e for e in chosen if e.active), "job.signalled", data))
