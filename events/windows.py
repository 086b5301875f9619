"""Windows: times for which nodes are kept for maintenance, or booked for one queue."""

import math

from allotd.events.data import Command, Name
from allotd.events.errors import Invalid
from allotd.events.times import Deadline


class WindowOpened(Command, frozen=True):
    """Other work starts on these nodes only if its time limit ends before `start`.

    Its subject is a name, and it replaces any window of that name.
    """

    TYPE = "window.opened"
    ABOUT = "window"

    start: Deadline
    end: Deadline
    nodes: tuple[Name, ...] | None = None
    selector: dict[Name, str | tuple[str, ...]] | None = None
    queue: str | None = None

    def check(self) -> None:
        if (self.nodes is None) == (self.selector is None) or self.nodes == ():
            raise Invalid("a window takes either `nodes` or a `selector`, which is empty for all")
        if self.start.instant(0) == math.inf:
            raise Invalid("`data.start` can't be never")


class WindowClosed(Command, frozen=True):
    """Ends a window. The daemon logs this itself at the window's `end`."""

    TYPE = "window.closed"
    ABOUT = "window"
