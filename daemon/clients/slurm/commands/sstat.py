"""`sstat`."""

from collections.abc import Iterator

from allotd.daemon.clients.slurm.api import Daemon
from allotd.daemon.clients.slurm.arguments import Command, layered
from allotd.daemon.clients.slurm.display import tables
from allotd.daemon.clients.slurm.display.accounting_fields import TABLE, AccountingLine
from allotd.daemon.clients.slurm.jobs import lookup
from allotd.daemon.clients.slurm.jobs.steps import steps_of
from allotd.daemon.clients.slurm.messages import Failure
from allotd.events.slurm.options import flags

COMMAND = Command(
    "sstat [OPTIONS] -j JOB[.STEP]",
    flags(
        "a,allsteps o,fields,format= h,help e,helpformat j,jobs= n,noheader p,parsable P,parsable2",
        ignored="noconvert",
        refused="i,pidformat",
    ),
    anywhere=True,
)

_PLAIN = "JobID,MaxRSS,AveRSS,AveCPU,NTasks,NodeList"


def run(words: list[str]) -> int:
    found, others = COMMAND.read(words)
    options = layered(found)
    if "helpformat" in options:
        print("\n".join(TABLE.names))
        return 0
    if not (ids := lookup.read_ids([*options.listed("jobs"), *others])):
        raise Failure("You need to give me a --jobs option")
    rows = _rows(Daemon(), ids, all_steps="allsteps" in options)
    tables.show(options, TABLE.format(options, _PLAIN), rows)
    return 0


def _rows(daemon: Daemon, ids: list[lookup.JobId], *, all_steps: bool) -> Iterator[AccountingLine]:
    """Without a step's name, it is the first that runs, or else the script."""
    for id in ids:
        records = [each for each in lookup.named(daemon, [id], ended=False) if each.active]
        if not records:
            raise Failure(f"no steps running for job {id.number}")
        for record in records:
            steps = [s for s in steps_of(daemon, record, measured=True) if s.state == "RUNNING"]
            if id.step:
                steps = [step for step in steps if step.id == id.step]
            elif not all_steps:
                steps = sorted(steps, key=lambda step: not step.id.isdecimal())[:1]
            yield from (AccountingLine(record, "", 0, step) for step in steps)
