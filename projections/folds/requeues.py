"""The fold of `job.requeue_requested`, which may open a job that has ended."""

from allotd.events.commands import RequeueRequested
from allotd.events.indices import Indices
from allotd.events.record import Applied, Record
from allotd.projections.editions import Since
from allotd.projections.folds import stops, tasks
from allotd.projections.folds.allocations import conclude, dismiss
from allotd.projections.folds.jobs import classify, requeue_gang
from allotd.projections.state import dependencies
from allotd.projections.state.cluster import State
from allotd.projections.state.disruptions import Disruptions
from allotd.projections.state.jobs import Job, size_of


def requested(state: State, record: Record[RequeueRequested]) -> Applied:
    job, request = state.jobs.get(record.subject), record.data
    outlasts_ends = state.edition >= Since.REQUEUE_OUTLASTS_AN_END
    if job is None or (job.outcome and not (outlasts_ends and _can_reopen(state, job, request))):
        return "superseded"
    chosen, was_over = request.chosen, job.outcome is not None
    if was_over and job.is_array and chosen is None and not request.failed:
        chosen = _all_of(job) if job.outcome == "succeeded" else _unsuccessful(state, job)
    if was_over:
        _reopen(state, job, record)
    elif outlasts_ends and not request.failed:
        _lift_fatal_stops(state, job, record)
    if job.is_gang:
        requeue_gang(state, job, record, f"{record.principal} requeued it")
    elif job.is_array or not was_over:
        _requeue_tasks(state, job, record, chosen)
    state.recompute_job(job)
    return "applied"


def _can_reopen(state: State, job: Job, request: RequeueRequested) -> bool:
    if job.queue not in state.queues or (request.indices and not job.is_array):
        return False
    return not request.failed or bool(job.counts["given_up"])


def _all_of(job: Job) -> Indices:
    return Indices.union(run for group in job.groups.values() for run in group.indices.ranges)


def _unsuccessful(state: State, job: Job) -> Indices:
    done = (each for each in state.attempts_of(job.id) if each.attempt_state == "succeeded")
    if len(job.groups) > 1:
        return _all_of(job)
    return _all_of(job) - Indices.of(each.index or 0 for each in done)


def _reopen(state: State, job: Job, record: Record[RequeueRequested]) -> None:
    """An array's tasks stay as they ended until they are chosen. Any other job starts over."""
    if job.is_array:
        tasks.cancel(state, job, _all_of(job), record)
    else:
        for each in state.attempts_of(job.id):
            each.stop_is_fatal = False
            conclude(state, each, None if each.active else "withdrawn", record)
        for group in job.groups.values():
            group.cancelled, group.first_fresh = group.indices.none, 0
        job.fatal_stops, job.timeouts, job.failures_answered = {}, {}, 0
    job.outcome = job.cause = job.message = job.finished = None
    job.admitted = job.launched = job.is_evicted_for_good = False
    job.disruptions, job.minimum, job.cached_minimum = Disruptions(), size_of(job.spec)[1], None
    job.queued_at = max(record.recorded, job.not_before)
    if state.users.is_disabled(job.user) and not job.held:
        job.held = job.held_with_user = True
    classify(state, job)
    state.footprints.count_unfinished(job.owner, job.excess_bytes, 1)
    state.queues[job.queue].open_jobs += 1
    _reconsider_dependencies(state, job)
    for group in job.groups.values():
        state.recompute_group(job, group)


def _reconsider_dependencies(state: State, job: Job) -> None:
    """One that failed may have been requeued too. What has left memory can't be judged again."""
    archive, named = job.submission.archived, job.spec.dependencies()
    known = (
        id in state.jobs
        or (archive and id in archive.jobs)
        or (dependencies.task_named(id) or "?")[0] in state.jobs
        for _, id in named
    )
    if job.failed_dependency and all(known):
        job.failed_dependency, job.blockers = None, {}
        for kind, id in named:
            dependencies.wait_for(state, job, kind, id, archive)


def _lift_fatal_stops(state: State, job: Job, record: Record[RequeueRequested]) -> None:
    """A task that is being stopped at its time limit may ask to run again, as scripts do."""
    chosen = record.data.chosen
    for each in [state.allocations[id] for id in job.fatal_stops]:
        if (each.active or job.is_gang) and (chosen is None or each.index in chosen):
            stops.count(state, job, each, -1)
            each.stop_is_fatal, each.dismissal = False, record
            state.recompute_allocation(each)


def _requeue_tasks(
    state: State, job: Job, record: Record[RequeueRequested], chosen: Indices | None
) -> None:
    only_failed = record.data.failed
    for allocation in state.attempts_of(job.id):
        if chosen is not None and allocation.index not in chosen:
            continue
        if only_failed and allocation.attempt_state != "given_up":
            continue
        if allocation.live or allocation.attempt_state == "lost":
            dismiss(state, allocation, record)
        elif (chosen or only_failed) and job.holds_index(allocation.attempt_state):
            job.retries_used.pop(job.key_of(allocation), None)
            conclude(state, allocation, None if allocation.active else "withdrawn", record)
    if chosen is None or only_failed:
        return
    for group in job.groups.values():
        kept = group.cancelled - group.indices.subset(chosen)
        if revived := group.cancelled - kept:
            group.cancelled = kept
            group.first_fresh = min(group.first_fresh, revived.first_position)
            if job.spec.after_each:
                ran = group.indices.subset(Indices.of(group.launches))
                dependencies.wait_for_each(state, job, revived - ran)
        state.recompute_group(job, group)
