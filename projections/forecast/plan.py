"""Each pool over the coming hours: what runs, what is forecast, and what is set aside."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator
from datetime import datetime
from typing import Literal, NamedTuple

import numpy as np
from msgspec import Struct

from allotd.events.hostlists import natural
from allotd.events.quantities import scale
from allotd.events.times import to_datetime
from allotd.projections.forecast.lengths import Lengths
from allotd.projections.forecast.load import NO_POOL, Load, PoolLoad, Use, nodes_by_pool
from allotd.projections.state.cluster import State
from allotd.projections.state.nodes import Node
from allotd.projections.views.room import room_on

STEPS = 96
_ENTRIES_OF_A_KIND = 6

PlanResource = Literal["gpu", "cpu"]
EntryKind = Literal["maintenance", "booked", "reserved", "forecast"]


class Entry(Struct):
    """A window, or a job that waits. A reservation has no `start` if the tasks in its way have no
    time limit.
    """

    kind: EntryKind
    id: str
    name: str
    start: datetime | None
    end: datetime | None
    amount: float


class PoolPlan(Struct):
    """One `resource` of a pool. The one without a `name` has the nodes that are in no pool.

    Each list of numbers has the mean amount in each step. Tasks are taken to run as long as their
    users' like ones did. `foreign` and `unusable` are taken to stay as they are. There are `more`
    windows and reservations beyond the `entries`.
    """

    name: str | None
    nodes: int
    resource: PlanResource
    capacity: float
    foreign: float
    unusable: float
    running: list[float]
    forecast: list[float]
    reserved: list[float]
    maintenance: list[float]
    booked: list[float]
    entries: list[Entry]
    more: int


class Plan(Struct):
    """The steps divide the time from `start` to `end` evenly.

    The forecast has every start before `forecast_until`. That is null while there is no forecast.
    """

    start: datetime
    end: datetime
    forecast_until: datetime | None
    pools: list[PoolPlan]


class _Claim(NamedTuple):
    kind: EntryKind
    id: str
    use: Use


def plan_view(
    state: State, load: Load | None, now: float, span: float, resource: PlanResource | None
) -> Plan:
    """Without a `resource`, a pool shows its GPUs, or else its cores."""
    members = nodes_by_pool(state)
    pools = []
    for pool in sorted(members, key=lambda name: (name == NO_POOL, natural(name))):
        name = resource or ("gpu" if any(n.capacity.gpu for n in members[pool]) else "cpu")
        forecast = load.pools.get(pool, {}).get(name) if load else None
        planner = _Planner(state, members[pool], name, now, now + span)
        pools.append(planner.plan(pool, forecast or PoolLoad()))
    until = to_datetime(min(max(load.until, now), now + span)) if load else None
    return Plan(to_datetime(now), to_datetime(now + span), until, pools)


class _Planner:
    def __init__(
        self, state: State, nodes: list[Node], resource: PlanResource, now: float, end: float
    ) -> None:
        self._state, self._nodes, self._resource = state, nodes, resource
        self._now, self._end = now, end
        self._lengths = Lengths(state.run_times, cautious=False)

    def plan(self, pool: str, forecast: PoolLoad) -> PoolPlan:
        room = room_on(self._nodes, self._resource, lambda node: node.status == "ready")
        claims = [c for c in (*self._windows(), *self._reservations()) if c.use.units]
        reserving = {each.id for each in claims if each.kind == "reserved"}
        starts = [
            _Claim("forecast", id, use)
            for id, use in forecast.first.items()
            if id not in reserving and id in self._state.jobs and self._state.jobs[id].waiting
        ]
        due = sorted(filter(self._is_due, claims), key=lambda each: each.use.start)
        windows = [each for each in due if each.kind != "reserved"][:_ENTRIES_OF_A_KIND]
        reserved = [each for each in due if each.kind == "reserved"][:_ENTRIES_OF_A_KIND]
        listed = *windows, *reserved, *[*filter(self._is_due, starts)][:_ENTRIES_OF_A_KIND]

        def claimed(kind: EntryKind) -> list[float]:
            return self._levels(each.use for each in due if each.kind == kind)

        return PoolPlan(
            name=pool or None,
            nodes=len(self._nodes),
            resource=self._resource,
            capacity=room.capacity,
            foreign=room.occupied,
            unusable=room.unusable,
            running=self._levels(self._running()),
            forecast=self._levels(forecast.uses),
            reserved=claimed("reserved"),
            maintenance=claimed("maintenance"),
            booked=claimed("booked"),
            entries=[self._entry(each) for each in listed],
            more=len(due) - len(windows) - len(reserved),
        )

    def _is_due(self, claim: _Claim) -> bool:
        """Room that is reserved for later, or for no set time, is being kept already."""
        return claim.kind == "reserved" or (
            claim.use.start < self._end and claim.use.end > self._now
        )

    def _running(self) -> Iterator[Use]:
        jobs, now, resource = self._state.jobs, self._now, self._resource
        by_end = defaultdict[int, int](int)
        for node in self._nodes:
            for task in node.allocations.values():
                units = task.resources.units.get(resource)
                if units and task.job and task.active:
                    job = jobs.get(task.job)
                    left = self._lengths.left(job, task, now) if job else math.inf
                    by_end[math.ceil(min(left, self._end - now))] += units
        return (Use(now, now + left, units) for left, units in by_end.items())

    def _windows(self) -> Iterator[_Claim]:
        """A node that is out of service is counted as that, and not twice."""
        for window in self._state.windows.values():
            covered = (n for n in self._nodes if window.covers(n.id, n.labels))
            units = sum(n.capacity.get(self._resource, 0) for n in covered if n.status == "ready")
            kind: EntryKind = "booked" if window.spec.queue else "maintenance"
            yield _Claim(kind, window.name, Use(window.start, window.end, units))

    def _reservations(self) -> Iterator[_Claim]:
        inside = {node.id for node in self._nodes}
        for job in self._state.reserving.values():
            if room := job.reserved:
                tasks = (job.groups[s.task].task for s in room.slots if s.node in inside)
                units = sum(task.resources.get(self._resource, 0) for task in tasks)
                start = self._now if room.is_nomination else max(room.starts or math.inf, self._now)
                end = start + self._lengths.whole(job)
                yield _Claim("reserved", job.id, Use(start, end, units))

    def _levels(self, uses: Iterable[Use]) -> list[float]:
        starts, ends, units = np.array([*uses], float).reshape(-1, 3).T
        starts, ends = (np.clip(each, self._now, self._end) for each in (starts, ends))
        edges = np.linspace(self._now, self._end, STEPS + 1)
        so_far = [np.clip(edge - starts, 0, ends - starts) @ units for edge in edges]
        means = np.diff(so_far) / np.diff(edges) / scale(self._resource)
        return [round(each, 3) for each in means.tolist()]

    def _entry(self, claim: _Claim) -> Entry:
        kind, id, use = claim
        job = self._state.jobs[id] if kind in ("reserved", "forecast") else None
        start, end = (to_datetime(time) if time < math.inf else None for time in use[:2])
        amount = use.units / scale(self._resource)
        return Entry(kind, id, (job and job.spec.name) or id, start, end, amount)
