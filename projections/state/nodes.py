"""One node: the newest record for each of its fields, and what is charged to it."""

import math
from typing import Any, Self

from msgspec import Struct

from allotd.events import limits
from allotd.events.commands import NodeCordoned, NodeDrained
from allotd.events.data import DAEMON
from allotd.events.facts import NodeRegistered, NodeRemoved, NodeUpdated
from allotd.events.pods import CLUSTER_LABEL
from allotd.events.quantities import NOTHING, WHOLE_GPU, Resources
from allotd.events.record import Record
from allotd.events.times import NEVER
from allotd.projections.state.allocations import Allocation
from allotd.projections.state.devices import DeviceLayout, lay_out
from allotd.projections.state.lifecycles import NodeStatus
from allotd.projections.state.totals import Totals, minus

# The fields that facts set, and what a registration that omits one resets it to.
FIELDS: dict[str, Any] = {
    "capacity": NOTHING,
    "labels": {},
    "taints": (),
    "heartbeat": NEVER,
    "max_tasks": limits.NODE_TASKS,
    "address": None,
    "usage": NOTHING,
    "device_groups": (),
    "unhealthy_devices": (),
    "health_problem": "",
}


class Node(Struct, gc=False):
    id: str
    registration: Record[NodeRegistered]
    removal: Record[NodeRemoved] | None = None
    cordon: Record[NodeCordoned] | None = None
    drain: Record[NodeDrained] | None = None
    drain_steps: float = 0
    """How far the daemon's clock has stepped since the drain."""
    silent: bool = False
    fell_silent: float = 0
    """When the node was last declared lost."""
    failed_starts: int = 0
    """How many tasks in a row could not start through this node's fault."""
    problem: str | None = None
    """What a task's end has reported to be wrong with the node, since it was last uncordoned."""
    sources: dict[str, Record[NodeRegistered | NodeUpdated]] = {}
    """The record that each of `FIELDS` comes from."""

    capacity: Resources = NOTHING
    labels: dict[str, str] = {}
    taints: tuple[str, ...] = ()
    heartbeat: float = NEVER
    max_tasks: int = limits.NODE_TASKS
    address: str | None = None
    usage: Resources = NOTHING
    device_groups: tuple[tuple[int, ...], ...] = ()
    unhealthy_devices: tuple[int, ...] = ()
    health_problem: str = ""

    status: NodeStatus = "removed"
    allocations: dict[str, Allocation] = {}
    """All that are here and have not ended, lost ones too."""
    allocated: Totals = {}
    occupied: Totals = {}
    tasks: int = 0
    foreign_tasks: int = 0
    exclusive_tasks: int = 0
    cached_layout: DeviceLayout | None = None

    @classmethod
    def placeholder(
        cls, id: str, capacity: Resources = NOTHING, labels: dict[str, str] | None = None
    ) -> Self:
        """Stands in for a node that was archived. Any registration is newer than its own."""
        registration = Record(0, "", "", id, -math.inf, 0, DAEMON, NodeRegistered(NOTHING))
        return cls(id, registration, capacity=capacity, labels=labels or {})

    @property
    def exists(self) -> bool:
        return self.status != "removed"

    @property
    def cluster(self) -> str | None:
        """The Kubernetes cluster whose bridge registered the node."""
        return self.labels.get(CLUSTER_LABEL)

    @property
    def free_tasks(self) -> int:
        """How many more it takes. A kubelet counts every pod, whoever placed it."""
        foreign = self.foreign_tasks if CLUSTER_LABEL in self.labels else 0
        return self.max_tasks - self.tasks - foreign

    @property
    def drain_deadline(self) -> float:
        """When what still runs here is moved, if it is draining."""
        drain = self.drain if self.status == "draining" else None
        if drain and drain.data.deadline:
            return drain.data.deadline.instant(drain.time + self.drain_steps)
        return NEVER

    @property
    def available(self) -> Totals:
        unusable = {"gpu": self.idle_unhealthy} if self.unhealthy_devices else {}
        return minus(self.capacity, self.allocated, self.occupied, unusable)

    @property
    def idle_unhealthy(self) -> int:
        """The part of its unhealthy GPUs that nothing has taken."""
        free = enumerate(self.layout.free if self.unhealthy_devices else ())
        return sum(max(left, 0) for device, left in free if device in self.unhealthy_devices)

    @property
    def is_unhealthy(self) -> bool:
        return bool(self.unhealthy_devices or self.health_problem)

    @property
    def reason(self) -> str | None:
        """Why it is cordoned or draining."""
        if self.status not in ("cordoned", "draining"):
            return None
        given = [
            each.data.reason for each in (self.cordon, self.drain) if each and self.stands(each)
        ]
        problem = self.health_problem and f"its health check fails: {self.health_problem}"
        return "; ".join(dict.fromkeys(filter(None, (*given, problem)))) or None

    @property
    def overcommitted(self) -> bool:
        capacity, allocated, occupied = self.capacity.units, self.allocated, self.occupied
        for name in allocated | occupied:
            if allocated.get(name, 0) + occupied.get(name, 0) > capacity.get(name, 0):
                return True
        return min(self.layout.free, default=0) < 0

    @property
    def layout(self) -> DeviceLayout:
        if self.cached_layout is None:
            count, here = self.capacity.gpu // WHOLE_GPU, self.allocations.values()
            self.cached_layout = lay_out(count, here, self.unhealthy_devices)
        return self.cached_layout

    @property
    def is_forgettable(self) -> bool:
        """Whether it is removed, and its next registration would inherit nothing."""
        if self.exists or self.allocations or any(map(self.parks, self.sources.values())):
            return False
        return not (self.stands(self.cordon) or self.stands(self.drain))

    def derive_status(self) -> NodeStatus:
        if not self.registration.newer_than(self.removal):
            return "removed"
        if self.silent:
            return "lost"
        if self.stands(self.drain):
            return "draining"
        return "cordoned" if self.health_problem or self.stands(self.cordon) else "ready"

    def stands(self, command: Record[Any] | None) -> bool:
        return command is not None and not self.removed_since(command)

    def removed_since(self, decision: Record[Any]) -> bool:
        """Whether a later removal undoes this command or decision."""
        removal = self.removal
        return removal is not None and decision.seq < removal.seq and decision.time <= removal.time

    def parks(self, fact: Record[Any] | None) -> bool:
        """Whether the fact came after the node's removal, and waits for it to register again."""
        if self.exists or fact is None or self.removal is None:
            return False
        if fact.data.ABOUT == "node":
            return fact.newer_than(self.removal)
        return fact.time > self.removal.time

    def parks_whole(self, allocation: Allocation) -> bool:
        """Whether all facts about an allocation came after the node's removal, and are parked."""
        if self.exists or self.removal is None or allocation.placed:
            return False
        return allocation.started > self.removal.time

    def keeps(self, allocation: Allocation) -> bool:
        """Whether an allocation here has outlived the node's removals and silences."""
        if not self.exists:
            return False
        report, placed, placement = allocation.report, allocation.placed, allocation.placement
        if allocation.lost_on and allocation.lost_in_silence_of(self.id):
            return False
        if self.removal is None or (report and report.time > self.removal.time):
            return True
        placed_here = placement is not None and placement.node == self.id
        return placed_here and placed is not None and not self.removed_since(placed)
