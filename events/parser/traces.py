"""Any importable file as a workload with times, to be replayed in a simulation."""

from collections.abc import Iterable
from pathlib import Path

import msgspec

from allotd.events.commands import JobSubmitted
from allotd.events.facts import NodeRegistered
from allotd.events.parser.entries import Reading
from allotd.events.parser.formats import read_entries
from allotd.events.parser.text.source import Source
from allotd.events.pods import NO_AGENT


class TimedJob(msgspec.Struct, frozen=True, gc=False):
    """`arrival` is in seconds on the trace's own clock. With no `run_time`, it never ends."""

    id: str
    spec: JobSubmitted
    arrival: float
    run_time: float | None


class Trace(msgspec.Struct):
    """`jobs` are in order of arrival. The `untimed` ones arrive with the first, and never end."""

    nodes: dict[str, NodeRegistered]
    jobs: list[TimedJob]
    untimed: int


def read_trace(
    paths: Iterable[Path | str], reading: Reading | None = None, format: str | None = None
) -> Trace:
    """The nodes and jobs in these files, all free to run: no job is held, no node `no-agent`."""
    reading = reading or Reading()
    nodes, timed, untimed = {}, [], []
    for path in paths:
        for entry in read_entries(Source.open(path), reading, format):
            name, data = entry.events[0].subject, entry.events[0].data
            if isinstance(data, NodeRegistered):
                taints = tuple(t for t in data.taints or () if t.partition("=")[0] != NO_AGENT)
                nodes[name] = msgspec.structs.replace(data, taints=taints or None)
            elif isinstance(data, JobSubmitted):
                spec = msgspec.structs.replace(data, held=False)
                if entry.timing:
                    timed.append(TimedJob(name, spec, entry.timing.arrival, entry.timing.run_time))
                else:
                    untimed.append((name, spec))
    timed.sort(key=lambda job: job.arrival)
    start = timed[0].arrival if timed else 0.0
    jobs = [TimedJob(name, spec, start, None) for name, spec in untimed] + timed
    return Trace(nodes, jobs, len(untimed))
