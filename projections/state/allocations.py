"""One allocation: the newest record for each of its fields, and what follows from them."""

import math
from typing import Literal

from msgspec import Struct

from allotd.events.commands import JobCancelled, Signal
from allotd.events.data import Data
from allotd.events.decisions import (
    AllocationDismissed,
    AllocationGivenUp,
    AllocationMoved,
    AllocationPreempted,
    JobPlaced,
    JobRequeued,
    Placement,
)
from allotd.events.facts import (
    AllocationCheckpointed,
    AllocationEnded,
    AllocationReported,
    AllocationStatus,
    EvictionRefused,
)
from allotd.events.quantities import NOTHING, Resources, WholeNode
from allotd.events.record import Record
from allotd.events.signals import SignalOrder
from allotd.projections.state.census import Profile
from allotd.projections.state.lifecycles import ACTIVE, AllocationState
from allotd.projections.state.stays import Stay
from allotd.projections.state.totals import Totals

AttemptState = Literal[
    "starting", "running", "leaving", "lost", "succeeded", "failed", "void", "retried", "given_up"
]
"""How an allocation counts for its job. `leaving` was told to stop, and its task waits for it to
end. `void` no longer counts at all. In an array, a `failed` one becomes `retried` or `given_up`.
"""
Verdict = Literal["retried", "given_up", "withdrawn"]
Span = tuple[float, float, Totals]
"""From when until when an allocation held these resources."""


