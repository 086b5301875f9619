"""The state, with the decisions that are in a commit but not yet applied."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from typing import Any

from msgspec import Struct

from allotd.events import decisions
from allotd.events.commands import NodeCordoned
from allotd.events.decisions import JobOutcome, Placement, Slot
from allotd.events.record import Record
from allotd.projections.audit.tallies import Tallies
from allotd.projections.state.allocations import Allocation
from allotd.projections.state.cluster import State
from allotd.projections.state.jobs import Job
from allotd.projections.state.queues import Queue, copy_queues
from allotd.projections.state.totals import Totals, add, total

_STOPS = (
    decisions.AllocationPreempted,
    decisions.AllocationDismissed,
    decisions.AllocationGivenUp,
    decisions.AllocationMoved,
)


class NodeUse(Struct, gc=False):
    """What placements take of one node."""

    resources: Totals = {}
    devices: dict[int, int] = {}
    tasks: dict[tuple[str, str], int] = {}
    """How many tasks are placed, by job and group."""
    count: int = 0
    exclusive: bool = False


class PendingState:
    """It leaves the state as it is, since readers must not see what is not durable."""

    def __init__(self, state: State) -> None:
        self.state = state
        self.edition = state.edition
        self.admitted: set[str] = set()
        self.paused: set[str] = set()
        """Jobs that were put on hold, or told to wait before a retry."""
        self.cordoned: set[str] = set()
        self.stopping: set[str] = set()
        self.allocation_ids: set[str] = set()
        self.indexes: defaultdict[tuple[str, str], set[int]] = defaultdict(set)
        """The task indexes that were placed, by job and group."""
        self.placed_on: dict[str, str] = {}
        """A node that each job was placed on."""
        self.nodes: defaultdict[str, NodeUse] = defaultdict(NodeUse)
        self.promised: defaultdict[str, dict[str, float]] = defaultdict(dict)
        """By budget: the unit seconds that the placed tasks may take."""
        self.has_reserved_room = bool(state.reserving)
        self.tallies = Tallies(state)
        self.worked_out: dict[Hashable, Any] = {}
        """What checks have derived from the state alone, and may need again."""
        self._outcomes: dict[str, JobOutcome] = {}
        self._nominations: dict[str, Totals] = {}
        self._queues = state.queues
        self._uncharged: list[Record[Any]] = []

    def outcome(self, job: Job) -> JobOutcome | None:
        return job.outcome or self._outcomes.get(job.id)

    def is_pending(self, job: Job) -> bool:
        return job.status == "pending" and job.id not in self.admitted

    def placed(self, job: Job, group: str) -> int:
        return len(self.indexes.get((job.id, group), ()))

    def nominated_for(self, job: Job) -> Totals:
        nominated = job.nomination.demand if job.nomination else {}
        return self._nominations.get(job.id, nominated)

    @property
    def queues(self) -> dict[str, Queue]:
        """Copied and charged only when asked for, which most commits never do."""
        if self._uncharged and self._queues is self.state.queues:
            self._queues = copy_queues(self._queues)
        for record in self._uncharged:
            self._charge(record)
        self._uncharged.clear()
        return self._queues

    def accept(self, record: Record[Any]) -> None:
        """Count a decision that has passed its checks."""
        subject = record.subject
        self._uncharged.append(record)
        match record.data:
            case decisions.JobAdmitted():
                self.admitted.add(subject)
            case decisions.JobPlaced(allocations=placements):
                for placement in placements:
                    self._place(subject, placement)
                if self.state.purses:
                    self._promise(self.state.jobs[subject], demand_of(placements))
            case decisions.AllocationMoved(to=slot):
                job = self.state.jobs[self.state.allocations[subject].job or ""]
                self._use(job.id, self.placement_in(job, slot))
                self.has_reserved_room = True
            case decisions.JobClaimed() | decisions.JobReserved():
                self.has_reserved_room = True
            case decisions.JobRetrying() | decisions.JobHeld():
                self.paused.add(subject)
            case decisions.JobFinished(status=outcome):
                self._outcomes[subject] = outcome
            case NodeCordoned() | decisions.NodeLost():
                self.cordoned.add(subject)
            case decisions.RulesAdopted(edition=edition):
                self.edition = edition

    def placement_in(self, job: Job, slot: Slot) -> Placement:
        size = job.group(slot.task).task.resources
        return Placement(f"a task of job {job.id}", slot.task, 0, slot.node, size, slot.devices)

    def _place(self, job: str, placement: Placement) -> None:
        self.allocation_ids.add(placement.id)
        self.indexes[job, placement.task].add(placement.index)
        self.placed_on[job] = placement.node
        self._use(job, placement)

    def _promise(self, job: Job, demand: Totals) -> None:
        for purse in self.state.queues[job.queue].purses:
            promised = self.promised[purse.path]
            for name in purse.granted.keys() & demand.keys():
                seconds = demand[name] and demand[name] * (job.time_limit + job.grace)
                promised[name] = promised.get(name, 0) + seconds

    def _use(self, job: str, placement: Placement) -> None:
        use, resources = self.nodes[placement.node], placement.resources
        add(use.resources, resources.units)
        use.tasks[job, placement.task] = use.tasks.get((job, placement.task), 0) + 1
        use.count += 1
        task = self.state.jobs[job].group(placement.task).task
        use.exclusive |= task.exclusive
        if profile := self.state.jobs[job].profile(task):
            self.tallies.add(profile, placement.node)
        for device in placement.devices:
            share = resources.gpu // len(placement.devices)
            use.devices[device] = use.devices.get(device, 0) + share

    def _charge(self, record: Record[Any]) -> None:
        data, state = record.data, self.state
        if isinstance(data, _STOPS):
            self._stop(state.allocations[record.subject])
        job = state.jobs.get(record.subject) if data.ABOUT == "job" else None
        if job is None or job.queue not in self._queues:
            return
        match data:
            case decisions.JobPlaced(allocations=placements):
                demand = demand_of(placements)
                self._queues[job.queue].charge(job, demand, 1)
                nominated = self.nominated_for(job)
                self._nominate(job, {n: min(u, demand.get(n, 0)) for n, u in nominated.items()}, -1)
            case decisions.JobClaimed(slots=slots):
                self._nominate(job, _demand(job, slots), 1)
            case decisions.JobReleased():
                self._nominate(job, self.nominated_for(job), -1)
            case decisions.JobFinished() | decisions.JobRequeued():
                self._nominate(job, self.nominated_for(job), -1)
                for allocation in state.attempts_of(job.id):
                    self._stop(allocation)

    def _nominate(self, job: Job, demand: Totals, sign: int) -> None:
        if demand:
            self._queues[job.queue].reserve(job, demand, sign, nominated=True)
            self._nominations[job.id] = nominated = self.nominated_for(job).copy()
            add(nominated, demand, sign)

    def _stop(self, allocation: Allocation) -> None:
        job = self.state.jobs.get(allocation.job or "")
        if allocation.active and allocation.status != "stopping" and job:
            if allocation.id not in self.stopping and job.queue in self._queues:
                self._queues[job.queue].mark_leaving(job, allocation.resources.units)
            self.stopping.add(allocation.id)


def demand_of(placements: Sequence[Placement]) -> Totals:
    if len(placements) == 1:
        return placements[0].resources.units
    return total(each.resources.units for each in placements)


def _demand(job: Job, slots: tuple[Slot, ...]) -> Totals:
    return job.demand(Counter(slot.task for slot in slots))
