"""Checks each decision against the state just before it.

The checks are plain code that never calls the scheduler's filters or search, so that they can
catch bugs there. `allotd log verify` runs them on a log, and the writer before each commit.
"""

from collections.abc import Callable, Iterable
from typing import Any

from allotd.events import commands, decisions
from allotd.events.data import DAEMON, Decision
from allotd.events.record import Record
from allotd.projections.audit import cluster, evictions, jobs, placements
from allotd.projections.audit.pending import Pending
from allotd.projections.projection import State

Check = Callable[[Pending, Record[Any]], Iterable[str]]

CHECKS: dict[type, tuple[Check, ...]] = {
    decisions.JobAdmitted: (jobs.is_pending, jobs.may_be_admitted),
    decisions.JobPlaced: (
        placements.tasks_wait,
        placements.room,
        placements.retry_is_due,
        placements.indexes,
        placements.agents_can_run,
        placements.topology,
        placements.loan_ends_in_time,
    ),
    decisions.JobReserved: (jobs.may_reserve, placements.slots),
    decisions.JobClaimed: (jobs.may_claim, placements.slots),
    decisions.JobReleased: (jobs.holds_room,),
    decisions.JobRetrying: (jobs.has_a_retry,),
    decisions.JobRequeued: (jobs.gang_is_broken,),
    decisions.JobHeld: (jobs.is_disrupted,),
    decisions.JobFinished: (jobs.success_is_whole, jobs.failure_has_a_cause),
    decisions.JobArchived: (jobs.has_finished, jobs.summary_is_true),
    decisions.AllocationPreempted: (evictions.is_entitled,),
    decisions.AllocationDismissed: (evictions.dismissal_has_a_cause,),
    decisions.AllocationArchived: (cluster.allocation_is_over,),
    decisions.NodeLost: (cluster.node_promised_heartbeats,),
    decisions.NodeReturned: (cluster.node_is_lost,),
    decisions.NodeArchived: (cluster.node_is_gone,),
    commands.NodeCordoned: (cluster.node_is_faulty,),
    decisions.TokenIssued: (cluster.token_may_change,),
    decisions.TokenRevoked: (cluster.token_may_change,),
    decisions.RulesAdopted: (cluster.edition_rises,),
    decisions.ClockStepped: (cluster.step_is_in_the_log,),
}

# A log is verified by the rules that it was written under, and the first edition had only these.
_FIRST_EDITION: set[Check] = {
    jobs.is_pending,
    placements.tasks_wait,
    placements.room,
    jobs.success_is_whole,
    jobs.has_finished,
    evictions.is_entitled,
}


def violations(state: State, record: Record[Any]) -> list[str]:
    """What is wrong with the record, if it is a decision. Call it before applying the record."""
    return violations_after(Pending(state), record)


def violations_after(pending: Pending, record: Record[Any]) -> list[str]:
    """The same, for a decision that follows others in a commit."""
    data = record.data
    if not isinstance(data, Decision):
        if record.principal != DAEMON or type(data) not in CHECKS:
            return []
    elif record.source != DAEMON:
        return [f"a decision has the source {record.source!r}"]
    if data.ABOUT == "job":
        job = pending.state.jobs.get(record.subject)
        if job is None:
            return [f"job {record.subject} is unknown"]
        if (outcome := pending.outcome(job)) and not isinstance(data, decisions.JobArchived):
            return [f"job {job.id} has already {outcome}"]
    checks = CHECKS[type(data)]
    if pending.rules < 2:
        checks = tuple(check for check in checks if check in _FIRST_EDITION)
    return [violation for check in checks for violation in check(pending, record)]
