"""`squeue`."""

import time
from collections.abc import Iterator

from allotd.daemon.clients.slurm import times
from allotd.daemon.clients.slurm.api import Daemon
from allotd.daemon.clients.slurm.arguments import Command, layered
from allotd.daemon.clients.slurm.display import listing
from allotd.daemon.clients.slurm.display.job_fields import squeue_fields
from allotd.daemon.clients.slurm.jobs import lookup, states
from allotd.daemon.clients.slurm.jobs.records import Record
from allotd.daemon.clients.slurm.messages import Failure
from allotd.events.slurm.options import Options, flags

COMMAND = Command(
    "squeue [OPTIONS]",
    flags(
        """A,account= r,array M,cluster,clusters= o,format= O,Format= i,iterate= j,job,jobs? l,long
        me n,name= w,node,nodes,nodelist= h,noheader p,partition= q,qos= S,sort= start
        t,state,states= u,users,user= json? noconvert s,steps?""",
        ignored="""a,all array-unique federation hide local only-job-state P,priority
        sibling""",
        refused="L,licenses= R,reservation= yaml?",
    ),
    anywhere=True,
)

_VARIABLES = {
    **{f"SQUEUE_{name.upper()}": name for name in ("account", "array", "format", "partition")},
    **{"SQUEUE_FORMAT2": "Format", "SQUEUE_NAMES": "name", "SQUEUE_QOS": "qos"},
    **{"SQUEUE_SORT": "sort", "SQUEUE_STATES": "states", "SQUEUE_USERS": "user"},
}
_PLAIN = "%.18i %.9P %.8j %.8u %.2t %.10M %.6D %R"
_LONG = "%.18i %.9P %.8j %.8u %.8T %.10M %.9l %.6D %R"
_START = "%.18i %.9P %.8j %.8u %.2t %.19S %.6D %20Y %R"


def run(words: list[str]) -> int:
    found, others = COMMAND.read(words)
    options, daemon = layered(COMMAND.variables(_VARIABLES), found), Daemon()
    if others and not ("jobs" in options or "steps" in options):
        raise Failure(f"Unrecognized option: {others[0]}")
    ids = lookup.read_ids([*(options.values.get(name, "") for name in ("jobs", "steps")), *others])
    if "steps" in options:
        _show_steps(daemon, options, ids)
        return 0
    unit = "M" if "noconvert" in options else None
    fields = squeue_fields(lambda record: record.user(daemon.aliases), unit)
    if "json" in options:
        # Imported late, as for steps: a plain listing is called in loops.
        from allotd.daemon.clients.slurm.display import as_json

        options.given += [] if "states" in options else [("states", "all")]
        as_json.write(
            "v0.0.38", (as_json.of_queue(r, fields) for r in _records(daemon, options, ids))
        )
        return 0
    default = _START if "start" in options else _LONG if "long" in options else _PLAIN
    form = listing.chosen_format(fields, options, default)
    listing.show(options, fields, form, "P,t,-p", lambda: _records(daemon, options, ids))
    return 0


def _show_steps(daemon: Daemon, options: Options, ids: list[lookup.JobId]) -> None:
    from allotd.daemon.clients.slurm.display.accounting_fields import AccountingLine
    from allotd.daemon.clients.slurm.display.step_fields import FIELDS, PLAIN
    from allotd.daemon.clients.slurm.jobs.steps import steps_of

    def rows() -> Iterator[AccountingLine]:
        for record in _records(daemon, options, ids):
            named = {id.step for id in ids if id.number in (record.number, record.array)}
            for step in steps_of(daemon, record):
                if step.state == "RUNNING" and (not named or named & {None, step.id}):
                    yield AccountingLine(record, record.user(daemon.aliases), 0, step)

    listing.show(options, FIELDS, listing.chosen_format(FIELDS, options, PLAIN), "P,i", rows)


def _records(daemon: Daemon, options: Options, ids: list[lookup.JobId]) -> Iterator[Record]:
    default = {"PENDING"} if "start" in options else states.UNFINISHED
    wanted = states.read_states(options.listed("states")) or default
    ended, passes = not wanted <= states.UNFINISHED, lookup.Filter(daemon, options, mine=False)
    since = time.time() - states.SHOWN_SECONDS
    if len(ids) == 1:
        found = lookup.named_among(daemon, lookup.recent(daemon, ids[0].number), ids, ended=ended)
    elif ids:
        found = lookup.named(daemon, ids, ended=ended)
    else:
        period = {"since": times.to_api(since)} if ended else {"active": True}
        jobs = daemon.jobs(**period, **passes.query, forecasts="start" in options)
        found = lookup.records(daemon, jobs, ended=ended)
    for record in found:
        is_recent = ids or record.active or (record.ended or since) >= since
        if record.state in wanted and is_recent and passes(record):
            yield from record.one_by_one() if "array" in options else [record]
