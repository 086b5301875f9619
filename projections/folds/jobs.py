"""Folds of events about jobs."""

import math
from collections import Counter
from collections.abc import Callable
from typing import Any

from allotd.events import decisions
from allotd.events.commands import (
    JobCancelled,
    JobSubmitted,
    JobWithdrawn,
)
from allotd.events.data import Data
from allotd.events.decisions import JobOutcome, Placement, Slot
from allotd.events.facts import ONLY_USER_LABEL
from allotd.events.limits import USUAL_GRACE_SECONDS
from allotd.events.record import Applied, Record
from allotd.projections.editions import Since
from allotd.projections.folds import tasks
from allotd.projections.folds.allocations import Fold, dismiss, find_or_add
from allotd.projections.folds.priorities import first_priorities
from allotd.projections.state import dependencies
from allotd.projections.state.census import cluster_realm
from allotd.projections.state.cluster import State
from allotd.projections.state.disruptions import Disruptions
from allotd.projections.state.footprints import excess_bytes
from allotd.projections.state.identities import Identity, user_in
from allotd.projections.state.jobs import NO_TASKS, Job, ReservedRoom, groups_for, size_of
from allotd.projections.state.posters import groups_of, is_admins, user_of
from allotd.projections.state.queues import default_time_limit
from allotd.projections.state.totals import add, total


def submitted(state: State, record: Record[JobSubmitted]) -> Applied:
    if record.subject in state.jobs:
        return "superseded"
    job = state.jobs[record.subject] = _new_job(state, record)
    state.job_order.add(job)
    state.job_counts[job.status] += 1
    state.footprints.count_unfinished(job.owner, job.excess_bytes, 1)
    state.footprints.count_unarchived(job.owner, job.excess_bytes, 1)
    if queue := state.queues.get(job.queue):
        queue.open_jobs += 1
    if (pods := job.spec.pods) and pods.gang:
        state.gangs.setdefault((pods.cluster, pods.gang), {})[job.id] = job
    dependencies.wait_for_all(state, job)
    if attachments := job.spec.attachments():
        add(state.attachments, dict.fromkeys(attachments, 1))
    for allocation in state.attempts_of(job.id) if job.id in state.attempts else ():
        state.adopt(job, allocation)
    for group in job.groups.values():
        state.recompute_group(job, group)
    state.recompute_job(job)
    return "applied"


def supposed(state: State, record: Record[JobSubmitted]) -> Job:
    """The job as it would be just after this submission. The state does not get it."""
    job = _new_job(state, record)
    for kind, dependency in job.spec.dependencies():
        dependencies.depend(state, job, kind, dependency, record.archived)
    for group in job.groups.values():
        group.waiting = group.task.count
    job.waiting, job.waits = job.total, True
    return job


def held(state: State, job: Job, record: Record[decisions.JobHeld]) -> None:
    state.update_job(job, job.priorities, job.time_limit, held=True)
    # Releasing a job resets its count of disruptions.
    job.held_for, job.disruptions = record.data.cause, Disruptions()


def cancelled(state: State, job: Job, record: Record[JobCancelled]) -> None:
    job.cancelled_by = user_of(state, record) or record.principal
    if record.data.indices is None:
        _finish(state, job, "cancelled", f"{record.principal} asked for it", record.time)
    else:
        tasks.cancelled(state, job, record)


def withdrawn(state: State, job: Job, record: Record[JobWithdrawn]) -> None:
    _finish(state, job, "cancelled", record.data.message, record.time)


def finished(state: State, job: Job, record: Record[decisions.JobFinished]) -> None:
    job.cause = record.data.cause
    _finish(state, job, record.data.status, record.data.message, record.time)


def admitted(state: State, job: Job, record: Record[decisions.JobAdmitted]) -> None:
    job.admitted = True
    if job.reserved:
        state.set_reserved(job, None)


def placed(state: State, job: Job, record: Record[decisions.JobPlaced]) -> None:
    keeps_nomination = job.nomination and not (job.is_gang and job.below_minimum)
    job.launched_at = job.launched_at if job.launched else record.seq
    job.launched = job.admitted = True
    if job.spec.moldable:
        job.minimum, job.cached_minimum = len(record.data.allocations), None
    job.message, job.vain_nominations = None, (0, 0)
    for lender in record.data.lenders:
        job.borrowed[lender] = record.time
    for placement in record.data.allocations:
        if placement.node not in state.nodes:
            continue
        if placement.replaces in state.allocations:
            dismiss(state, state.allocations[placement.replaces], record)
        allocation = find_or_add(state, placement.id)
        allocation.placed, allocation.placement, allocation.started = record, placement, record.time
        group = job.group(placement.task)
        allocation.restarts = group.launches.get(placement.index, 0)
        group.launches[placement.index] = allocation.restarts + 1
        if job.is_array:
            is_last = (
                len(job.groups) == 1 and placement.index == group.indices[group.task.count - 1]
            )
            number = state.numbering.of(job.seq if is_last else record.seq)
            allocation.number = group.numbers.setdefault(placement.index, number)
        if group.task.count > 1:
            group.pass_used_indexes()
        allocation.exclusive = group.task.exclusive
        state.recompute_allocation(allocation)
        state.ledger.book(allocation, job)
        if placement.index not in group.taken:
            group.freed[placement.index] = None
    if job.reserved:
        slots = (
            _unused(job, job.reserved.slots, record.data.allocations) if keeps_nomination else ()
        )
        state.set_reserved(
            job, _reserved_room(job, True, slots, job.reserved.since) if slots else None
        )


