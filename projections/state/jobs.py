"""One job: its spec, the state of its tasks, and the room that is reserved for it."""

import math
from functools import reduce
from operator import or_
from typing import get_args

from msgspec import Struct, field

from allotd.events import limits
from allotd.events.commands import Dependency, JobSubmitted, Task
from allotd.events.decisions import AllocationPreempted, Disruption, JobOutcome, Slot, StopCause
from allotd.events.indices import Indices, Subset
from allotd.events.quantities import Resources, WholeNode
from allotd.events.record import Record
from allotd.projections.state.allocations import Allocation, AttemptState
from allotd.projections.state.census import Profile, profile_of
from allotd.projections.state.disruptions import Disruptions, TaskKey
from allotd.projections.state.identities import Identity
from allotd.projections.state.job_classes import JobClass
from allotd.projections.state.lifecycles import JobStatus
from allotd.projections.state.pools import PoolChoice
from allotd.projections.state.priorities import Priorities
from allotd.projections.state.totals import Totals, add, total

NO_TASKS: dict[AttemptState, int] = dict.fromkeys(get_args(AttemptState), 0)
HOLD = ""
"""The key, among a group's `blocks`, of the tasks that are held one by one."""


class Group(Struct, gc=False):
    """The identical tasks of one entry in a job's `tasks`."""

    name: str
    task: Task
    counts: dict[AttemptState, int]
    cancelled: Subset
    blocked: Subset
    """All of its `blocks`."""
    waiting: int = 0
    taken: dict[int, int] = {}
    """Task indexes that are not free to be placed, with how many attempts hold each."""
    lost: dict[str, Allocation] = {}
    launches: dict[int, int] = {}
    """How often each index has been placed."""
    numbers: dict[int, int] = {}
    """In an array, the number of each index that has been placed."""
    freed: dict[int, None] = {}
    """The indexes that have been placed, and that no attempt holds now."""
    first_fresh: int = 0
    """Each of its indexes before this position has been placed or cancelled, or is blocked."""
    blocks: dict[str, Subset] = {}
    """The tasks that may not start yet, by the array whose own task each waits for."""
    latest: dict[int, str] = {}
    """In an array, the attempt that last held each index."""

    @property
    def indices(self) -> Indices:
        return self.cancelled.whole

    @property
    def footprint(self) -> Resources:
        return WholeNode(self.task.resources) if self.task.exclusive else self.task.resources

    @property
    def done(self) -> int:
        """The tasks that will not run again."""
        return self.counts["succeeded"] + self.counts["given_up"] + len(self.cancelled)

    def next_fresh(self, position: int) -> int:
        """The first position, from this one on, whose index is free and was never placed."""
        skipped = self.cancelled | self.blocked if self.blocks else self.cancelled
        while (position := skipped.next_gap(position)) < self.task.count:
            if self.indices[position] not in self.launches:
                break
            position += 1
        return position

    def pass_used_indexes(self) -> None:
        self.first_fresh = self.next_fresh(self.first_fresh)

    def block(self, cause: str, tasks: Subset) -> None:
        """Replace what this cause blocks. The caller must recompute the group."""
        blocks = self.blocks | {cause: tasks}
        self.blocks = {key: left for key, each in blocks.items() if (left := each - self.cancelled)}
        before, self.blocked = self.blocked, reduce(or_, self.blocks.values(), self.indices.none)
        if freed := before - self.blocked:
            self.first_fresh = min(self.first_fresh, freed.first_position)

    def cancel(self, tasks: Subset) -> None:
        self.cancelled |= tasks
        if self.blocks:
            self.block(HOLD, self.blocks.get(HOLD, self.indices.none))
        self.pass_used_indexes()

    def waiting_tasks(self) -> Subset:
        return ~(self.cancelled | self.indices.subset(Indices.of(self.taken)))


class ReservedRoom(Struct, frozen=True, gc=False):
    """Room set aside for a waiting job: a nomination, or else a reservation.

    A nomination is for room that evictions are freeing. A reservation is for room that running
    tasks will free when they end. One without slots only keeps room under the queue's max. A
    pending job's reservation only keeps its place for admission. It has no `demand`, which would
    block the admitted work that the job waits for.
    """

    is_nomination: bool
    slots: tuple[Slot, ...]
    demand: Totals
    since: float
    starts: float | None = None


