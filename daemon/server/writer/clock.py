"""The time that the log is written by. It runs on at the true rate when the system's steps."""

import math
import time
from collections.abc import Callable

import structlog

from allotd.events.times import describe_duration

Seconds = Callable[[], float]

# A smaller difference from the system's clock is simply followed.
STEP_SECONDS = 5.0
# A step ahead is followed only once it has lasted this long, since going back takes an admin.
PATIENCE_SECONDS = 300.0

log = structlog.get_logger()


def uptime() -> float:
    """It never steps, and on Linux it also counts a suspension."""
    return time.clock_gettime(getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC))


class LogClock:
    """Without a `steady` clock, whatever `system` gains is taken for time that has passed."""

    def __init__(self, system: Seconds, steady: Seconds | None = None) -> None:
        self._system, self._steady = system, steady
        self.reset()

    def reset(self) -> None:
        """Take the system's time as it is."""
        self.lead = 0.0
        """How far this clock is ahead of the system's."""
        self._differs_since = math.inf
        self._now = self._system()
        self._last_tick = self._steady() if self._steady else self._now

    def now(self, at_least: float = -math.inf) -> float:
        system = self._system()
        tick = self._steady() if self._steady else system
        now = max(self._now + max(tick - self._last_tick, 0), at_least)
        lead = now - system
        if abs(lead) < STEP_SECONDS:
            now, lead = max(system, self._now, at_least), 0
        if abs(lead - self.lead) >= STEP_SECONDS or (self.lead and not lead):
            self._differs_since = now
            _tell(lead)
        self._now, self._last_tick, self.lead = now, tick, lead
        return now

    @property
    def must_catch_up(self) -> bool:
        return self.lead < 0 and self._now >= self._differs_since + PATIENCE_SECONDS


def _tell(lead: float) -> None:
    by = describe_duration(abs(lead))
    if lead > 0:
        log.warning(
            f"the system's clock is {by} behind the log's. Timers go on, and events are dated by "
            "the log's. If the system's is right, run `allotd clock --follow`"
        )
    elif lead < 0:
        log.warning(
            f"the system's clock stepped {by} ahead. It is followed if it stays so for "
            f"{describe_duration(PATIENCE_SECONDS)}, and no timer counts the step"
        )
    else:
        log.info("the system's clock and the log's agree again")
