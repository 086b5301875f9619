"""The fold of `job.updated`."""

from typing import get_args

from allotd.events.commands import Dependency, JobUpdated
from allotd.events.indices import Indices, parse_indices
from allotd.events.record import Record
from allotd.projections.folds.jobs import classify, time_limit_of
from allotd.projections.folds.priorities import in_new_queue, new_priorities
from allotd.projections.state import dependencies
from allotd.projections.state.cluster import State
from allotd.projections.state.footprints import excess_bytes
from allotd.projections.state.jobs import HOLD, Job, groups_for, size_of

DEPENDENCIES = frozenset((*get_args(Dependency), "after_each"))
SHAPE = frozenset(("tasks", "min_available", "max_per_node", "moldable"))


def updated(state: State, job: Job, record: Record[JobUpdated]) -> None:
    change = record.data
    if change.indices is not None:
        _hold_tasks(state, job, change)
        return
    if change.held is not None:
        job.held_with_user = False
    if change.held is False:
        job.held_for = None
        _hold_tasks(state, job, change)
    time_limit = job.time_limit if change.time_limit is None else float(change.time_limit)
    if change.revisions:
        _revise(state, job, record)
        if change.queue or change.pool is not None:
            time_limit = time_limit_of(state, job.spec)
    elif change.time_limit:
        job.spec = change.applied_to(job.spec)
    held = job.held if change.held is None else change.held
    state.update_job(job, new_priorities(state, job, record), time_limit, held)


def _hold_tasks(state: State, job: Job, change: JobUpdated) -> None:
    """Only a task that waits is held, or one that is stopping to run again."""
    group = job.group(None)
    held = group.blocks.get(HOLD, group.indices.none)
    chosen = group.indices.subset(parse_indices(change.indices)) if change.indices else held
    if chosen and change.held:
        leaving = (each for each in state.attempts_of(job.id) if each.attempt_state == "leaving")
        back = Indices.of(each.index or 0 for each in leaving if each.cause == "requeued")
        chosen &= group.waiting_tasks() | group.indices.subset(back)
    if chosen:
        group.block(HOLD, held | chosen if change.held else held - chosen)
        state.recompute_group(job, group)


def _revise(state: State, job: Job, record: Record[JobUpdated]) -> None:
    """The job leaves its queue's totals, takes its new spec, and is counted again."""
    change, named = record.data, record.data.revisions.keys()
    is_moved = bool(named & {*SHAPE, "queue", "pool"})
    if is_moved and job.reserved:
        state.set_reserved(job, None)
    state.charge_job(job, -1)
    _count_bytes(state, job, -1)
    job.spec = spec = change.applied_to(job.spec)
    job.excess_bytes = excess_bytes(spec)
    if spec.queue != job.queue:
        job.queue, job.priorities = spec.queue, in_new_queue(state, job, record)
        job.priority = job.priorities.shared
    if named & SHAPE:
        _reshape(job)
    if is_moved:
        job.admitted, job.committed, job.cached_minimum = False, None, None
    if change.not_before:
        job.not_before = change.not_before.timestamp()
        job.queued_at = max(job.not_before, min(job.queued_at, record.recorded))
    classify(state, job)
    _count_bytes(state, job, 1)
    state.charge_job(job, 1)
    if named & DEPENDENCIES:
        _wait_anew(state, job, record)
    for group in job.groups.values():
        state.recompute_group(job, group)


def _reshape(job: Job) -> None:
    """A group with the same tasks as before keeps what it knows of them."""
    before, job.groups = job.groups, groups_for(job.spec)
    for name, group in job.groups.items():
        if name in before and before[name].indices == group.indices:
            before[name].task, job.groups[name] = group.task, before[name]
    job.waiting = sum(group.waiting for group in job.groups.values())
    job.total, job.minimum = size_of(job.spec)


def _wait_anew(state: State, job: Job, record: Record[JobUpdated]) -> None:
    """Each kind of dependency that it names is replaced."""
    named, group = record.data.revisions, job.group(None)
    job.blockers = {key: None for key in job.blockers if key[0] not in named}
    if job.failed_dependency and job.failed_dependency[0] in named:
        job.failed_dependency = None
    for kind in get_args(Dependency):
        for id in named.get(kind, ()):
            dependencies.wait_for(state, job, kind, id, record.archived)
    if "after_each" in named:
        for id in group.blocks.keys() - {HOLD}:
            group.block(id, group.indices.none)
        dependencies.wait_for_each(state, job, group.waiting_tasks())


def _count_bytes(state: State, job: Job, sign: int) -> None:
    state.footprints.count_unfinished(job.owner, job.excess_bytes, sign)
    state.footprints.count_unarchived(job.owner, job.excess_bytes, sign)
