"""`sacct`."""

import math
import sys
import time
from collections.abc import Iterable, Iterator
from functools import lru_cache, partial
from itertools import starmap

from allotd.daemon.clients.slurm import times
from allotd.daemon.clients.slurm.api import Daemon
from allotd.daemon.clients.slurm.arguments import Command, layered
from allotd.daemon.clients.slurm.display import as_json, tables
from allotd.daemon.clients.slurm.display.accounting_fields import OF_USE, TABLE, AccountingLine
from allotd.daemon.clients.slurm.jobs import lookup, states
from allotd.daemon.clients.slurm.jobs.records import Record, earlier_runs
from allotd.daemon.clients.slurm.jobs.steps import cpu_seconds_of, steps_of
from allotd.daemon.clients.slurm.messages import Failure
from allotd.daemon.clients.slurm.submitting import attachments
from allotd.events.slurm.options import Options, flags

COMMAND = Command(
    "sacct [OPTIONS]",
    flags(
        """A,accounts,account= X,allocations a,allusers array b,brief M,cluster,clusters= delimiter=
        E,endtime= o,fields,format= h,help e,helpformat j,job,jobs= l,long name= noconvert
        N,nodelist= n,noheader p,parsable P,parsable2 r,partition= q,qos= S,starttime= s,state=
        u,uid,users,user= units= W,wckeys,wckey= B,batch-script D,duplicates env-vars json?""",
        ignored="L,allclusters c,completion federation local use-local-uid",
        refused="""C,constraints= F,flags= g,gid,group= I,ncpus=
        i,nnodes= R,reason= K,timelimit-max= k,timelimit-min= T,truncate yaml?""",
    ),
    anywhere=True,
)

_PLAIN = "JobID,JobName,Partition,Account,AllocCPUS,State,ExitCode"
_BRIEF = "JobID,State,ExitCode"
_LONG = f"{_PLAIN},JobIDRaw,Elapsed,TotalCPU,MaxRSS,NTasks,ReqMem,ReqTRES,AllocTRES"


def run(words: list[str]) -> int:
    found, others = COMMAND.read(words)
    options = layered(COMMAND.variables({"SACCT_FORMAT": "format"}), found)
    if others:
        raise Failure(f"Unknown arguments: {' '.join(others)}")
    if "helpformat" in options:
        print("\n".join(TABLE.names))
        return 0
    daemon = Daemon()
    ids = lookup.read_ids(value for name, value in options.given if name == "jobs")
    records = _runs(daemon, options, _records(daemon, options, ids))
    if "batch-script" in options or "env-vars" in options:
        if not ids:
            raise Failure("Options --batch-script and --env-vars require the use of --jobs")
        _show_attachments(daemon, records, script="batch-script" in options)
    elif "json" in options:
        runs = ((_line(daemon, each, None), steps_of(daemon, each)) for each in records)
        as_json.write("dbv0.0.38", starmap(as_json.of_accounts, runs))
    else:
        form = TABLE.format(
            options, _BRIEF if "brief" in options else _LONG if "long" in options else _PLAIN
        )
        measured = bool(ids) and any(column.field.title in OF_USE for column in form.columns)
        tables.show(options, form, _rows(daemon, options, ids, records, measured=measured))
    return 0


def _line(daemon: Daemon, record: Record, unit: str | None) -> AccountingLine:
    return AccountingLine(record, record.user(daemon.aliases), cpu_seconds_of(record), unit=unit)


def _rows(
    daemon: Daemon,
    options: Options,
    ids: list[lookup.JobId],
    records: Iterable[Record],
    *,
    measured: bool,
) -> Iterator[AccountingLine]:
    unit = options.values.get("units", "M" if "noconvert" in options else "")[:1].upper() or None
    if unit and unit not in "KMGTP":
        raise Failure("--units takes K, M, G, T or P")
    asked = {(id.number, id.step) for id in ids}
    for record in records:
        numbers, row = (record.number, record.array), _line(daemon, record, unit)
        whole = not ids or any((number, None) in asked for number in numbers)
        is_live = measured and bool(record.active) and daemon.may_change(record.job)
        steps = (
            []
            if "allocations" in options and not is_live
            else steps_of(daemon, record, measured=is_live)
        )
        if whole:
            yield row._replace(cpu_seconds=sum(s.cpu_seconds for s in steps)) if is_live else row
        for step in () if "allocations" in options else steps:
            if whole or any((number, step.id) in asked for number in numbers):
                yield row._replace(step=step)


def _runs(daemon: Daemon, options: Options, records: Iterable[Record]) -> Iterator[Record]:
    attempts_of = lru_cache(maxsize=1)(lambda job: list(daemon.allocations(job)))
    for record in records:
        if "duplicates" in options and (record.restarts or record.is_range):
            yield from earlier_runs(record, attempts_of(record.job["id"]))
        yield from record.one_by_one() if "array" in options else [record]


def _show_attachments(daemon: Daemon, records: Iterable[Record], *, script: bool) -> None:
    for record in {each.job["id"]: each for each in records}.values():
        content = (
            attachments.script_of(daemon, record)
            if script
            else attachments.variables_of(daemon, record)
        )
        title = "Batch Script" if script else "Environment used"
        print(f"{title} for {record.array or record.number}", "-" * 80, sep="\n", flush=True)
        sys.stdout.buffer.write((content or b"NONE\n") + b"\n")


def _records(daemon: Daemon, options: Options, ids: list[lookup.JobId]) -> Iterator[Record]:
    now, wanted = time.time(), states.read_states(options.listed("state"))
    instant = partial(times.read_instant, now=now, ahead=False)
    if (since := options.get("starttime", instant)) is None:
        since = 0 if ids else instant("today")
    until = options.get("endtime", instant) or math.inf
    # Times are printed and typed in whole seconds, and the last of them counts.
    until = math.floor(until) + 1 if until < math.inf else until
    if since > until:
        raise Failure(f"Start time ({times.stamp(since)}) is after end time ({times.stamp(until)})")
    everyones = (
        ids or "allusers" in options or "user" in options or daemon.caller["role"] == "admin"
    )
    passes = lookup.Filter(daemon, options, mine=not everyones)
    found: Iterable[Record] = lookup.named(daemon, ids, ended=True)
    if not ids:
        period = {
            "since": times.to_api(since),
            "until": times.to_api(until) if until < math.inf else None,
        }
        jobs = daemon.jobs(**period, **passes.query)
        found = lookup.records(daemon, jobs, ended=True)
    for record in found:
        in_period = record.submitted < until and (record.ended or math.inf) >= since
        if in_period and (not wanted or record.lasting_state in wanted) and passes(record):
            yield record
