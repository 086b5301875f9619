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
from allotd.daemon.clients.slurm.messages import Failure, unsupported
from allotd.events.slurm.options import Options, flags

COMMAND = Command(
    "squeue [OPTIONS]",
    flags(
        """A,account= r,array M,cluster,clusters= o,format= O,Format= i,iterate= j,job,jobs? l,long
        me n,name= w,node,nodes,nodelist= h,noheader p,partition= q,qos= S,sort= start
        t,state,states= u,users,user=""",
        ignored="""a,all array-unique federation hide local noconvert only-job-state P,priority
        sibling""",
        refused="json? L,licenses= R,reservation= s,steps? yaml?",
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
    if others and "jobs" not in options:
        raise Failure(f"Unrecognized option: {others[0]}")
    ids = lookup.read_ids([options.values.get("jobs", ""), *others])
    if any(id.step for id in ids):
        raise unsupported("listing steps")
    fields = squeue_fields(lambda record: record.user(daemon.aliases))
    default = _START if "start" in options else _LONG if "long" in options else _PLAIN
    form = listing.chosen_format(fields, options, default)
    listing.show(options, fields, form, "P,t,-p", lambda: _records(daemon, options, ids))
    return 0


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
