"""Closes each window at its end, so that no filter has to watch the clock for that."""

from allotd.daemon.scheduling.cycle import Cycle
from allotd.events.windows import WindowClosed


def close_ended_windows(cycle: Cycle) -> None:
    for window in cycle.state.windows.values():
        if window.end <= cycle.now:
            cycle.decide(window.name, WindowClosed(), halt=True)
        else:
            cycle.wake(window.end)
