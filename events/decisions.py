"""Decisions. Whatever is policy is logged as one, so that replay only has to apply them."""

from datetime import datetime
from typing import Annotated, Literal

from msgspec import Meta

from allotd.events.data import Decision, Strict
from allotd.events.quantities import Resources
from allotd.events.times import Time

JobOutcome = Literal["succeeded", "failed", "cancelled"]
SharingRule = Literal["priority", "guarantee", "fair_share"]
EvictionRule = Literal["priority", "guarantee", "fair_share", "idle"]
Disruption = Literal["lost", "node_fault"]
StopCause = Literal["failed", "time_limit", "lost", "evicted", "dependency"]
Role = Literal["admin", "viewer", "submitter", "auditor", "agent", "bridge", "login"]

EDITION = 3
"""The edition of the folds and checks that this version writes by. A log starts under edition 1."""


class Slot(Strict, frozen=True):
    """Room on a node for one task of the group `task`."""

    task: str
    node: str
    devices: tuple[int, ...] = ()


class Placement(Strict, frozen=True):
    """A new allocation for task `index` of its group. It `replaces` one that was lost."""

    id: str
    task: str
    index: int
    node: str
    resources: Resources
    devices: tuple[int, ...] = ()
    replaces: str | None = None


class JobAdmitted(Decision, frozen=True):
    """The job may be placed."""

    TYPE = "job.admitted"
    ABOUT = "job"


class JobPlaced(Decision, frozen=True):
    """Tasks got their nodes, a whole gang at once. `lenders` had reserved their room."""

    TYPE = "job.placed"
    ABOUT = "job"

    allocations: tuple[Placement, ...]
    lenders: tuple[str, ...] = ()


class JobReserved(Decision, frozen=True):
    """Room is reserved for a job that has waited long. This replaces its earlier reservation."""

    TYPE = "job.reserved"
    ABOUT = "job"

    slots: tuple[Slot, ...]
    starts: Time | None = None


class JobClaimed(Decision, frozen=True):
    """A nomination: room that evictions are freeing is added to what is set aside for the job."""

    TYPE = "job.claimed"
    ABOUT = "job"

    slots: tuple[Slot, ...]


class JobReleased(Decision, frozen=True):
    """The job's nomination or reservation ends."""

    TYPE = "job.released"
    ABOUT = "job"

    message: str


class JobRetrying(Decision, frozen=True):
    """After this many failures, the job's next task starts no sooner than `not_before`."""

    TYPE = "job.retrying"
    ABOUT = "job"

    failures: int
    not_before: Time


class JobRequeued(Decision, frozen=True):
    """A gang fell below its minimum or `timed_out`. It is stopped, and waits again whole."""

    TYPE = "job.requeued"
    ABOUT = "job"

    message: str
    timed_out: bool = False


class JobHeld(Decision, frozen=True):
    """A task was disrupted too often, and the job may be the cause. It waits to be released."""

    TYPE = "job.held"
    ABOUT = "job"

    cause: Disruption


class JobFinished(Decision, frozen=True):
    """The job is over, and whatever it still runs is stopped."""

    TYPE = "job.finished"
    ABOUT = "job"

    status: JobOutcome
    message: str | None = None
    cause: StopCause | None = None


class JobArchived(Decision, frozen=True):
    """A finished job left memory, as it stood."""

    TYPE = "job.archived"
    ABOUT = "job"

    status: JobOutcome
    finished: Time
    started: Time | None = None
    message: str | None = None
    priority: int = 0
    time_limit: float | None = None
    failures: int = 0
    user: str | None = None
    allocations: tuple[str, ...] = ()
    cause: StopCause | None = None
    cancelled: str | None = None
    succeeded: int | None = None
    failed: int = 0
    cancelled_by: str | None = None


class AllocationPreempted(Decision, frozen=True):
    """It is stopped for the job `by`, for `priority`, a `guarantee` or a `fair_share`, or as
    `idle`.
    """

    TYPE = "allocation.preempted"
    ABOUT = "allocation"

    by: str
    rule: EvictionRule


