"""All that each type of event needs. To add a type, give it a row here."""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from allotd.events import commands, decisions, facts, windows
from allotd.events.config import Config
from allotd.events.record import Record
from allotd.events.steps import StepReported
from allotd.events.users import UserDisabled, UserEnabled, UserSignedIn
from allotd.projections import descriptions as say
from allotd.projections.audit import cluster as cluster_audit
from allotd.projections.audit import (
    constraints,
    evictions,
    fleet,
    idleness,
    neighbours,
    people,
    placements,
)
from allotd.projections.audit import jobs as job_audit
from allotd.projections.audit import tasks as task_audit
from allotd.projections.audit.pending import PendingState
from allotd.projections.checks import permissions as may
from allotd.projections.checks.commands import CommandChecker as Checker
from allotd.projections.folds import (
    allocations,
    clock,
    cluster,
    jobs,
    nodes,
    requeues,
    tasks,
    updates,
    users,
)

Check = Callable[[Checker, Record[Any]], None]
Audit = Callable[[PendingState, Record[Any]], Iterable[str]]


class EventType(NamedTuple):
    fold: allocations.Fold
    describe: say.Describe
    permission: may.Permission = may.DAEMON_ONLY
    check: Check | None = None
    """Refuses one that a caller posts, if the state does not allow it."""
    audits: tuple[Audit, ...] = ()
    """Say what is wrong with one that the daemon decided."""


def _decision(fold: allocations.Fold, describe: say.Describe, *audits: Audit) -> EventType:
    return EventType(fold, describe, audits=audits)


