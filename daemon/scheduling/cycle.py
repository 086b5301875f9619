"""One pass of the scheduler: its decisions so far, and scratch copies that already reflect them."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cached_property, partial

import numpy as np

from allotd.daemon.scheduling.attempts import AttemptNumbers
from allotd.daemon.scheduling.cache.backlog import EquivalenceClass
from allotd.daemon.scheduling.cache.caches import Caches
from allotd.daemon.scheduling.cache.columns import Floats
from allotd.daemon.scheduling.cache.invalidation import ClusterChanges
from allotd.daemon.scheduling.cache.verdicts import ClassMask
from allotd.daemon.scheduling.policies import Policy
from allotd.events.data import Data
from allotd.events.decisions import JobAdmitted, JobClaimed, JobPlaced, Slot
from allotd.events.envelope import Event
from allotd.projections.constraints.neighbours import NeighbourRules
from allotd.projections.fit.exclusive import granted_demand
from allotd.projections.fit.feasibility import is_infeasible, waits_for_more_than_room
from allotd.projections.fit.funds import Funds
from allotd.projections.fit.gangs import Binding, demand_of, in_order_of_nodes
from allotd.projections.fit.node_table import CPU, GPU
from allotd.projections.fit.requests import PlacementRequest
from allotd.projections.fit.scratch_table import ScratchTable
from allotd.projections.fit.task_classes import task_class_of
from allotd.projections.fit.urgency import AHEAD_HOURS, hours_used
from allotd.projections.fit.waiting import reservers_in
from allotd.projections.state.allocations import Allocation
from allotd.projections.state.jobs import Job
from allotd.projections.state.queues import Queue, copy_queues
from allotd.projections.state.totals import Totals, dominant_share, total

# Each step of a cycle stops after this much work, about 15 ms of it, so that requests are served
# in between. It is counted, never timed, so the same input always gives the same decisions.
EFFORT_PER_STEP = 1000
# Reconciling and archiving leave the rest to the next cycle once there are this many decisions.
DECISIONS_PER_CYCLE = 5000
# A costly search that fails is not repeated for a few times as long as it took.
_REST_SECONDS_PER_EFFORT = 1e-4
# Jobs that were submitted together reach their delays together, so one wake-up serves many.
_WAKE_SPACING_SECONDS = 0.25
_CLASSES_WORTH_A_CHECK = 64
_ADMITTED = JobAdmitted()


class Cycle:
    def __init__(self, caches: Caches, policy: Policy, now: float) -> None:
        self.state = caches.table.state
        self.config = self.state.config
        self.caches, self.policy, self.now = caches, policy, now
        self.backlog, self.verdicts = caches.backlog, caches.backlog.verdicts
        self.running, self.funds = caches.running, Funds(self.state, now)
        self.changes = ClusterChanges()
        self.decisions: list[Event] = []
        self.wake_at = math.inf
        self.effort = 0
        self.placed: defaultdict[tuple[str, str], int] = defaultdict(int)
        self.nominations: dict[str, list[Binding]] = {}
        self.taken_up: dict[int, list[Binding]] = {}
        """The nominated slots that were placed in this cycle, by row."""
        self.unhindered: ClassMask = np.zeros(0, np.bool_)
        """The classes that `allocate` may admit by placing them. Newer classes have no entry."""
        self._admitted: set[str] = set()
        self.stopping: dict[str, list[Allocation]] = {}
        self._halted = False
        self._unaffordable, self._judged = self.unhindered, -1
        self._placed_by_job: defaultdict[str, int] = defaultdict(int)
        self._requests: dict[tuple[str, str | None], PlacementRequest] = {}
        self._attempts = AttemptNumbers(self.state)
        self._uncharged: list[tuple[Job, Totals]] = []
        self._hours_used: dict[str, float] = {}
        self._placed_for: defaultdict[str, list[Totals]] = defaultdict(list)

    @cached_property
    def table(self) -> ScratchTable:
        return ScratchTable(self.caches.table, self.now)

    @cached_property
    def queues(self) -> dict[str, Queue]:
        """They are copied only when needed, since there may be thousands."""
        queues = copy_queues(self.state.queues)
        for job, demand in self._uncharged:
            queues[job.queue].charge(job, demand, 1)
        return queues

    @cached_property
    def has_room_for_all(self) -> bool:
        """Whether many classes wait, and none can take another's room, so that any order does."""
        state, waiting = self.state, self.waiting(admitted=None)
        if np.count_nonzero(waiting) < _CLASSES_WORTH_A_CHECK:
            return False
        if state.windows or state.purses or state.reserving:
            return False
        return self.backlog.all_fit(waiting)

    @cached_property
    def reservers(self) -> dict[str, Job]:
        return reservers_in(self.state)

    @cached_property
    def nominated_neighbours(self) -> list[tuple[NeighbourRules, int]]:
        """The nominated tasks that rules will see once they are placed, with their rows."""
        rows = self.table.rows
        return [
            (rules, rows[slot.node])
            for job in self.state.reserving.values()
            for slot in (job.nomination.slots if job.nomination else ())
            if (rules := task_class_of(job, job.groups[slot.task]).neighbours)
        ]

    @property
    def is_full(self) -> bool:
        return len(self.decisions) >= DECISIONS_PER_CYCLE

    @property
    def halted(self) -> bool:
        return self._halted

    def decide(self, subject: str, data: Data, *, halt: bool = False) -> None:
        """`halt` is for a decision that the scratch copies can't reflect.

        Nothing more is then placed until the next cycle, when the state shows it.
        """
        self.decisions.append(Event(subject, data))
        self._halted |= halt

    def admit(self, job: Job) -> None:
        """Decide on its admission, unless it has had one."""
        if job.status == "pending" and job.id not in self._admitted:
            self._admitted.add(job.id)
            self.decisions.append(Event(job.id, _ADMITTED))

    def wake(self, at: float) -> None:
        self.wake_at = min(self.wake_at, float(at))

    def wake_after_wait(self, delay: float | Floats, among: ClassMask) -> None:
        """Wake when the head of another of these classes will have waited this long."""
        times = (self.backlog.facts.since + delay)[among]
        if len(times := times[times > self.now]):
            self.wake(max(times.min(), self.now + _WAKE_SPACING_SECONDS))

    def spend(self, effort: float) -> bool:
        """Count work done. False means that this step must stop, and go on in the next cycle."""
        self.effort += math.ceil(effort) + self.table.surroundings.take_effort()
        if self._halted or self.effort >= EFFORT_PER_STEP:
            self.wake(self.now)
            return False
        return True

    def waiting(
        self, *, admitted: bool | None = True, for_at_least: float | Floats | None = None
    ) -> ClassMask:
        """The classes that have work, and are not known to be infeasible or over a budget."""
        facts = self.backlog.facts
        classes = facts.waiting & ~self.verdicts.infeasible
        if admitted is not None:
            classes &= facts.admitted == admitted
        classes &= facts.rests_until <= self.now
        if self.state.purses:
            classes &= ~self.unaffordable()
        if for_at_least is not None:
            classes &= facts.since + for_at_least <= self.now
        return classes

    def unaffordable(self) -> ClassMask:
        """The classes whose next request does not fit in a budget. Funds change with the time, so
        this is no verdict.
        """
        backlog, facts = self.backlog, self.backlog.facts
        if self._judged != backlog.opened:
            self._unaffordable, self._judged = np.zeros(len(facts), np.bool_), backlog.opened
            microseconds = np.minimum(facts.time_limit + facts.grace, 2**42) * 1e6
            for name, column in ("gpu", GPU), ("cpu", CPU):
                spare = backlog.by_queue(partial(self.funds.spare, resource=name)).clip(min=0)
                self._unaffordable |= backlog.demand[column] * microseconds > spare
        return self._unaffordable

    def affords(self, request: PlacementRequest, bindings: list[Binding]) -> bool:
        if not self.state.queues[request.job.queue].purses:
            return True
        granted = granted_demand(self.table, bindings)
        request.unaffordable = self.funds.shortfall(request.job, granted) is not None
        return not request.unaffordable

    def note_searches(self) -> None:
        """Note which searches other tasks had a part in. Delay a gang's next one after a long one
        fails, or it would take up every cycle.
        """
        rests = self.backlog.facts.rests_until
        for request in self._requests.values():
            for eq_class in self.backlog.classes_of(request.job.id) if request.kept_out else ():
                self.verdicts.kept_out[eq_class.index] = True
            if request.unfinished:
                self.wake(self.now)
            elif request.wasted > EFFORT_PER_STEP:
                for eq_class in self.backlog.classes_of(request.job.id):
                    rests[eq_class.index] = self.now + request.wasted * _REST_SECONDS_PER_EFFORT
        self.wake(rests[rests > self.now].min(initial=math.inf))

    def request(self, eq_class: EquivalenceClass) -> PlacementRequest:
        return self.request_for(*eq_class.head())

    def request_for(self, job: Job, group: str | None) -> PlacementRequest:
        request = self._requests.get((job.id, group))
        if request is None:
            request = self._requests[job.id, group] = PlacementRequest(self.table, job, group)
            if request.follows_peers:
                # All of a job's requests must see the tasks that any of them places.
                request.peers = self._requests.setdefault((job.id, ""), request).peers
        return request

    def is_infeasible(self, eq_class: EquivalenceClass) -> bool:
        verdicts, index = self.verdicts, eq_class.index
        if verdicts.feasible[index]:
            return False
        infeasible = is_infeasible(self.request(eq_class))
        (verdicts.infeasible if infeasible else verdicts.feasible)[index] = True
        return infeasible

    def is_unschedulable(self, eq_class: EquivalenceClass) -> bool:
        verdicts, index = self.verdicts, eq_class.index
        if not (verdicts.unschedulable[index] or verdicts.schedulable[index]):
            stuck = self.is_infeasible(eq_class) or waits_for_more_than_room(self.request(eq_class))
            (verdicts.unschedulable if stuck else verdicts.schedulable)[index] = True
        return bool(verdicts.unschedulable[index])

    def hours_used(self, account: str) -> float:
        """The user's use of late, with what this cycle has placed for them."""
        if account not in self._hours_used:
            self._hours_used[account] = hours_used(self.state, account, self.now)
        for demand in self._placed_for.pop(account, ()):
            self._hours_used[account] += AHEAD_HOURS * dominant_share(demand, self.state.capacity)
        return self._hours_used[account]

    @contextmanager
    def released(self, jobs: Iterable[Job]) -> Iterator[None]:
        """Try something as if no room were reserved for these jobs. It is rolled back after."""
        jobs, savepoint = list(jobs), self.table.savepoint()
        self.table.release(job.id for job in jobs)
        reservations = [(job, job.reservation.demand) for job in jobs if job.reservation]
        for job, demand in reservations:
            self.queues[job.queue].reserve(job, demand, -1, nominated=False)
        try:
            yield
        finally:
            self.table.rollback(savepoint)
            for job, demand in reservations:
                self.queues[job.queue].reserve(job, demand, 1, nominated=False)

    def take(self, bindings: list[Binding]) -> None:
        for binding in bindings:
            self.table.take(binding.task_class.resources, binding.location)

    def place(
        self,
        request: PlacementRequest,
        bindings: list[Binding],
        lenders: tuple[str, ...] = (),
        *,
        halt: bool = False,
    ) -> None:
        """Decide on bindings whose room is already taken from the table."""
        job, placements = request.job, []
        if len(bindings) > 1:
            bindings = in_order_of_nodes(job, bindings, self.table.ids)
        for binding in bindings:
            row = binding.location.row
            placements.append(self._attempts.placement(job, binding, self.table))
            self.placed[job.id, binding.group] += 1
            if binding.task_class.neighbours:
                self.table.surroundings.add(binding.task_class.neighbours, row)
            if request.follows_peers:
                request.peers.add(binding.group, row)
        self.decide(job.id, JobPlaced(tuple(placements), lenders), halt=halt)
        self._placed_by_job[job.id] += len(bindings)
        demand = placements[0].resources.units
        if len(placements) > 1:
            demand = total(placement.resources.units for placement in placements)
        if "queues" in vars(self):
            self.queues[job.queue].charge(job, demand, 1)
        else:
            self._uncharged.append((job, demand))
        self._placed_for[job.account].append(demand)
        if self.state.purses:
            self.funds.spend(job, demand)

    def nominate(self, job: Job, bindings: list[Binding]) -> None:
        # A nomination ends the job's reservation, which the scratch copies still count.
        self.decide(job.id, JobClaimed(self.slots(bindings)), halt=bool(job.reservation))
        self.take(bindings)
        self.nominations.setdefault(job.id, []).extend(bindings)
        self.nominated_neighbours += [
            (rules, each.location.row) for each in bindings if (rules := each.task_class.neighbours)
        ]
        self.queues[job.queue].reserve(job, demand_of(bindings), 1, nominated=True)

    def nominated_slots(self, job: Job) -> list[tuple[str, int]]:
        """The group and the row of each slot that is nominated for the job."""
        slots = job.nomination.slots if job.nomination else ()
        earlier = [(slot.task, self.table.rows[slot.node]) for slot in slots]
        return earlier + [(b.group, b.location.row) for b in self.nominations.get(job.id, ())]

    def unplaced(self, job: Job, group: str) -> float:
        return min(job.groups[group].waiting - self.placed[job.id, group], self.may_add(job))

    def may_add(self, job: Job) -> float:
        """How many more tasks its `max_running` allows."""
        return job.may_add - self._placed_by_job[job.id]

    def slots(self, bindings: list[Binding]) -> tuple[Slot, ...]:
        ids = self.table.ids
        return tuple(Slot(group, ids[row], devices) for group, _, (row, devices) in bindings)

    def count_as_stopping(self, allocation: Allocation) -> None:
        """Note that a decision of this cycle stops an allocation. Its job waits for the next."""
        job = self.state.jobs[allocation.job or ""]
        self.backlog.drop(job.id)
        stopping = self.stopping.setdefault(job.id, [])
        if job.queue in self.queues and self.running.mark_leaving(allocation.id):
            stopping.append(allocation)
            self.queues[job.queue].mark_leaving(job, allocation.resources)