def reserved(state: State, job: Job, record: Record[decisions.JobReserved]) -> None:
    starts = record.data.starts.timestamp() if record.data.starts else None
    since = job.reserved.since if job.reserved else record.time
    state.set_reserved(job, _reserved_room(job, False, record.data.slots, since, starts))


def nominated(state: State, job: Job, record: Record[decisions.JobClaimed]) -> None:
    _nominate(state, job, record.data.slots, record.time)


def moved(state: State, record: Record[decisions.AllocationMoved]) -> Applied:
    allocation = state.allocations.get(record.subject)
    job = state.jobs.get(allocation.job or "") if allocation else None
    if allocation is None or job is None or job.outcome:
        return "superseded"
    job.was_moved = True
    dismiss(state, allocation, record)
    _nominate(state, job, (record.data.to,), record.time)
    return "applied"


def _nominate(state: State, job: Job, slots: tuple[Slot, ...], time: float) -> None:
    earlier = job.nomination
    since = earlier.since if earlier else time
    if earlier and earlier.slots and earlier.demand and slots and job.status != "pending":
        demand = total([earlier.demand, _reserved_room(job, True, slots, since).demand])
        state.set_reserved(job, ReservedRoom(True, earlier.slots + slots, demand, since))
    else:
        state.set_reserved(
            job, _reserved_room(job, True, (earlier.slots if earlier else ()) + slots, since)
        )


def released(state: State, job: Job, record: Record[decisions.JobReleased]) -> None:
    if job.nomination:
        job.vain_nominations = job.vain_nominations[0] + 1, record.time
    state.set_reserved(job, None)


def retrying(state: State, job: Job, record: Record[decisions.JobRetrying]) -> None:
    job.failures_answered = record.data.failures
    job.not_before = record.data.not_before.timestamp()


def requeued(state: State, job: Job, record: Record[decisions.JobRequeued]) -> None:
    if record.data.timed_out:
        job.timeouts[None] = job.timeouts.get(None, 0) + 1
    requeue_gang(state, job, record, record.data.message)


def requeue_gang(state: State, job: Job, record: Record[Data], message: str) -> None:
    job.launched, job.requeued_at, job.message = False, record.seq, message
    if job.spec.moldable:
        job.minimum, job.cached_minimum = size_of(job.spec)[1], None
        state.update_job(job, job.priorities, job.time_limit, job.held)
        for group in job.groups.values():
            state.recompute_group(job, group)
    state.set_reserved(job, None)
    for allocation in state.attempts_of(job.id):
        if allocation.attempt_state != "failed":
            dismiss(state, allocation, record)


def archived(state: State, record: Record[decisions.JobArchived]) -> Applied:
    state.has_archive = True
    state.archived_until = max(state.archived_until, record.data.finished.timestamp())
    job = state.jobs.get(record.subject)
    if job is None or job.outcome is None:
        return "superseded"
    for allocation in state.attempts_of(job.id):
        state.drop_allocation(allocation)
    state.recompute_job(job)
    state.job_counts[job.status] -= 1
    state.footprints.count_unarchived(job.owner, job.excess_bytes, -1)
    add(state.attachments, dict.fromkeys(job.spec.attachments(), 1), -1)
    del state.jobs[job.id]
    state.job_order.tidy(state.jobs)
    return "applied"


def _new_job(state: State, record: Record[JobSubmitted]) -> Job:
    spec, token = record.data, state.tokens.get(record.principal)
    count, minimum = size_of(spec)
    queue, identity = state.queues.get(spec.queue), state.identities.of_job(record)
    priorities = first_priorities(state, record)
    not_before = spec.not_before.instant(record.recorded) if spec.not_before else 0
    by_admin = is_admins(state, record)
    if token is None and state.edition < Since.JOB_WITHOUT_TOKEN_IS_NO_ADMINS:
        by_admin = not record.job_token
    user, realm = user_in(identity), _realm(state, record, identity)
    pools, is_disabled = state.pools.choice_of(spec), state.users.is_disabled(user)
    grace: float = USUAL_GRACE_SECONDS
    if spec.grace is not None:
        grace = min(spec.grace, queue.longest_grace if queue else math.inf)
    host = state.node_of(record.job_token) if record.job_token else None
    host_user = host.labels.get(ONLY_USER_LABEL) if host else None
    job = Job(
        id=record.subject,
        submission=record,
        spec=spec,
        queue=spec.queue,
        seq=record.seq,
        account=user or record.principal,
        job_class=state.job_classes.of(spec, (user or host_user, by_admin, realm, pools)),
        user=user,
        by_admin=by_admin,
        host_node=host.id if host else None,
        host_user=host_user,
        identity=identity,
        realm=realm,
        groups=groups_for(spec),
        total=count,
        minimum=minimum,
        priorities=priorities,
        priority=priorities.shared,
        time_limit=time_limit_of(state, spec),
        grace=grace,
        pools=pools,
        member_of=groups_of(state, record) if record.session else (),
        held=spec.held or is_disabled,
        held_with_user=is_disabled and not spec.held,
        counts=NO_TASKS.copy(),
        queued_at=max(record.recorded, not_before),
        not_before=not_before,
        excess_bytes=excess_bytes(spec),
    )
    if record.job_token:
        # Whoever controls a node can use its job tokens, so special rights hold only there.
        parent = state.job_of(record.job_token)
        if host and parent and parent.host_node in (None, host.id):
            job.admin_token = parent.admin_token
    elif token and by_admin and job.user is None:
        job.admin_token = token.seq
    return job


