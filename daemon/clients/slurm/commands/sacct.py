"""`sacct`."""

import math
import sys
import time
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import chain, islice

from allotd.daemon.clients.slurm import times
from allotd.daemon.clients.slurm.api import Daemon
from allotd.daemon.clients.slurm.arguments import Command, layered
from allotd.daemon.clients.slurm.display import accounting_fields
from allotd.daemon.clients.slurm.display.accounting_fields import AccountingLine
from allotd.daemon.clients.slurm.display.formats import Format
from allotd.daemon.clients.slurm.jobs import lookup, states
from allotd.daemon.clients.slurm.jobs.records import BATCH, Record
from allotd.daemon.clients.slurm.messages import Failure
from allotd.events.slurm.options import Options, flags

COMMAND = Command(
    "sacct [OPTIONS]",
    flags(
        """A,accounts,account= X,allocations a,allusers array b,brief M,cluster,clusters= delimiter=
        E,endtime= o,fields,format= h,help e,helpformat j,job,jobs= l,long name= noconvert
        N,nodelist= n,noheader p,parsable P,parsable2 r,partition= q,qos= S,starttime= s,state=
        u,uid,users,user= units= W,wckeys,wckey=""",
        ignored="L,allclusters c,completion D,duplicates federation local use-local-uid",
        refused="""B,batch-script C,constraints= env-vars F,flags= g,gid,group= json? I,ncpus=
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
        print("\n".join(accounting_fields.NAMES))
        return 0
    form = _format(options)
    rows = _rows(Daemon(), options)
    first = list(islice(rows, 1))  # So that a failure comes before the header.
    if "noheader" not in options:
        sys.stdout.write(form.header())
        if form.columns[0].width:
            print(*("-" * column.width for column in form.columns), "")
    sys.stdout.writelines(map(form.line, chain(first, rows)))
    return 0


def _format(options: Options) -> Format[AccountingLine]:
    default = _BRIEF if "brief" in options else _LONG if "long" in options else _PLAIN
    names = " ".join(options.listed("format")).split() or default.split(",")
    if [name.upper() for name in names] == ["ALL"]:
        names = accounting_fields.NAMES
    columns = list(map(accounting_fields.column, names))
    if "parsable" in options or "parsable2" in options:
        delimiter = options.values.get("delimiter", "|")
        columns = [column._replace(width=0, suffix=delimiter) for column in columns]
        columns[-1] = columns[-1]._replace(suffix="" if "parsable2" in options else delimiter)
    return Format(columns, mark="+")


def _rows(daemon: Daemon, options: Options) -> Iterator[AccountingLine]:
    unit = options.values.get("units", "M" if "noconvert" in options else "")[:1].upper() or None
    if unit and unit not in "KMGTP":
        raise Failure("--units takes K, M, G, T or P")
    ids = lookup.read_ids(value for name, value in options.given if name == "jobs")
    asked = {(id.number, id.step) for id in ids}
    for found in _records(daemon, options, ids):
        for record in found.one_by_one() if "array" in options else [found]:
            row = AccountingLine(record, record.user(daemon.aliases), unit=unit)
            numbers = record.number, record.array
            whole, script = (any((n, step) in asked for n in numbers) for step in (None, BATCH))
            if whole or not ids:
                yield row
            # Only a batch script is listed as a step.
            has_script = record.tasks and record.tasks[0]["task"] == BATCH
            if has_script and "allocations" not in options and (whole or script or not ids):
                yield row._replace(is_step=True)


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
