"""One pass of the scheduler: its decisions so far, and scratch books that already reflect them."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from itertools import count

import numpy as np

from allotd.daemon.scheduling.cache.backlog import Backlog, Floats, Line
from allotd.daemon.scheduling.cache.running_tasks import Occupants
from allotd.daemon.scheduling.policies import Policy
from allotd.events.data import Data
from allotd.events.decisions import JobClaimed, JobPlaced, Placement, Slot
from allotd.events.envelope import Event
from allotd.projections.fit.feasibility import is_infeasible, is_stranded
from allotd.projections.fit.gangs import Party, Seat
from allotd.projections.fit.labels import Mask
from allotd.projections.fit.node_table import NodeTable
from allotd.projections.fit.waiting import has_reservation
from allotd.projections.projection import State
from allotd.projections.state.allocations import Allocation
from allotd.projections.state.jobs import Group, Job
from allotd.projections.state.queues import Queue, copy_queues
from allotd.projections.state.recent_use import share_of_new
from allotd.projections.state.totals import Tally, add

# Each step of a cycle stops after this much work, about 15 ms of it, so that requests are served
# in between. It is counted, never timed, so the same input always gives the same decisions.
EFFORT_PER_STEP = 1000
# Upkeep and archiving leave the rest to the next cycle once there are this many decisions.
DECISIONS_PER_CYCLE = 5000
# Seconds: a few times what the effort took.
_REST_PER_EFFORT = 1e-4


@dataclass(slots=True)
class SweepProgress:
    """Where an action stands that goes through all lines over several cycles."""

    outdated: bool = False
    running: int = 0
    rest_until: float = 0


class Cycle:
    def __init__(
        self,
        table: NodeTable,
        backlog: Backlog,
        occupants: Occupants,
        policy: Policy,
        now: float,
        sweeps: dict[str, SweepProgress],
        revisions: dict[str, float],
        searched: dict[tuple[str, str], set[int]],
    ) -> None:
        self.state: State = table.state
        self.config = table.state.config
        self.table, self.backlog, self.occupants = table, backlog, occupants
        self.policy, self.now = policy, now
        self.decisions: list[Event] = []
        self.wake_at = math.inf
        self.touched: dict[int, None] = {}
        """Rows of the nodes that changed since the last cycle."""
        self.loosened = False
        """Whether any room appeared since the last cycle, on a node or under a limit."""
        self.holds_changed = False
        self.halted = False
        """Set by a decision that must reach the books before anything more is placed."""
        self.sweeps = sweeps
        self.revisions = revisions
        """When each reservation is next looked at."""
        self.searched = searched
        """The domains that each unfinished search for victims has tried, by job and purpose."""
        self.effort = 0
        self.placed: Counter[tuple[str, str]] = Counter()
        self.claims: dict[str, list[Seat]] = {}
        self.taken_up: dict[int, list[Seat]] = {}
        """Claimed seats that were placed in this cycle, by row."""
        self.stopping: dict[str, list[Allocation]] = {}
        self._parties: dict[tuple[str, str | None], Party] = {}
        self._indexes: dict[tuple[str, str], Iterator[tuple[int, str | None]]] = {}
        self._recent_use: dict[str, float] = {}
        self._next_numbers: dict[str, int] = {}

    @cached_property
    def queues(self) -> dict[str, Queue]:
        return copy_queues(self.state.queues)

    @cached_property
    def reservers(self) -> dict[str, Job]:
        """The job that has a reservation, for each queue with one."""
        return {job.queue: job for job in self.state.holders.values() if has_reservation(job)}

    @property
    def is_full(self) -> bool:
        return len(self.decisions) >= DECISIONS_PER_CYCLE

    def decide(self, subject: str, data: Data) -> None:
        self.decisions.append(Event(subject, data))

    def wake(self, at: float) -> None:
        self.wake_at = min(self.wake_at, at)

    def spend(self, effort: float) -> bool:
        """Count work done. False means that this step must stop, and go on in the next cycle."""
        self.effort += math.ceil(effort)
        if self.halted or self.effort >= EFFORT_PER_STEP:
            self.wake(self.now)
            return False
        return True

    def waiting(self, *, admitted: bool = True, for_at_least: float = 0) -> Mask:
        """The lines that have work and are not known to be hopeless."""
        backlog = self.backlog
        lines = backlog.flag("waiting") & ~backlog.flag("hopeless")
        lines &= backlog.facts["admitted"] == admitted
        lines &= backlog.facts["rests_until"] <= self.now
        if for_at_least:
            lines &= backlog.facts["since"] + for_at_least <= self.now
        return lines

    def pace_costly_searches(self) -> None:
        """A gang whose search is long and fails rests a while, or it would take every turn."""
        facts = self.backlog.facts
        for party in self._parties.values():
            if party.unfinished:
                self.wake(self.now)
            elif party.wasted > EFFORT_PER_STEP:
                for line in self.backlog.lines_of(party.job.id):
                    facts["rests_until"][line.index] = self.now + party.wasted * _REST_PER_EFFORT
        rests = facts["rests_until"]
        self.wake(rests[rests > self.now].min(initial=math.inf))

    def party(self, line: Line) -> Party:
        return self.party_of(*line.head())

    def party_of(self, job: Job, group: str | None) -> Party:
        party = self._parties.get((job.id, group))
        if party is None:
            party = self._parties[job.id, group] = Party(self.table, job, group)
            if party.is_bound:
                party.present = self._parties.setdefault((job.id, ""), party).present
        return party

    def is_hopeless(self, line: Line) -> bool:
        """Whether the line could not be placed even in an idle cluster. Marks it if so."""
        if self.backlog.flag("possible")[line.index]:
            return False
        hopeless = is_infeasible(self.party(line))
        self.backlog.flag("hopeless" if hopeless else "possible")[line.index] = True
        return hopeless

    def is_stalled(self, line: Line) -> bool:
        """Whether the line is hopeless, or needs a node that is out of service. Marks it."""
        stalled, viable = self.backlog.flag("stalled"), self.backlog.flag("viable")
        if not (stalled[line.index] or viable[line.index]):
            verdict = self.is_hopeless(line) or is_stranded(self.party(line))
            (stalled if verdict else viable)[line.index] = True
        return bool(stalled[line.index])

    def by_queue(self, value: Callable[[Queue], float]) -> Floats:
        """For each line, a value of its queue."""
        values = [
            value(self.queues[p]) if p in self.queues else 0 for p in self.backlog.queue_numbers
        ]
        by_line: Floats = np.array(values or [0], np.float64)[self.backlog.facts["queue"]]
        return by_line

    def column_of(self, amounts: Mapping[str, float], absent: float) -> list[float]:
        column = [math.inf] * len(self.table.free)
        for name, position in self.table.columns.items():
            column[position] = max(amounts.get(name, absent), 0)
        return column

    def asking_at_most(self, among: Mask, bound: Callable[[Queue], list[float]]) -> Mask:
        """Those lines whose demand is within a bound that depends on their queue."""
        indexes, paths = np.flatnonzero(among), list(self.backlog.queue_numbers)
        result = np.zeros_like(among)
        if len(indexes):
            numbers, positions = np.unique(
                self.backlog.facts["queue"][indexes], return_inverse=True
            )
            bounds = np.array([bound(self.queues[paths[number]]) for number in numbers]).T
            result[indexes] = (self.backlog.demand[:, indexes] <= bounds[:, positions]).all(axis=0)
        return result

    def recent_use(self, account: str) -> float:
        if account not in self._recent_use:
            use = self.state.recent_use.get(account)
            self._recent_use[account] = use.share(self.state.capacity, self.now) if use else 0
        return self._recent_use[account]

    @contextmanager
    def lifted(self, holders: Iterable[Job]) -> Iterator[None]:
        """Try something as if these jobs held nothing. What is taken meanwhile is given back."""
        holds = [(job, job.hold) for job in holders if job.hold]
        savepoint = self.table.savepoint()
        self.table.lift(job.id for job, _ in holds)
        reservations = [(job, hold) for job, hold in holds if not hold.claim]
        for job, hold in reservations:
            self.queues[job.queue].hold(job, hold.demand, -1, claim=False)
        try:
            yield
        finally:
            self.table.rollback(savepoint)
            for job, hold in reservations:
                self.queues[job.queue].hold(job, hold.demand, 1, claim=False)

    def take(self, seats: list[Seat]) -> None:
        for seat in seats:
            self.table.take(seat.shape.resources, seat.spot)

    def place(self, party: Party, seats: list[Seat], lenders: tuple[str, ...] = ()) -> None:
        """Decide on seats whose room is already taken from the table."""
        job, placements = party.job, []
        for group, shape, (row, devices) in seats:
            index, replaces = next(self._free_indexes(job, job.groups[group]))
            node = self.table.ids[row]
            placements.append(
                Placement(self._new_id(job), group, index, node, shape.resources, devices, replaces)
            )
            self.placed[job.id, group] += 1
            if party.is_bound:
                party.present.add(group, row)
        self.decide(job.id, JobPlaced(tuple(placements), lenders))
        demand = demand_of(seats)
        self.queues[job.queue].charge(job, demand, 1)
        used = self.recent_use(job.account)
        self._recent_use[job.account] = used + share_of_new(demand, self.state.capacity)

    def claim(self, party: Party, seats: list[Seat]) -> None:
        self.decide(party.job.id, JobClaimed(self.slots(seats)))
        self.take(seats)
        self.claims.setdefault(party.job.id, []).extend(seats)
        self.queues[party.job.queue].hold(party.job, demand_of(seats), 1, claim=True)

    def held_rows(self, job: Job) -> list[int]:
        return [self.table.rows[slot.node] for slot in job.hold.slots] if job.hold else []

    def claimed_seats(self, job: Job) -> list[tuple[str, int]]:
        """The group and the row of each slot that is claimed for the job."""
        slots = job.hold.slots if job.hold and job.hold.claim else ()
        earlier = [(slot.task, self.table.rows[slot.node]) for slot in slots]
        return earlier + [(seat.group, seat.spot.row) for seat in self.claims.get(job.id, ())]

    def unplaced(self, job: Job, group: str) -> int:
        return job.groups[group].waiting - self.placed[job.id, group]

    def slots(self, seats: list[Seat]) -> tuple[Slot, ...]:
        ids = self.table.ids
        return tuple(Slot(seat.group, ids[seat.spot.row], seat.spot.devices) for seat in seats)

    def count_as_stopping(self, allocation: Allocation) -> None:
        """Note that a decision of this cycle stops an allocation. Its job sits this cycle out."""
        job = self.state.jobs[allocation.job or ""]
        self.backlog.drop(job.id)
        stopping = self.stopping.setdefault(job.id, [])
        if job.queue in self.queues and self.occupants.mark_leaving(allocation.id):
            stopping.append(allocation)
            for queue in self.queues[job.queue].lineage():
                add(queue.leaving, allocation.resources)

    def _free_indexes(self, job: Job, group: Group) -> Iterator[tuple[int, str | None]]:
        """Task indexes to place, each with the lost attempt that it replaces."""
        if group.task.count == 1 and not (group.taken or group.lost):
            return iter([(0, None)])
        key = (job.id, group.name)
        if key not in self._indexes:
            self._indexes[key] = _free_indexes(job, group)
        return self._indexes[key]

    def _new_id(self, job: Job) -> str:
        """Unique because the job's `seq` is, and short enough to be an id whatever the job's is."""
        number = self._next_numbers.get(job.id) or len(self.state.attempts.get(job.id, ()))
        while (id := f"{job.id[:200]}@{job.seq}.{number}") in self.state.allocations:
            number += 1
        self._next_numbers[job.id] = number + 1
        return id


def demand_of(seats: list[Seat]) -> Tally:
    demand: Tally = {}
    for seat in seats:
        add(demand, seat.shape.resources.units)
    return demand


def _free_indexes(job: Job, group: Group) -> Iterator[tuple[int, str | None]]:
    unused = (index for index in count() if index not in group.taken)
    if job.spec.on_lost == "retry":
        for id, lost in sorted(group.lost.items()):
            yield next(unused) if lost.index is None else lost.index, id
    for index in unused:
        yield index, None
