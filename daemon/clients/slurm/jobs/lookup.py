"""Finds records: by Slurm's job ids, or by a command's filters."""

import math
import re
import time
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from allotd.daemon.clients.slurm import times
from allotd.daemon.clients.slurm.answers import Job
from allotd.daemon.clients.slurm.api import Daemon
from allotd.daemon.clients.slurm.jobs import states
from allotd.daemon.clients.slurm.jobs.records import NOTE, Record, is_array, records_of
from allotd.daemon.clients.slurm.messages import Failure
from allotd.events import hostlists, limits
from allotd.events.errors import Invalid
from allotd.events.indices import Indices
from allotd.events.quoting import quoted
from allotd.events.slurm import values
from allotd.events.slurm.options import Options

_ID = re.compile(r"(\d{1,15})(?:_(\*|\d{1,9}|\[[\d,:%-]+\]))?(?:\.(\w{1,20}))?", re.ASCII)
_NUMBERS_AT_ONCE = 100


class JobId(NamedTuple):
    """Without `indices`, an array's id means all of it."""

    number: int
    indices: Indices | None = None
    step: str | None = None


def read_ids(words: Iterable[str]) -> list[JobId]:
    ids = []
    for text in (item for word in words for item in re.findall(r"(?:\[.*?\]|[^,\s])+", word)):
        if not (match := _ID.fullmatch(text)):
            raise Invalid(f"Invalid job id {quoted(text)}")
        chosen = None if match[2] in (None, "*") else values.array(match[2])[0]
        ids.append(JobId(int(match[1]), chosen, match[3]))
    return ids


def numbered(daemon: Daemon, numbers: Iterable[int]) -> Iterator[Job]:
    """The jobs with these numbers, or with such a task. An array of gangs comes whole."""
    wanted, seen = sorted(set(numbers)), set[int]()
    for job in _fetch(daemon, wanted, seen):
        yield job
        notes = job["annotations"]
        if notes.get(f"{NOTE}position") == "0" and notes.get(f"{NOTE}members", "").isdecimal():
            size = min(int(notes[f"{NOTE}members"][:9]), limits.BATCH_EVENTS)
            following = range(job["number"] + 1, job["number"] + size)
            yield from _fetch(daemon, list(following), seen)


def _fetch(daemon: Daemon, numbers: list[int], seen: set[int]) -> Iterator[Job]:
    for start in range(0, len(numbers), _NUMBERS_AT_ONCE):
        some = ",".join(map(str, numbers[start : start + _NUMBERS_AT_ONCE]))
        for job in daemon.jobs(number=some):
            if job["number"] not in seen:
                seen.add(job["number"])
                yield job


def records(daemon: Daemon, jobs: Iterable[Job], *, ended: bool) -> Iterator[Record]:
    """The tasks of arrays that have `ended` cost a request for each array."""
    for job in jobs:
        attempts = daemon.allocations(job["id"]) if ended and is_array(job) else None
        yield from records_of(job, attempts)


def named(daemon: Daemon, ids: list[JobId], *, ended: bool) -> Iterator[Record]:
    return named_among(daemon, numbered(daemon, (id.number for id in ids)), ids, ended=ended)


def named_among(
    daemon: Daemon, jobs: Iterable[Job], ids: list[JobId], *, ended: bool
) -> Iterator[Record]:
    whole = {id.number for id in ids if id.indices is None}
    ranges: dict[int | None, list[range]] = {}
    for id in ids:
        ranges.setdefault(id.number, []).extend(id.indices.ranges if id.indices else ())
    parts = {number: Indices.union(some) for number, some in ranges.items()}
    for record in records(daemon, jobs, ended=ended):
        if record.number in whole or record.array in whole:
            yield record
        elif record.array in parts and (part := record.among(parts[record.array])):
            yield part


def recent(daemon: Daemon, number: int) -> list[Job]:
    """Slurm's controller forgets a job soon after its end, and some scripts wait for that."""
    jobs = list(numbered(daemon, [number]))
    ends = (times.from_api(job["finished"]) or math.inf for job in jobs)
    if max(ends, default=0) < time.time() - states.SHOWN_SECONDS:
        raise Failure("slurm_load_jobs error: Invalid job id specified")
    return jobs


class Filter:
    """The options `user`, `name`, `partition`, `account`, `qos`, `wckey` and `nodelist`."""

    def __init__(self, daemon: Daemon, options: Options, *, mine: bool) -> None:
        users = options.listed("user")
        if mine or "me" in options:
            users = [daemon.account]
        elif users:
            users += [token for token, login in daemon.aliases.items() if login in users]
        wanted: list[tuple[list[str], Callable[[Record], Iterable[str]]]] = [
            (users, lambda record: [record.user({})]),
            (options.listed("name"), lambda record: [record.name]),
            (options.listed("partition"), lambda record: record.partition.split(",")),
            (options.listed("account"), lambda record: [record.account, record.job["queue"]]),
            (options.listed("qos"), lambda record: [record.note("qos") or "normal"]),
            (options.listed("wckey"), lambda record: [record.note("wckey")]),
            (options.get("nodelist", hostlists.expand) or [], lambda record: record.nodes),
        ]
        self._tests = [(set(allowed), found) for allowed, found in wanted if allowed]
        self.query = {
            name: given[0]
            for name, given in (("user", users), ("name", options.listed("name")))
            if len(given) == 1
        }
        """What the daemon can filter by."""

    def __bool__(self) -> bool:
        return bool(self._tests)

    def __call__(self, record: Record) -> bool:
        return not any(allowed.isdisjoint(found(record)) for allowed, found in self._tests)