EVENT_TYPES: dict[type, EventType] = {
    facts.NodeRegistered: EventType(
        nodes.registered,
        say.node_registered,
        may.NODES_AGENT.or_bridge,
        Checker.node_joined_or_left,
    ),
    facts.NodeUpdated: EventType(
        nodes.updated, say.node_updated, may.NODES_AGENT, Checker.always_valid
    ),
    facts.NodeRemoved: EventType(
        nodes.removed, say.fixed("removed"), may.NODES_AGENT.or_bridge, Checker.node_joined_or_left
    ),
    facts.AllocationReported: EventType(
        allocations.reported,
        say.allocation_reported,
        may.ALLOCATIONS_AGENT.or_bridge,
        Checker.allocation_reported,
    ),
    facts.AllocationStatus: EventType(
        allocations.status, say.status, may.ALLOCATIONS_AGENT.or_bridge, Checker.always_valid
    ),
    facts.AllocationEnded: EventType(
        allocations.ended,
        say.allocation_ended,
        may.ALLOCATIONS_AGENT.or_bridge,
        Checker.allocation_ended,
    ),
    facts.AllocationCheckpointed: EventType(
        allocations.checkpointed,
        say.fixed("saved its work"),
        may.ALLOCATIONS_AGENT.or_owner,
        Checker.always_valid,
    ),
    facts.EvictionRefused: EventType(
        allocations.eviction_refused,
        say.eviction_refused,
        may.ADMIN.or_bridge,
        Checker.always_valid,
    ),
    facts.JobTokenIssued: EventType(
        tasks.token_issued,
        say.fixed("given a job token"),
        may.ALLOCATIONS_AGENT,
        Checker.always_valid,
    ),
    commands.JobSubmitted: EventType(
        jobs.submitted,
        say.job_submitted,
        may.SUBMITTER.or_bridge,
        Checker.job_submitted,
        (people.may_submit,),
    ),
    commands.JobUpdated: EventType(
        jobs.while_open(updates.updated), say.job_updated, may.JOBS_OWNER, Checker.job_updated
    ),
    commands.JobCancelled: EventType(
        jobs.while_open(jobs.cancelled),
        say.job_cancelled,
        may.JOBS_OWNER,
        Checker.job_cancelled,
    ),
    commands.JobWithdrawn: EventType(
        jobs.while_open(jobs.withdrawn),
        say.job_withdrawn,
        may.ADMIN.or_bridge,
        Checker.job_withdrawn,
    ),
    commands.JobSignalled: EventType(
        jobs.while_open(tasks.signalled), say.job_signalled, may.JOBS_OWNER, Checker.job_signalled
    ),
    commands.RequeueRequested: EventType(
        requeues.requested,
        say.requeue_requested,
        may.JOBS_OWNER,
        Checker.requeue_requested,
    ),
    commands.AllocationEntered: EventType(
        tasks.entered, say.allocation_entered, may.TASKS_OWNER, Checker.allocation_exists
    ),
    StepReported: EventType(
        tasks.step_reported, say.step_reported, may.TASKS_OWNER, Checker.allocation_exists
    ),
    commands.StopRequested: EventType(
        allocations.stop_requested, say.stop_requested, may.TASKS_OWNER, Checker.allocation_exists
    ),
    commands.NodeCordoned: EventType(
        nodes.cordoned,
        say.node_cordoned,
        may.ADMIN.or_bridge,
        Checker.node_exists,
        (cluster_audit.node_is_faulty,),
    ),
    commands.NodeDrained: EventType(
        nodes.drained, say.node_drained, may.ADMIN, Checker.node_exists
    ),
    commands.NodeUncordoned: EventType(
        nodes.uncordoned, say.node_uncordoned, may.ADMIN.or_bridge, Checker.node_exists
    ),
    Config: EventType(
        cluster.config_changed,
        say.fixed("config replaced by {}"),
        may.ADMIN.or_bridge,
        Checker.config_changed,
    ),
    windows.WindowOpened: EventType(
        cluster.window_opened, say.window_opened, may.ADMIN, Checker.window_opened
    ),
    windows.WindowClosed: EventType(
        cluster.window_closed,
        say.fixed("closed by {}"),
        may.ADMIN,
        Checker.window_closed,
        (fleet.window_has_ended,),
    ),
    decisions.TokenIssued: EventType(
        cluster.token_issued,
        say.token_issued,
        may.ADMIN,
        Checker.token_issued,
        (cluster_audit.token_may_change,),
    ),
    decisions.TokenRevoked: EventType(
        cluster.token_revoked,
        say.fixed("token revoked by {}"),
        may.ADMIN,
        Checker.token_revoked,
        (cluster_audit.token_may_change,),
    ),
    UserSignedIn: EventType(
        users.signed_in,
        say.user_signed_in,
        may.LOGIN,
        Checker.user_signed_in,
        (people.was_vouched_for,),
    ),
    UserDisabled: EventType(users.disabled, say.user_disabled, may.ADMIN, Checker.user_disabled),
    UserEnabled: EventType(
        users.enabled, say.fixed("enabled by {}"), may.ADMIN, Checker.user_enabled
    ),
    decisions.JobAdmitted: _decision(
        jobs.while_open(jobs.admitted),
        say.fixed("admitted"),
        job_audit.is_pending,
        job_audit.may_be_admitted,
    ),
    decisions.JobPlaced: _decision(
        jobs.while_open(jobs.placed),
        say.job_placed,
        placements.tasks_wait,
        placements.room,
        placements.quotas,
        people.within_budget,
        placements.retry_is_due,
        placements.indexes,
        constraints.of_placements,
        neighbours.of_placements,
        fleet.outside_windows,
        fleet.devices_are_grouped,
        fleet.gang_is_close,
        placements.loan_ends_in_time,
    ),
    decisions.JobReserved: _decision(
        jobs.while_open(jobs.reserved), say.job_reserved, job_audit.may_reserve, placements.slots
    ),
    decisions.JobClaimed: _decision(
        jobs.while_open(jobs.nominated),
        say.job_nominated,
        job_audit.may_be_nominated,
        placements.slots,
    ),
    decisions.JobReleased: _decision(
        jobs.while_open(jobs.released), say.job_released, job_audit.has_reserved_room
    ),
    decisions.JobRetrying: _decision(
        jobs.while_open(jobs.retrying), say.job_retrying, job_audit.has_a_retry
    ),
    decisions.JobRequeued: _decision(
        jobs.while_open(jobs.requeued), say.job_requeued, job_audit.gang_is_broken
    ),
    decisions.JobHeld: _decision(jobs.while_open(jobs.held), say.job_held, job_audit.is_disrupted),
    decisions.JobFinished: _decision(
        jobs.while_open(jobs.finished),
        say.status,
        job_audit.success_is_whole,
        job_audit.failure_has_a_cause,
        job_audit.pods_have_ended,
    ),
    decisions.JobArchived: _decision(
        jobs.archived, say.fixed("archived"), job_audit.has_finished, job_audit.summary_is_true
    ),
    decisions.AllocationPreempted: _decision(
        allocations.preempted, say.allocation_preempted, evictions.is_entitled
    ),
    decisions.AllocationMoved: _decision(jobs.moved, say.allocation_moved, fleet.move_is_allowed),
    decisions.AllocationRestored: _decision(
        allocations.restored,
        say.fixed("restored, as its eviction was refused"),
        evictions.was_refused,
    ),
    decisions.AllocationDismissed: _decision(
        allocations.dismissed, say.allocation_dismissed, evictions.dismissal_has_a_cause
    ),
    decisions.AllocationWarned: _decision(
        tasks.warned, say.fixed("warned that its time limit is near"), task_audit.warning_is_due
    ),
    decisions.AllocationMarkedIdle: _decision(
        allocations.marked_idle, say.fixed("marked, as its GPUs are idle"), idleness.mark_is_due
    ),
    decisions.AllocationRetried: _decision(
        tasks.retried, say.fixed("its task may run again"), task_audit.has_a_retry
    ),
    decisions.AllocationGivenUp: _decision(
        tasks.given_up, say.allocation_given_up, task_audit.has_no_retry
    ),
    decisions.AllocationArchived: _decision(
        allocations.archived, say.fixed("archived"), cluster_audit.allocation_is_over
    ),
    decisions.NodeLost: _decision(
        nodes.lost,
        say.fixed("lost: its heartbeats stopped"),
        cluster_audit.node_promised_heartbeats,
    ),
    decisions.NodeReturned: _decision(
        nodes.returned, say.fixed("heard from again"), cluster_audit.node_is_lost
    ),
    decisions.NodeArchived: _decision(
        nodes.archived, say.fixed("archived"), cluster_audit.node_is_gone
    ),
    decisions.RulesAdopted: _decision(
        cluster.rules_adopted, say.rules_adopted, cluster_audit.edition_rises
    ),
    decisions.LogRestored: _decision(
        cluster.log_restored,
        say.fixed("restored: what was logged after the record before this one may be lost"),
        cluster_audit.numbers_rise,
    ),
    decisions.ClockStepped: _decision(
        clock.stepped, say.clock_stepped, cluster_audit.step_is_in_the_log
    ),
}
