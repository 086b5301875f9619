"""Finds jobs: in the state, and among the archived ones through the index."""

import heapq
import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import islice
from operator import attrgetter
from typing import Literal

from allotd.api.queries.archive import archived_jobs, job_numbered
from allotd.api.queries.index.follower import Index
from allotd.api.queries.index.tables import words_of
from allotd.events.config import is_within
from allotd.events.log import Store
from allotd.projections.projection import Projection
from allotd.projections.state.jobs import Job
from allotd.projections.views import JobView

Having = Literal["waiting", "placed"]

_MOST_MEMBERS = 1000


@dataclass(frozen=True)
class Search:
    """A job is in the period if it was submitted before `until`, and not finished by `since`."""

    statuses: frozenset[str] | None = None
    queue: str | None = None
    owner: str | None = None
    user: str | None = None
    name: str | None = None
    text: str | None = None
    since: float = -math.inf
    until: float = math.inf
    after: int | None = None
    newest_first: bool = False
    active: bool = False
    tasks: Having | None = None


def live_jobs(state: Projection, search: Search) -> Iterator[Job]:
    jobs = _from_cursor(state, search)
    if (statuses := search.statuses) is not None:
        jobs = (job for job in jobs if job.status in statuses)
    if search.active:
        jobs = (job for job in jobs if not job.outcome or job.active)
    if search.tasks:
        jobs = filter(attrgetter("waits" if search.tasks == "waiting" else "active"), jobs)
    if (text := search.text) is not None:
        jobs = (job for job in jobs if text in words_of(job.id, job.spec))
    if search.owner is not None:
        jobs = (job for job in jobs if job.owner == search.owner)
    if search.user is not None:
        jobs = (job for job in jobs if job.account == search.user)
    if search.name is not None:
        jobs = (job for job in jobs if (job.spec.name or job.id) == search.name)
    if search.queue is not None:
        jobs = (job for job in jobs if is_within(job.queue, search.queue))
    if (search.since, search.until) != (-math.inf, math.inf):
        jobs = (job for job in jobs if job.submission.time < search.until)
        jobs = (job for job in jobs if (job.finished or math.inf) >= search.since)
    return iter(jobs)


async def all_jobs(
    store: Store, index: Index, state: Projection, search: Search, count: int
) -> list[Job | JobView]:
    """The first `count`, with the archived ones as views."""
    # Before any await, so that a job which is archived meanwhile is found exactly once.
    live, seq = list(islice(live_jobs(state, search), count)), state.seq
    # So that tools which poll for recent jobs never wait for the index to be built.
    is_recent = state.archived_until < search.since
    rows = [] if is_recent else await index.query(seq, *_select(search, seq, count))
    views = await archived_jobs(store, state, [id for (id,) in rows])
    archived = [views[id] for (id,) in rows if id in views]
    merged: Iterable[Job | JobView] = heapq.merge(
        live, archived, key=partial(number_of, state), reverse=search.newest_first
    )
    return list(islice(merged, count))


async def numbered_jobs(store: Store, state: Projection, numbers: list[int]) -> list[Job | JobView]:
    found_ids = [await job_numbered(store, state, number, or_task=True) for number in numbers]
    ids = list(dict.fromkeys(filter(None, found_ids)))
    live = {id: state.jobs[id] for id in ids if id in state.jobs}
    found = live | await archived_jobs(store, state, [id for id in ids if id not in live])
    return [found[id] for id in ids if id in found]


async def slurm_job(store: Store, state: Projection, name: str) -> list[Job | JobView]:
    """The job, if any, that Slurm's commands call `2201`, or of which they call a task `2201_3`."""
    number, _, index = name.partition("_")
    found = await numbered_jobs(store, state, [int(number)])
    members = _notes(found[0]).get("slurm.members", "") if found and index else ""
    if not members.isdecimal():
        return found
    # Each task of an array of gangs is a job, and their numbers follow the first one's.
    numbers = range(int(number), int(number) + min(int(members[:9]), _MOST_MEMBERS))
    jobs = await numbered_jobs(store, state, list(numbers))
    return [job for job in jobs if _notes(job).get("slurm.index") == index][:1]


def _notes(job: Job | JobView) -> dict[str, str]:
    return (job.spec.annotations or {}) if isinstance(job, Job) else job.annotations


def number_of(state: Projection, job: Job | JobView) -> int:
    return state.numbering.of(job.seq) if isinstance(job, Job) else job.number


def _from_cursor(state: Projection, search: Search) -> Iterable[Job]:
    # The state keeps jobs in the order of their submission.
    jobs = state.jobs.values()
    if search.after is None:
        return reversed(jobs) if search.newest_first else jobs
    beyond = state.job_order.before if search.newest_first else state.job_order.after
    return filter(None, map(state.jobs.get, beyond(search.after)))


def _select(search: Search, seq: int, count: int) -> tuple[str, dict[str, object]]:
    conditions = {
        "statuses": "instr(:statuses, status)",
        "queue": "instr(queue || '.', :queue || '.') = 1",
        "owner": "owner = :owner",
        "user": "user = :user",
        "name": "name = :name",
        "text": "instr(words, :text)",
        "since": "finished >= :since",
        "until": "submitted < :until",
        "after": "number < :after" if search.newest_first else "number > :after",
    }
    values = vars(search) | {"statuses": search.statuses and ",".join(search.statuses)}
    where = "".join(f" AND {sql}" for name, sql in conditions.items() if values[name] is not None)
    order = "DESC" if search.newest_first else "ASC"
    sql = (
        f"SELECT id FROM jobs WHERE archived <= {seq}{where} ORDER BY number {order} LIMIT {count}"
    )
    return sql, values