class Allocation(Struct, gc=False):
    id: str

    placed: Record[JobPlaced] | None = None
    placement: Placement | None = None
    report: Record[AllocationReported] | None = None
    named_job: Record[AllocationReported] | None = None
    named_task: Record[AllocationReported] | None = None
    progress: Record[AllocationStatus] | None = None
    measured: Record[AllocationStatus] | None = None
    noted: Record[AllocationStatus | AllocationEnded] | None = None
    saved: Record[AllocationCheckpointed] | None = None
    idle_since: float = math.inf
    """From when every measurement has found its GPUs idle."""
    marked_idle: float = math.inf
    end: Record[AllocationEnded] | None = None
    exited: Record[AllocationEnded] | None = None
    dismissal: Record[Data] | None = None
    """The first decision that stopped it, or replaced it."""
    stop_is_fatal: bool = False
    """Its task may not run again after that stop, which holds only once it has ended or is lost."""
    lifted: Record[Data] | None = None
    """A dismissal that no longer counts, since the task had ended by itself."""
    refusal: EvictionRefused | None = None
    """Its eviction was refused, and it has yet to be restored."""
    stop_requested: Signal | None = None
    started: float = math.inf
    clock_steps: float = 0
    """How far the daemon's clock has stepped since it started."""
    lost_on: str | None = None
    lost_at: float = -math.inf
    """When that node fell silent. Only a report dated later makes it active there again."""
    job_archived: bool = False
    node_fault: bool = False
    """It could not start through its node's fault."""
    job_finished_at: float = math.inf
    """When its job finished, if that is what told it to stop."""
    verdict: Verdict | None = None
    """What was decided about this attempt of a task, apart from the job's other tasks."""
    restarts: int = 0
    """How often its task had been placed before."""
    number: int | None = None
    """Its task's, in an array: the `seq` of its first placement. The last task has the job's."""
    signals: tuple[SignalOrder, ...] = ()
    warned_for: float | None = None
    """The time limit that it was last warned of."""
    job_token: str | None = None
    """The SHA-256 of its job token."""
    exclusive: bool = False
    steps: int = 0
    step_status: int = 0
    ended_at: float = math.inf
    """The time of the earliest of its ends."""
    stays: tuple[Stay, ...] = ()
    """Its reports as the ledger needs them, from `settled_until` on."""
    settled_until: float = -math.inf
    booked: tuple[Span, ...] = ()

    # `State` derives these from the fields above, and its totals count exactly these values.
    node: str | None = None
    resources: Resources = NOTHING
    job: str | None = None
    task: str | None = None
    profile: Profile | None = None
    status: AllocationState = "placed"
    attempt_state: AttemptState = "void"
    parked: bool = False
    """It is known only from parked reports about a removed node, so it does not count as lost."""

    @property
    def active(self) -> bool:
        return self.status in ACTIVE

    @property
    def live(self) -> bool:
        """Whether it is its task's current attempt, and on its node."""
        return self.attempt_state in ("starting", "running")

    @property
    def timed_from(self) -> float:
        """Its start, as a time limit counts it."""
        return self.started + self.clock_steps

    @property
    def index(self) -> int | None:
        return self.placement.index if self.placement else None

    @property
    def signal(self) -> Signal | None:
        """How its agent must stop it, if it must. One that has saved since needs no grace."""
        if self.status != "stopping":
            return None
        has_saved = self.saved and self.dismissal and self.saved.time >= self.dismissal.time
        return "kill" if has_saved else self.stop_requested or "stop"

    @property
    def unsaved_since(self) -> float:
        return max(self.started, self.saved.time) if self.saved else self.started

    @property
    def pinned_devices(self) -> tuple[int, ...]:
        """The devices that a report or its placement names. Without any, the node derives them."""
        if self.report and self.report.data.devices:
            return self.report.data.devices
        placement = self.placement
        if placement and (placement.node, placement.resources.gpu) == (
            self.node,
            self.resources.gpu,
        ):
            return placement.devices
        return ()

    def lost_in_silence_of(self, node: str | None) -> bool:
        return self.lost_on == node and (self.report.time if self.report else 0) <= self.lost_at

    @property
    def footprint(self) -> Resources:
        return WholeNode(self.resources) if self.exclusive else self.resources

    @property
    def is_evicted(self) -> bool:
        return self.cause in ("evicted", "drain", "moved")

    @property
    def cause(self) -> str | None:
        """Why it was told to stop or, failing that, the `reason` of its end."""
        match self.dismissal.data if self.dismissal else None:
            case None:
                return self.end.data.reason if self.end else None
            case AllocationPreempted():
                return "evicted"
            case AllocationMoved():
                return "moved"
            case AllocationDismissed(reason=cause) | AllocationGivenUp(cause=cause):
                return str(cause)
            case JobRequeued(timed_out=True):
                return "time_limit"
            case JobCancelled():
                return "cancelled"
            case JobPlaced():
                return "lost"
        return "requeued"

    def derive_attempt_state(self) -> AttemptState:
        if self.verdict == "withdrawn":
            return "void"
        if self.verdict == "given_up" and (self.dismissal or self.status != "succeeded"):
            return "leaving" if self.stop_is_fatal and self.active else "given_up"
        found = self._own_attempt_state()
        return "retried" if found == "failed" and self.verdict else found

    def _own_attempt_state(self) -> AttemptState:
        status = self.status
        if self.dismissal:
            cause = self.dismissal.data
            redundant = isinstance(cause, JobPlaced) or (
                isinstance(cause, AllocationDismissed) and cause.reason == "surplus"
            )
            return "leaving" if status in ACTIVE and not redundant else "void"
        if self.parked or self._is_excused():
            return "void"
        if status == "stopped":
            # One that is found gone after its node was lost uses up no retry.
            was_lost = self.lost_in_silence_of(self.node)
            return "void" if was_lost and not self.stop_requested else "failed"
        return _ATTEMPT_STATE[status]

    def _is_excused(self) -> bool:
        """Whether it ended badly through no fault of its own."""
        if self.end is None or self.status == "succeeded":
            return False
        if self.status == "stopped" and self.job_finished_at < math.inf:
            return True
        return self.node_fault or self.end.time >= self.job_finished_at


_ATTEMPT_STATE: dict[AllocationState, AttemptState] = {
    "placed": "starting",
    "starting": "starting",
    "running": "running",
    "stopping": "running",
    "lost": "lost",
    "succeeded": "succeeded",
    "failed": "failed",
}