class Job(Struct, gc=False):
    id: str
    submission: Record[JobSubmitted]
    spec: JobSubmitted
    queue: str
    seq: int
    account: str
    """Whom its use is counted against."""
    job_class: JobClass
    user: str | None
    """The Unix user that the submitter's token names, or that an admin submitted it for."""
    by_admin: bool
    identity: Identity
    realm: str
    """Its rules about other tasks see those of the same realm."""
    groups: dict[str, Group]
    total: int
    minimum: int
    priorities: Priorities
    priority: int
    """The one of its `priorities` that counts against other users' jobs."""
    time_limit: float
    grace: float
    """How long its tasks are taken to need, once they are told to stop."""
    pools: PoolChoice
    held: bool
    counts: dict[AttemptState, int]
    queued_at: float
    """When it was submitted, moved along with any later step of the clock."""

    status: JobStatus = "pending"
    admitted: bool = False
    launched: bool = False
    """Whether the daemon has placed it since it last went back to the queue."""
    launched_at: int = 0
    requeued_at: int = 0
    """The `seq` of its last launch from the queue, and of its last return there as a gang."""
    waiting: int = 0
    waits: bool = False
    committed: Totals | None = None
    """Its minimum, while it is admitted, not held and not yet placed."""
    cached_minimum: Totals | None = None
    active: int = 0
    """How many of its allocations take room."""
    allocated: Totals = {}
    """The total of its active allocations, so that a new priority or queue moves one amount."""
    leaving: Totals = {}
    """The part of `allocated` that is stopping."""
    blockers: dict[tuple[Dependency, str], None] = {}
    failed_dependency: tuple[Dependency, str] | None = None
    awaited: dict[int, None] = {}
    """The indices of its tasks that other jobs wait for."""
    followers: dict[str, None] = {}
    """The arrays that name it in `after_each`."""
    has_started: bool = False
    failures_answered: int = 0
    not_before: float = 0
    failed_on: dict[str, None] = {}
    """The nodes where a task of it failed or could not start. Its next tasks prefer others."""
    disruptions: Disruptions = field(default_factory=Disruptions)
    member_of: tuple[str, ...] = ()
    """The groups that its user was vouched to be in."""
    held_with_user: bool = False
    """It was put on hold because its user was disabled."""
    held_for: Disruption | None = None
    """Why it is on hold, if the daemon put it there."""
    reserved: ReservedRoom | None = None
    borrowed: dict[str, float] = {}
    """The jobs whose reserved room it was backfilled into, and when that last happened."""
    excess_bytes: int = 0
    """What it counts for under its token's limits on size."""
    eviction: Record[AllocationPreempted] | None = None
    eviction_streak: int = 0
    """How often in a row it was evicted for a job that had been evicted itself."""
    spared_until: float = 0
    vain_nominations: tuple[int, float] = (0, 0)
    """How many were released since it was last placed, and when the last was."""
    was_moved: bool = False
    is_evicted_for_good: bool = False
    """It was evicted, or moved by a drain, under `on_evicted: fail`."""
    fatal_stops: dict[str, StopCause] = {}
    """The stops that fail it once its tasks have ended, unless those had ended by themselves."""
    retries_used: dict[TaskKey, int] = {}
    """How many retries each task of an array has used."""
    timeouts: dict[TaskKey, int] = {}
    """How often each task was requeued at its time limit."""
    admin_token: int | None = None
    """The `seq` that issued the admin's token behind it, if that names no user."""
    host_node: str | None = None
    """Where the job that submitted this one runs. Its `admin_token` counts only there."""
    host_user: str | None = None
    """The user of the private node where the job that submitted this one runs."""
    cancelled_by: str | None = None
    outcome: JobOutcome | None = None
    cause: StopCause | None = None
    message: str | None = None
    finished: float | None = None

    @property
    def owner(self) -> str:
        """The name of the token that submitted it."""
        return self.submission.principal

    @property
    def cluster(self) -> str | None:
        pods = self.spec.pods
        return pods.cluster if pods else None

    @property
    def is_spent(self) -> bool:
        """A job of pods is placed once. Those left out come again in another."""
        return self.launched and self.spec.pods is not None

    @property
    def is_sized(self) -> bool:
        """Whether it gets no more tasks once it is launched."""
        return self.spec.moldable or self.spec.pods is not None

    def has_pod(self, path: str) -> bool:
        pods, (namespace, _, name) = self.spec.pods, path.partition("/")
        return bool(pods and pods.namespace == namespace and any(name in n for n in pods.names))

    def profile(self, task: Task) -> Profile | None:
        """Rules don't see a task that has neither labels nor rules."""
        if not (task.labels or task.apart or task.near or task.spread):
            return None
        return profile_of(self.realm, task.labels or {}, task.apart)

    @property
    def nomination(self) -> ReservedRoom | None:
        return self.reserved if self.reserved and self.reserved.is_nomination else None

    @property
    def reservation(self) -> ReservedRoom | None:
        return self.reserved if self.reserved and not self.reserved.is_nomination else None

    @property
    def is_gang(self) -> bool:
        return self.minimum > 1 or self.spec.moldable

    @property
    def gang_minimum(self) -> int:
        """For pods, that of all their gang's jobs together."""
        return max(self.minimum, self.spec.pods.minimum) if self.spec.pods else self.minimum

    @property
    def is_movable(self) -> bool:
        spec = self.spec
        return spec.preemptible and spec.on_evicted != "fail" and not (self.is_gang or spec.pods)

    @property
    def is_array(self) -> bool:
        return self.spec.on_failure == "continue"

    @property
    def blocked(self) -> int:
        """How many of its tasks are held one by one, or wait under `after_each`."""
        return 0 if self.outcome or not self.is_array else len(self.group(None).blocked)

    @property
    def failures(self) -> int:
        return self.counts["failed"] + self.counts["retried"] + self.counts["given_up"]

    @property
    def failed_tasks(self) -> int:
        """How many of the job's tasks have failed for good."""
        if self.is_array:
            return self.counts["given_up"]
        return min(self.counts["failed"], self.total) if self.outcome == "failed" else 0

    @property
    def lacks_tasks(self) -> bool:
        """Whether any of its leaders' tasks, or else any at all, was cancelled."""
        groups = self.groups.values()
        return any(g.cancelled for g in [g for g in groups if g.task.leader] or groups)

    @property
    def has_unanswered_failure(self) -> bool:
        return self.counts["failed"] > self.failures_answered and not self.is_array

    @property
    def has_fatal_loss(self) -> bool:
        return bool(self.counts["lost"]) and self.spec.on_lost == "fail" and not self.is_array

    @property
    def may_add(self) -> float:
        """How many more tasks its `max_running` allows."""
        most = self.spec.max_running
        return math.inf if most is None else max(most - self.active, 0)

    @property
    def is_doomed(self) -> bool:
        """It starts nothing more. An array's other tasks go on."""
        return bool(self.fatal_stops) and not self.is_array

    @property
    def fatal_cause(self) -> StopCause | None:
        return next(iter(self.fatal_stops.values()), None)

    def moving(self, group: Group) -> int:
        """At most how many of its tasks are stopping to move to a slot of its nomination."""
        return group.counts["leaving"] if self.was_moved else 0

    def key_of(self, allocation: Allocation) -> TaskKey:
        return None if self.is_gang else (allocation.task or "", allocation.index or 0)

    def may_restart(self, allocation: Allocation) -> bool:
        """Whether it runs again if it is stopped at its time limit now."""
        used = self.timeouts.get(self.key_of(allocation), 0)
        return self.spec.on_timeout == "requeue" and used < self.spec.max_restarts

    def holds_index(self, attempt_state: AttemptState) -> bool:
        """In an array a failed attempt keeps its index, so that it alone waits out its backoff."""
        if attempt_state == "failed":
            return self.is_array
        return attempt_state not in ("void", "retried")

    @property
    def is_too_large(self) -> bool:
        """Only a log of 0.1.0 can hold such a gang."""
        too_many_groups = self.is_gang and len(self.groups) > limits.GANG_GROUPS
        return too_many_groups or self.minimum > limits.GANG_TASKS

    def group(self, task: str | None) -> Group:
        """The group that an allocation fills: the first, unless it names another."""
        return self.groups.get(task or "") or next(iter(self.groups.values()))

    def present(self, counts: dict[AttemptState, int]) -> int:
        """The tasks among `counts` that need no new attempt."""
        awaited = 0 if self.spec.on_lost == "retry" else counts["lost"]
        return counts["starting"] + counts["running"] + counts["succeeded"] + awaited

    def derive_waiting(self, group: Group) -> int:
        if self.outcome or (self.launched and self.is_sized) or self.is_doomed:
            return 0
        counts = group.counts
        away = counts["leaving"] + counts["given_up"] + len(group.cancelled)
        if counts["failed"] and self.is_array:
            away += counts["failed"]
        away += len(group.blocked) if group.blocks else 0
        return max(group.task.count - self.present(counts) - away, 0)

    def derive_status(self) -> JobStatus:
        if self.outcome:
            return self.outcome
        counts = self.counts
        if present := self.present(counts):
            return "running" if present > counts["starting"] else "scheduled"
        if self.is_spent:
            return "running"
        if self.fatal_stops and not self.waiting:
            return "running" if self.has_started else "scheduled"
        return "admitted" if self.admitted else "pending"

    def derive_waits(self) -> bool:
        """A job waits while any of its tasks does, even if others run."""
        if self.waiting or self.status in ("pending", "admitted"):
            return True
        counts = self.counts
        stalled = counts["lost"] and self.spec.on_lost != "retry"
        if self.spec.on_failure == "continue":
            stalled = stalled or bool(counts["failed"] or self.blocked)
        return bool(stalled and not (self.outcome or self.is_spent))

    def derive_commitment(self) -> Totals | None:
        if self.status != "admitted" or self.held:
            return None
        if self.total == 1:
            units = self.spec.tasks[0].resources.units
            return total([units]) if 0 in units.values() else units
        # An admitted job has no tasks yet, so the result is always the same and can be cached.
        if self.cached_minimum is None:
            self.cached_minimum = self.demand(self.next_tasks())
        return self.cached_minimum

    def shortfall(self) -> tuple[dict[str, int], int]:
        """What it lacks of its minimum: tasks of named groups, and how many more of any."""
        lacking = self.minimum - self.present(self.counts)
        named = {}
        if self.is_gang or self.spec.tasks[0].min_available or len(self.groups) > 1:
            whole = self.minimum == self.total
            for name, group in self.groups.items():
                least = group.task.count if whole else group.task.min_available
                if (short := least - self.present(group.counts)) > 0:
                    named[name] = short
        return named, max(lacking - sum(named.values()), 0)

    @property
    def below_minimum(self) -> bool:
        named, others = self.shortfall()
        return bool(named or others)

    def next_tasks(self) -> dict[str, int]:
        """The least that could be placed next, by group, where earlier groups are preferred."""
        if self.total == 1:
            return {} if self.present(self.counts) else dict.fromkeys(self.groups, 1)
        tasks, others = self.shortfall()
        others = others if tasks or others else 1
        for name, group in self.groups.items():
            spare = group.task.count - self.present(group.counts) - tasks.get(name, 0)
            if (more := min(others, spare)) > 0:
                tasks[name] = tasks.get(name, 0) + more
                others -= more
        return tasks

    def demand(self, tasks: dict[str, int]) -> Totals:
        totals: Totals = {}
        for name, count in tasks.items():
            add(totals, self.groups[name].task.resources.units, count)
        return totals


def groups_for(spec: JobSubmitted) -> dict[str, Group]:
    groups = {}
    for name, task in zip(spec.task_names(), spec.tasks, strict=True):
        none = task.all_indices.none
        groups[name] = Group(name, task, NO_TASKS.copy(), none, none)
    return groups


def size_of(spec: JobSubmitted) -> tuple[int, int]:
    """How many tasks it has, and the fewest that it starts with."""
    count = least = 0
    for task in spec.tasks:
        count += task.count
        least += task.min_available
    return count, count if spec.min_available == "all" else max(spec.min_available, least)
