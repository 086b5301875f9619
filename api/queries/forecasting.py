"""Keeps a forecast of the waiting jobs, off the writer's path.

A small cluster's is worked out as it is asked for. A large one's is worked out in a forked child.
"""

import asyncio
import math
import os
import time
from collections.abc import Callable, Collection
from contextlib import suppress
from functools import partial
from itertools import islice
from typing import TypeVar

import msgspec
import structlog

from allotd.api.backend import Backend
from allotd.api.forking import in_fork
from allotd.api.queries.explaining import Explainers
from allotd.projections.forecast.outlook import MOST_EFFORT, Outlook, look_ahead, obstacle
from allotd.projections.forecast.track_record import TrackRecord
from allotd.projections.forecast.views import forecast_view
from allotd.projections.state.jobs import Job
from allotd.projections.state.lifecycles import ACTIVE
from allotd.projections.views import Forecast

log = structlog.get_logger()
T = TypeVar("T")

# Up to this many nodes, tasks and waiting groups, and within this effort, it takes milliseconds.
_SMALL = 500
_SMALL_EFFORT = 200
_TICK_SECONDS = 5
_OLDEST_SECONDS = 55
# Forecasts take at most one part in so many of the time, unless they would get too old.
_PAUSE_FACTOR = 8
_PATIENCE_SECONDS = 2
_TRACKED_JOBS = 5000


async def forecast_in_fork(make: Callable[[], T], kind: type[T]) -> T:
    """The child gives way to the daemon."""

    def produce() -> bytes:
        with suppress(OSError):
            os.nice(2)
        return msgspec.msgpack.encode(make())

    return msgspec.msgpack.decode(await in_fork(produce), type=kind)


class Forecasts:
    def __init__(self, backend: Backend, explainers: Explainers) -> None:
        self.outlook: Outlook | None = None
        self.track_record = TrackRecord()
        self._backend, self._explainers = backend, explainers
        self._forked: asyncio.Task[None] | None = None
        self._began, self._took = -math.inf, 0.0
        self._large_until = -math.inf
        self._rehearsals = asyncio.Semaphore(1)
        self._ticking = asyncio.create_task(self._tick())

    def close(self) -> None:
        for task in filter(None, (self._ticking, self._forked)):
            task.cancel()

    async def refresh(self, jobs: Collection[Job], *, wait: bool) -> None:
        """Call it before `of`. It can `wait` a little for jobs that have had no forecast yet."""
        newest = max((job.seq for job in jobs if job.waiting), default=0)
        if not newest or self._refresh_in_place():
            return
        is_new = not self.has_seen(newest)
        if is_new or time.monotonic() > self._began + _OLDEST_SECONDS:
            self._fork()
        if wait and is_new and self._forked and self._took < _PATIENCE_SECONDS:
            await asyncio.wait([self._forked], timeout=_PATIENCE_SECONDS)

    def has_seen(self, seq: int) -> bool:
        return self.outlook is not None and self.outlook.seq >= seq

    def of(self, job: Job) -> Forecast | None:
        outlook = self.outlook if job.waiting and not obstacle(job) else None
        return self._view(outlook, job) if outlook else None

    async def rehearse(self, job: Job) -> Forecast | None:
        """For a job that is not in the state."""
        outlook = self._look(_SMALL_EFFORT, job) if self._is_small(len(job.groups)) else None
        if outlook is None or not outlook.is_exact:
            async with self._rehearsals:
                outlook = await self._look_in_fork(MOST_EFFORT / 4, job)
        return self._view(outlook, job)

    def _view(self, outlook: Outlook, job: Job) -> Forecast | None:
        times = self.track_record.times(outlook, job)
        return times and forecast_view(times, outlook.made, self._backend.now())

    async def _tick(self) -> None:
        """It runs unasked, so that a site can see how true the forecasts are."""
        while True:
            await asyncio.sleep(_TICK_SECONDS)
            self._judge()
            is_wanted = self._backend.is_leader and self._backend.state.waiting_jobs
            try:
                if is_wanted and not self._refresh_in_place():
                    self._fork()
            except Exception:
                log.exception("a forecast failed")

    def _is_small(self, more: int = 0) -> bool:
        state = self._backend.state
        tasks = sum(state.allocation_counts[status] for status in ACTIVE)
        size = more + len(state.nodes) + tasks + len(state.jobs) / 100
        if size + state.waiting_jobs > _SMALL or time.monotonic() < self._large_until:
            return False
        return size + sum(len(job.groups) for job in state.jobs.values() if job.waiting) <= _SMALL

    def _refresh_in_place(self) -> bool:
        """Returns whether the outlook is now up to date."""
        if not self._is_small():
            return False
        last, seq = self.outlook, self._backend.state.seq
        if not (last and last.seq == seq and 0 <= self._backend.now() - last.made < 1):
            if not (outlook := self._look(_SMALL_EFFORT)).is_exact:
                self._large_until = time.monotonic() + _OLDEST_SECONDS
                return False
            self._adopt(outlook)
        return True

    def _fork(self) -> None:
        pause = min(_PAUSE_FACTOR * self._took, _OLDEST_SECONDS - self._took - _TICK_SECONDS)
        if self._forked is None and time.monotonic() >= self._began + pause:
            self._began, self._forked = time.monotonic(), asyncio.create_task(self._follow_fork())

    async def _follow_fork(self) -> None:
        try:
            self._adopt(await self._look_in_fork(MOST_EFFORT))
        except OSError as error:
            log.error("a forecast failed", cause=str(error))
        finally:
            self._forked, self._took = None, time.monotonic() - self._began

    async def _look_in_fork(self, effort: float, supposed: Job | None = None) -> Outlook:
        return await forecast_in_fork(partial(self._look, effort, supposed), Outlook)

    def _look(self, effort: float, supposed: Job | None = None) -> Outlook:
        jobs, more = self._backend.state.jobs.values(), [supposed] if supposed else []
        return look_ahead(
            self._explainers.live_table(),
            self._backend.now(),
            [*jobs, *more],
            only=[supposed.id] if supposed else None,
            cautious=self.track_record.needs_caution,
            most_effort=effort,
        )

    def _adopt(self, outlook: Outlook) -> None:
        if self.outlook and self.outlook.seq > outlook.seq:
            return
        known, self.outlook = self.outlook.seq if self.outlook else 0, outlook
        state, record = self._backend.state, self.track_record
        room = max(_TRACKED_JOBS - len(record.first), 0)
        for job in islice(reversed(state.jobs.values()), room):
            if job.seq <= known:
                break
            if job.id not in state.attempts:
                record.note(outlook, job)

    def _judge(self) -> None:
        state, record = self._backend.state, self.track_record
        for id in list(record.first):
            if attempts := state.attempts.get(id):
                record.judge(id, next(iter(attempts.values())).started)
            elif (job := state.jobs.get(id)) is None or job.outcome or job.held:
                del record.first[id]
