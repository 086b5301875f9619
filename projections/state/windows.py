"""A window that has not been closed."""

import math

from msgspec import Struct

from allotd.events.config import is_within
from allotd.events.record import Record
from allotd.events.selectors import allows
from allotd.events.times import to_datetime
from allotd.events.windows import WindowOpened


class Window(Struct, frozen=True, gc=False):
    name: str
    spec: WindowOpened
    start: float
    end: float
    nodes: frozenset[str]

    @classmethod
    def of(cls, record: Record[WindowOpened]) -> "Window":
        spec = record.data
        start, end = spec.start.instant(record.time), spec.end.instant(record.time)
        return cls(record.subject, spec, start, end, frozenset(spec.nodes or ()))

    def covers(self, node: str, labels: dict[str, str]) -> bool:
        if self.spec.selector is None:
            return node in self.nodes
        selector = self.spec.selector.items()
        return all(allows(key, values, labels.get(key)) for key, values in selector)

    def bars(self, queue: str, ends: float) -> bool:
        """Whether it keeps off a task of this queue that may run until then."""
        own = self.spec.queue
        return ends > self.start and not (own and is_within(queue, own))


def describe_window(window: Window) -> str:
    def moment(time: float) -> str:
        return f"{to_datetime(time):%F %T} UTC" if time < math.inf else "it is closed"

    purpose = f"booked for queue {window.spec.queue}" if window.spec.queue else "maintenance"
    return f"{purpose} from {moment(window.start)} until {moment(window.end)}"