class AllocationMoved(Decision, frozen=True):
    """It is stopped to make room for the job `by`, and the slot `to` is set aside for its task."""

    TYPE = "allocation.moved"
    ABOUT = "allocation"

    by: str
    to: Slot


class AllocationRestored(Decision, frozen=True):
    """Its eviction was refused, so it goes on. Its job is not evicted before `spared_until`."""

    TYPE = "allocation.restored"
    ABOUT = "allocation"

    spared_until: Time | None = None


class AllocationDismissed(Decision, frozen=True):
    """It is stopped as `surplus`, for a `drain` or at its `time_limit`, unless it ended first."""

    TYPE = "allocation.dismissed"
    ABOUT = "allocation"

    reason: Literal["surplus", "drain", "time_limit"]


class AllocationWarned(Decision, frozen=True):
    """A task gets its job's `warning`, since its time limit is near."""

    TYPE = "allocation.warned"
    ABOUT = "allocation"


class AllocationMarkedIdle(Decision, frozen=True):
    """A task's GPUs have been idle for its queue's `idle_timeout`."""

    TYPE = "allocation.marked_idle"
    ABOUT = "allocation"


class AllocationRetried(Decision, frozen=True):
    """A failed task of an array has waited out its backoff, and may run again."""

    TYPE = "allocation.retried"
    ABOUT = "allocation"


class AllocationGivenUp(Decision, frozen=True):
    """A task of an array has failed for good, and is stopped if it runs. The others go on."""

    TYPE = "allocation.given_up"
    ABOUT = "allocation"

    cause: Literal["failed", "time_limit", "lost"]


class AllocationArchived(Decision, frozen=True):
    """An allocation that is over left memory, as it stood."""

    TYPE = "allocation.archived"
    ABOUT = "allocation"

    status: Literal["lost", "succeeded", "failed", "stopped"]
    resources: Resources
    node: str | None = None
    job: str | None = None
    task: str | None = None
    index: int | None = None
    devices: tuple[int, ...] = ()
    started: Time | None = None
    ended: Time | None = None
    exit_code: int | None = None
    message: str | None = None
    cause: str | None = None
    restarts: int = 0
    cpu_seconds: float | None = None
    peak_memory: float | None = None
    gpu_seconds: float | None = None
    peak_gpu_memory: float | None = None
    number: int | None = None
    steps: int = 0
    step_status: int = 0

    @property
    def final(self) -> bool:
        """A lost foreign allocation may be reported again. Nothing else comes back."""
        return self.status != "lost" or self.job is not None


class NodeLost(Decision, frozen=True):
    """A node that promised heartbeats went silent."""

    TYPE = "node.lost"
    ABOUT = "node"


class NodeReturned(Decision, frozen=True):
    """A lost node was heard from again."""

    TYPE = "node.returned"
    ABOUT = "node"


class NodeArchived(Decision, frozen=True):
    """A removed node left memory. `removed`, `source` and `id` are those of its removal."""

    TYPE = "node.archived"
    ABOUT = "node"

    removed: Time
    source: str
    id: str
    capacity: Resources
    labels: dict[str, str] | None = None


class TokenIssued(Decision, frozen=True):
    """A token named by the subject exists. Only its SHA-256 is kept."""

    TYPE = "token.issued"
    ABOUT = "token"

    role: Role
    sha256: str
    node: str | None = None
    user: str | None = None
    cluster: str | None = None
    expires: datetime | None = None


class TokenRevoked(Decision, frozen=True):
    """The token no longer works."""

    TYPE = "token.revoked"
    ABOUT = "token"


class RulesAdopted(Decision, frozen=True):
    """The records after this one are folded and verified by this edition of the rules."""

    TYPE = "rules.adopted"
    ABOUT = "cluster"

    edition: Annotated[int, Meta(ge=2, le=EDITION)]


class ClockStepped(Decision, frozen=True):
    """The daemon's clock moved by `seconds` in no time. No timer counts them."""

    TYPE = "clock.stepped"
    ABOUT = "cluster"

    seconds: float


class LogRestored(Decision, frozen=True):
    """Records after the last may have been lost. This one has `number`, and later ones count on."""

    TYPE = "log.restored"
    ABOUT = "cluster"

    number: int
