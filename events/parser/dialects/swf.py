"""The Standard Workload Format of the Parallel Workloads Archive, version 2.

A header of comments, and then a line of 18 numbers for each job, where -1 means unknown.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

from allotd.events import limits
from allotd.events.commands import JobSubmitted, Task
from allotd.events.envelope import Event
from allotd.events.facts import NodeRegistered
from allotd.events.parser.entries import Entry, Reading, Timing
from allotd.events.parser.text.source import Source
from allotd.events.quantities import Resources
from allotd.events.quoting import quoted
from allotd.events.times import Duration

_FIELDS = (
    *("job number", "submit time", "wait time", "run time", "allocated processors"),
    *("average CPU time", "used memory", "requested processors", "requested time"),
    *("requested memory", "status", "user", "group", "executable", "queue", "partition"),
    *("preceding job", "think time"),
)
_NUMBER = re.compile(r"-?\d{1,12}(\.\d*)?", re.ASCII)
_SIZE = re.compile(r";\s*(MaxNodes|MaxProcs)\s*:\s*(\S*)", re.IGNORECASE)
START = re.compile(
    r"^[ \t]*(;[ \t]*Max(Nodes|Procs)[ \t]*:|(-?[\d.]+[ \t]+){17}-?[\d.]+[ \t]*$)",
    re.IGNORECASE | re.MULTILINE,
)
# A job that was swapped out has a line for each part, with one of these, besides its own.
_PARTIAL = 2, 3, 4
_MOST_NODES = 100_000


class _Job(NamedTuple):
    line: int
    number: int
    submitted: float
    seconds: float
    processors: int
    time_limit: float
    user: int
    status: int


def read_log(source: Source, reading: Reading) -> Iterator[Entry]:
    sizes, jobs = dict[str, int](), list[_Job]()
    for number, line in enumerate(map(str.strip, source.lines()), 1):
        if size := _SIZE.match(line):
            if not re.fullmatch(r"[1-9]\d{0,8}|-1", size[2], re.ASCII):
                raise source.error(f"{size[1]} is {quoted(size[2])}, not a count", number)
            sizes[size[1].lower()] = max(int(size[2]), 0)
        elif line and not line.startswith(";"):
            jobs.append(_job(source, number, line.split()))
    processors = sizes.get("maxprocs") or sizes.get("maxnodes", 0)
    nodes = min(sizes.get("maxnodes") or processors, processors)
    if nodes > _MOST_NODES:
        raise source.error(f"the header gives {nodes:,} nodes; the limit is {_MOST_NODES:,}")
    for index in range(nodes):
        capacity = Resources.of({"cpu": processors // nodes + (index < processors % nodes)})
        yield Entry([Event(f"node{index + 1}", NodeRegistered(capacity))], source.name, 1)
    has_limits = any(job.time_limit > 0 for job in jobs)
    for job in jobs:
        if job.status in _PARTIAL:
            reading.pass_over("lines for parts of jobs")
        elif job.seconds <= 0 or job.processors <= 0:
            reading.pass_over("jobs that never ran")
        elif job.processors > processors > 0:
            reading.pass_over("jobs that are larger than the machine")
        elif has_limits and job.time_limit <= 0:
            reading.pass_over("jobs whose time limit is not known")
        else:
            yield _entry(source, job, processors // nodes if nodes else 1)


def _job(source: Source, line: int, words: list[str]) -> _Job:
    if len(words) != len(_FIELDS):
        cause = f"a job's line has {len(_FIELDS)} numbers with spaces between, and this has"
        raise source.error(f"{cause} {len(words)}: {quoted(' '.join(words))}", line)
    for name, word in zip(_FIELDS, words, strict=True):
        if not _NUMBER.fullmatch(word):
            raise source.error(f"the {name} is {quoted(word)}, which is not a number", line)
    fields = [float(word) for word in words]
    for position in 0, 4, 7, 10, 11:
        if not fields[position].is_integer():
            raise source.error(f"the {_FIELDS[position]} {words[position]} is not whole", line)
    for position in 0, 1, 3, 4, 7, 8:
        if fields[position] < 0 and (position < 2 or fields[position] != -1):
            raise source.error(f"the {_FIELDS[position]} {words[position]} is negative", line)
    if fields[8] > limits.DURATION_SECONDS:
        raise source.error(f"the {_FIELDS[8]} {words[8]} is over 100 years", line)
    number, submitted, _, seconds, allocated, _, _, asked, limit, _, status, user, *_ = fields
    processors = int(asked if asked > 0 else allocated)
    return _Job(line, int(number), submitted, seconds, processors, limit, int(user), int(status))


def _entry(source: Source, job: _Job, cores_per_node: int) -> Entry:
    """A task for each processor, unless that would be too large a gang."""
    cores = 1 if job.processors <= limits.GANG_TASKS else cores_per_node
    time_limit = Duration(job.time_limit) if job.time_limit > 0 else None
    spec = JobSubmitted(
        (Task(Resources.of({"cpu": cores}), count=-(-job.processors // cores)),),
        min_available="all",
        time_limit=time_limit,
        user=f"user{job.user}" if job.user >= 0 else None,
    )
    timing = Timing(job.submitted, min(job.seconds, time_limit or job.seconds))
    return Entry([Event(str(job.number), spec)], source.name, job.line, timing=timing)
