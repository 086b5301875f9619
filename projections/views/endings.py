"""How an attempt stands for its owner, and why. Every view of an attempt shows these."""

from signal import Signals

from allotd.projections.state.allocations import Allocation
from allotd.projections.state.lifecycles import AllocationState
from allotd.projections.views import AllocationView, JobView

Attempt = Allocation | AllocationView

_CAUSES = {
    "time_limit": "it reached its time limit",
    "evicted": "it was evicted",
    "drain": "its node was drained",
    "moved": "it was moved to make room",
    "surplus": "another attempt took its place",
    "lost": "its node was lost",
    "cancelled": "it was cancelled",
    "requeued": "it was requeued",
}
# The agent reports these as a shell would.
_EXIT_CODES = {126: "its command could not be run", 127: "its command was not found"}
_SIGNALLED = 128
_SIGNAL_NAMES = {each.value: each.name for each in Signals}


def outcome_of(attempt: Attempt, job: JobView | None) -> AllocationState:
    """Its status, except that one which ran out of time has failed, unless it is to go on."""
    if attempt.status in ("stopped", "succeeded") and attempt.cause == "time_limit":
        goes_on = job and job.on_timeout == "requeue" and attempt.restarts < job.max_restarts
        return "stopped" if goes_on else "failed"
    return attempt.status


def explanation_of(view: AllocationView) -> str | None:
    if view.cause in _CAUSES:
        return _CAUSES[view.cause]
    if view.message or view.status != "failed":
        return view.message
    if view.cause:
        return view.cause.replace("_", " ")
    code = view.exit_code or 0
    if name := _SIGNAL_NAMES.get(code - _SIGNALLED):
        return f"it was killed by {name}"
    return _EXIT_CODES.get(code)