def time_limit_of(state: State, spec: JobSubmitted) -> float:
    queue = state.queues.get(spec.queue)
    limit = spec.time_limit or (default_time_limit(queue) if queue else math.inf)
    if spec.pool and spec.time_limit:
        limit = min(limit, state.pools.longest_time_limit(spec))
    elif spec.pool:
        limit = min(
            state.pools.time_limit(spec, limit), queue.longest_time_limit if queue else math.inf
        )
    return float(limit)


def classify(state: State, job: Job) -> None:
    job.pools = state.pools.choice_of(job.spec)
    owner = job.user or job.host_user, job.by_admin, job.realm, job.pools
    job.job_class = state.job_classes.of(job.spec, owner)


def follow_pools(state: State) -> None:
    """Give each unfinished job the class that a change of the config's pools puts it in."""
    for job in state.jobs.values():
        if not job.outcome and state.pools.choice_of(job.spec) != job.pools:
            classify(state, job)
            state.recompute_job(job)


def _realm(state: State, record: Record[JobSubmitted], identity: Identity) -> str:
    if pods := record.data.pods:
        return cluster_realm(pods.cluster)
    return identity if state.edition >= Since.RULES_SEE_A_USERS_TASKS else record.principal


def _finish(state: State, job: Job, outcome: JobOutcome, message: str | None, time: float) -> None:
    job.outcome, job.message, job.finished = outcome, message, time
    state.footprints.count_unfinished(job.owner, job.excess_bytes, -1)
    if state.edition >= Since.STOP_OF_FINISHED_JOB_IS_NO_FAILURE:
        for allocation in state.attempts_of(job.id):
            if not (allocation.end or allocation.stop_requested):
                allocation.job_finished_at = time
    if queue := state.queues.get(job.queue):
        queue.open_jobs -= 1
    if job.reserved:
        state.set_reserved(job, None)
    for group in job.groups.values():
        state.recompute_group(job, group)
    if (pods := job.spec.pods) and pods.gang:
        del state.gangs[pods.cluster, pods.gang][job.id]
        if not state.gangs[pods.cluster, pods.gang]:
            del state.gangs[pods.cluster, pods.gang]
    state.stop_attempts(job)
    dependencies.job_ended(state, job)


def _reserved_room(
    job: Job, is_nomination: bool, slots: tuple[Slot, ...], *times: Any
) -> ReservedRoom:
    counts = Counter(job.group(slot.task).name for slot in slots) if slots else job.next_tasks()
    return ReservedRoom(
        is_nomination, slots, {} if job.status == "pending" else job.demand(counts), *times
    )


def _unused(
    job: Job, slots: tuple[Slot, ...], placements: tuple[Placement, ...]
) -> tuple[Slot, ...]:
    """What is left of a nomination once placements use up their slots, or others on their nodes."""
    near: dict[tuple[str, str], dict[int, Slot]] = {(p.task, p.node): {} for p in placements}
    for position, slot in enumerate(slots):
        if (slot.task, slot.node) in near:
            near[slot.task, slot.node][position] = slot
    used = set()
    for placement in placements:
        if here := near[placement.task, placement.node]:
            exact = (at for at, slot in here.items() if slot.devices == placement.devices)
            used.add(position := next(exact, next(iter(here))))
            del here[position]
    kept, counts = [], Counter[str]()
    for position, slot in enumerate(slots):
        group = job.groups.get(slot.task)
        if position not in used and group and counts[slot.task] < group.waiting + job.moving(group):
            counts[slot.task] += 1
            kept.append(slot)
    return tuple(kept)


def while_open(change: Callable[[State, Job, Record[Any]], None]) -> Fold:
    """Makes a fold that leaves a finished job as it is."""

    def fold(state: State, record: Record[Any]) -> Applied:
        job = state.jobs.get(record.subject)
        if job is None or job.outcome:
            return "superseded"
        change(state, job, record)
        state.recompute_job(job)
        return "applied"

    return fold
