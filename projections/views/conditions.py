"""All that keeps a node from taking any task. Every view of a node shows this one list."""

import math
from collections.abc import Iterator
from datetime import datetime
from typing import Literal, get_args

from msgspec import Struct

from allotd.events.quantities import GPU
from allotd.events.times import to_datetime
from allotd.projections import wording
from allotd.projections.state.cluster import State
from allotd.projections.state.nodes import Node
from allotd.projections.state.totals import Totals
from allotd.projections.state.windows import Window

ConditionKind = Literal[
    "removed",
    "lost",
    "failing_check",
    "unhealthy",
    "overcommitted",
    "draining",
    "cordoned",
    "maintenance",
    "booked",
]
WORST_FIRST: tuple[ConditionKind, ...] = get_args(ConditionKind)
FAULTS: frozenset[ConditionKind] = frozenset(
    {"lost", "failing_check", "unhealthy", "overcommitted"}
)
"""These are the conditions that nobody asked for."""


class Condition(Struct, gc=False):
    """`until` is a window's end, or the deadline of a drain."""

    kind: ConditionKind
    detail: str | None = None
    since: datetime | None = None
    until: datetime | None = None


class Conditions:
    """The conditions of nodes at one moment."""

    def __init__(self, state: State, now: float) -> None:
        self._open = [each for each in state.windows.values() if each.start <= now < each.end]

    def of(self, node: Node) -> list[Condition]:
        """The worst comes first. A node that has none is ready."""
        if not node.exists:
            return [Condition("removed")]
        windows = sorted(self._windows_on(node), key=lambda each: each.spec.queue is not None)
        return [*_faults(node), *_closures(node), *map(_of_window, windows)]

    def takes_tasks(self, node: Node) -> bool:
        """A booked node does, though only one queue's."""
        if node.status != "ready":
            return False
        return not self._open or all(each.spec.queue for each in self._windows_on(node))

    def _windows_on(self, node: Node) -> list[Window]:
        return [each for each in self._open if each.covers(node.id, node.labels)]


def shortage(node: Node) -> Totals:
    """By how much it is overcommitted. For `gpu`, that counts single devices too."""
    short = {name: -left for name, left in node.available.items() if left < 0}
    if shared := -sum(left for left in node.layout.free if left < 0):
        short[GPU] = max(shared, short.get(GPU, 0))
    return short


def _faults(node: Node) -> Iterator[Condition]:
    if node.status == "lost":
        yield Condition("lost", since=to_datetime(node.fell_silent))
    if node.health_problem:
        yield Condition("failing_check", node.health_problem)
    if node.unhealthy_devices:
        yield Condition("unhealthy", f"GPU {', '.join(map(str, node.unhealthy_devices))}")
    if node.overcommitted:
        yield Condition("overcommitted", f"by {wording.size(shortage(node))}")


def _closures(node: Node) -> Iterator[Condition]:
    """These stand while a node is lost too, though its `status` then hides them."""
    if (drain := node.drain) and node.stands(drain):
        deadline = drain.data.deadline
        due = deadline.instant(drain.time + node.drain_steps) if deadline else math.inf
        yield Condition("draining", drain.data.reason, until=_unless_never(due))
    if node.cordon and node.stands(node.cordon):
        yield Condition("cordoned", node.cordon.data.reason)


def _of_window(window: Window) -> Condition:
    until = _unless_never(window.end)
    if queue := window.spec.queue:
        return Condition("booked", f"for {queue}", until=until)
    return Condition("maintenance", window.name, until=until)


def _unless_never(time: float) -> datetime | None:
    return to_datetime(time) if time < math.inf else None
