"""What differs for a job of pods: it ends with its last pod, and an eviction can be refused."""

from allotd.daemon.scheduling.cycle import Cycle
from allotd.events import limits
from allotd.events.decisions import AllocationRestored, JobFinished
from allotd.events.times import to_datetime
from allotd.projections.state.jobs import Job


def outcome(cycle: Cycle, job: Job) -> JobFinished | None:
    if job.active or not job.is_spent:
        return None
    pods = cycle.state.attempts_of(job.id)
    if not (pods and all(each.end for each in pods)):
        return None
    if any(each.is_evicted for each in pods):
        return JobFinished("failed", "it was evicted", "evicted")
    if failed := next((each for each in pods if each.status == "failed"), None):
        return JobFinished("failed", f"{failed.id} failed")
    if sum(each.status == "succeeded" for each in pods) >= job.minimum:
        return JobFinished("succeeded")
    last = next((each.noted for each in pods if each.status == "stopped" and each.noted), None)
    return JobFinished("cancelled", last.data.message if last else None)


def restore_refused(cycle: Cycle, job: Job) -> None:
    """The nomination that they were evicted for is released once it is seen not to fit."""
    for allocation in cycle.state.attempts_of(job.id) if job.counts["leaving"] else ():
        if allocation.refusal and allocation.active:
            until = to_datetime(cycle.now + limits.SPARED_SECONDS)
            decision = AllocationRestored(None if allocation.refusal.collateral else until)
            cycle.decide(allocation.id, decision, halt=True)
