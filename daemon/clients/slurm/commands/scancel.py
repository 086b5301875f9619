"""`scancel`."""

from allotd.daemon.clients.slurm.api import Daemon
from allotd.daemon.clients.slurm.arguments import Command, layered
from allotd.daemon.clients.slurm.jobs import changes, lookup, states
from allotd.daemon.clients.slurm.jobs.records import BATCH
from allotd.daemon.clients.slurm.messages import Failure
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
    name, steps = (
        options.get("signal", SignalName.of) or "KILL",
        [id for id in ids if id.step not in (None, BATCH)],
    )
    taken = all([_signal_step(daemon, id, name) for id in steps])  # noqa: C419 (Each is tried.)
    if steps and not (ids := [id for id in ids if id not in steps]):
        return int(not taken)
    records = lookup.named(daemon, ids, ended=False)
    if not ids:
        # Others' jobs would only be refused, one by one.
        jobs = filter(daemon.may_change, daemon.jobs(active=True, **passes.query))
        records = lookup.records(daemon, jobs, ended=False)
    chosen = (each for each in records if passes(each) and (not wanted or each.state in wanted))
    if name == "KILL":
        return int(not (changes.send(daemon, chosen, ("job.cancelled", {})) and taken))
    to_script = "batch" in options or any(id.step for id in ids)
    data = {"signal": name, "to": "all" if "full" in options else "main" if to_script else "steps"}
    active = (each for each in chosen if each.active)
    return int(not (changes.send(daemon, active, ("job.signalled", data)) and taken))


def _signal_step(daemon: Daemon, id: lookup.JobId, name: str) -> bool:
    records = [each for each in lookup.named(daemon, [id], ended=False) if each.active]
    if not (records and id.step and id.step.isdecimal()):
        raise Failure(
            f"Kill job error on job step id {id.number}.{id.step}: Invalid job id specified"
        )
    return changes.send(daemon, records, ("job.signalled", {"signal": name, "step": int(id.step)}))
