"""Keeps the forecast load of each pool, but only while someone looks at the plan."""

import asyncio
import math
import time

import structlog

from allotd.api.backend import Backend
from allotd.api.queries.explaining import Explainers
from allotd.api.queries.forecasting import forecast_in_fork
from allotd.projections.forecast.load import Load, forecast_load

log = structlog.get_logger()

_OLDEST_SECONDS = 60
# Working it out takes at most one part in so many of the time.
_PAUSE_FACTOR = 8
_PATIENCE_SECONDS = 0.15


class Loads:
    def __init__(self, backend: Backend, explainers: Explainers) -> None:
        self._backend, self._explainers = backend, explainers
        self._load: Load | None = None
        self._forked: asyncio.Task[None] | None = None
        self._rests_until = -math.inf

    def close(self) -> None:
        if self._forked:
            self._forked.cancel()

    async def latest(self) -> Load | None:
        """It waits only briefly for a new one, so a large cluster's comes with a later call."""
        state, now, load = self._backend.state, self._backend.now(), self._load
        if not state.waiting_jobs:
            return Load(now, state.seq, math.inf)
        is_current = load and load.seq == state.seq and self._is_recent(load, _OLDEST_SECONDS / 2)
        if not (is_current or self._forked) and time.monotonic() >= self._rests_until:
            self._forked = asyncio.create_task(self._follow_fork())
            await asyncio.wait([self._forked], timeout=_PATIENCE_SECONDS)
        return (
            self._load if self._load and self._is_recent(self._load, 2 * _OLDEST_SECONDS) else None
        )

    def _is_recent(self, load: Load, seconds: float) -> bool:
        return abs(self._backend.now() - load.made) < seconds

    async def _follow_fork(self) -> None:
        def make() -> Load:
            return forecast_load(self._explainers.live_table(), self._backend.now())

        began = time.monotonic()
        try:
            self._load = await forecast_in_fork(make, Load)
        except OSError as error:
            log.error("the plan's forecast failed", cause=str(error))
        finally:
            pause = min(_PAUSE_FACTOR * (time.monotonic() - began), _OLDEST_SECONDS)
            self._forked, self._rests_until = None, began + pause
