"""Lifecycles, as tables: each status, and the statuses that can come next."""

from typing import Literal

JobStatus = Literal[
    "pending", "admitted", "scheduled", "running", "succeeded", "failed", "cancelled"
]
AllocationState = Literal[
    "placed", "starting", "running", "stopping", "lost", "succeeded", "failed", "stopped"
]
NodeStatus = Literal["ready", "cordoned", "draining", "lost", "removed"]

FINISHED: frozenset[JobStatus] = frozenset({"succeeded", "failed", "cancelled"})
ACTIVE: frozenset[AllocationState] = frozenset({"placed", "starting", "running", "stopping"})
ENDED: frozenset[AllocationState] = frozenset({"succeeded", "failed", "stopped"})
_REOPENED: frozenset[JobStatus] = frozenset({"pending", "running"})

# A job whose task was reported before its admission goes back to `pending` if that task is lost.
# So does one that is given another queue or shape.
JOB_MOVES: dict[JobStatus, frozenset[JobStatus]] = {
    "pending": FINISHED | {"admitted", "scheduled", "running"},
    "admitted": FINISHED | {"pending", "scheduled", "running"},
    "scheduled": FINISHED | {"pending", "admitted", "running"},
    "running": FINISHED | {"pending", "admitted", "scheduled"},
    "succeeded": _REOPENED,
    "failed": _REOPENED,
    "cancelled": _REOPENED,
}

# Facts merge by their own time, so a newer one can step back, and a newer end can correct an end.
ALLOCATION_MOVES: dict[AllocationState, frozenset[AllocationState]] = {
    "placed": ENDED | {"starting", "running", "stopping", "lost"},
    "starting": ENDED | {"running", "stopping", "lost"},
    "running": ENDED | {"starting", "stopping", "lost"},
    "stopping": ENDED | {"placed", "starting", "running", "lost"},
    "lost": ENDED | ACTIVE,
    "succeeded": ENDED,
    "failed": ENDED,
    "stopped": ENDED,
}

NODE_MOVES: dict[NodeStatus, frozenset[NodeStatus]] = {
    "ready": frozenset({"cordoned", "draining", "lost", "removed"}),
    "cordoned": frozenset({"ready", "draining", "lost", "removed"}),
    "draining": frozenset({"ready", "cordoned", "lost", "removed"}),
    "lost": frozenset({"ready", "cordoned", "draining", "removed"}),
    "removed": frozenset({"ready", "cordoned", "draining", "lost"}),
}
