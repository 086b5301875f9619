"""Checks a decision against the state just before it, without the scheduler's own search."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

from allotd.events import decisions
from allotd.events.config import Config
from allotd.events.data import DAEMON, Decision
from allotd.events.decisions import AllocationPreempted, EvictionRule, JobPlaced, Placement
from allotd.events.quantities import WHOLE_GPU, Resources, describe
from allotd.events.record import Record
from allotd.events.times import TICK
from allotd.projections.fit.entitlement import Contest, staying, within_guarantee
from allotd.projections.fit.quotas import breach
from allotd.projections.jobs import Job
from allotd.projections.queues import Queue
from allotd.projections.state import State
from allotd.projections.tally import Tally, minus, total

_ROUNDING = 1e-9


def violations(state: State, record: Record[Any]) -> list[str]:
    """What is wrong with the record, if it is a decision. Call it before applying the record."""
    data = record.data
    if not isinstance(data, Decision):
        return []
    if record.source != DAEMON:
        return [f"a decision has the source {record.source!r}"]
    if isinstance(data, AllocationPreempted):
        return list(_eviction(state, record))
    if data.ABOUT != "job":
        return []
    job = state.jobs.get(record.subject)
    if job is None:
        return [f"job {record.subject} is unknown"]
    if isinstance(data, decisions.JobArchived):
        return [] if job.outcome else [f"job {job.id} has not finished"]
    if job.outcome:
        return [f"job {job.id} has already {job.outcome}"]
    if isinstance(data, JobPlaced):
        return [*_job_may_start(job, data), *_room(state, job, data.allocations)]
    if isinstance(data, decisions.JobAdmitted) and job.status != "pending":
        return [f"job {job.id} is {job.status}, not pending"]
    if isinstance(data, decisions.JobFinished) and data.status == "succeeded":
        short = [g.name for g in job.groups.values() if g.counts["succeeded"] < g.task.count]
        return [f"group {name} of job {job.id} has not succeeded" for name in short]
    return []


def _is_eligible(job: Job) -> bool:
    return not (job.status == "pending" or job.held or job.blockers or job.failed_dependency)


def _job_may_start(job: Job, placed: JobPlaced) -> Iterator[str]:
    if not _is_eligible(job):
        yield f"job {job.id} is not admitted, is held, or waits for another"
    counts = Counter(placement.task for placement in placed.allocations)
    for name, count in counts.items():
        if name not in job.groups or count > job.groups[name].waiting:
            yield f"job {job.id} has fewer than {count} waiting tasks in group {name}"
    named, others = job.shortfall()
    if counts.total() < sum(named.values()) + others or any(counts[n] < named[n] for n in named):
        yield f"{counts.total()} tasks leave job {job.id} below its minimum of {job.minimum}"
    for placement in placed.allocations:
        if placement.resources != job.group(placement.task).task.resources:
            yield f"{placement.id} is not the size that its task asks for"


def _room(state: State, job: Job, placements: tuple[Placement, ...]) -> Iterator[str]:
    by_node: dict[str, list[Placement]] = {}
    ids = Counter(placement.id for placement in placements)
    for placement in placements:
        by_node.setdefault(placement.node, []).append(placement)
        if placement.id in state.allocations or ids[placement.id] > 1:
            yield f"the allocation id {placement.id} is in use"
    for id, here in by_node.items():
        node = state.nodes.get(id)
        if node is None or node.status != "ready":
            yield f"node {id} is not ready"
            continue
        available, free = node.available, node.layout.free.copy()
        for name, units in total(each.resources for each in here).items():
            if units > available.get(name, 0):
                yield f"node {id} has less than {describe(name, units)} available"
        if node.tasks + len(here) > node.max_tasks:
            yield f"node {id} takes at most {node.max_tasks} tasks"
        for each in here:
            yield from _devices(each, free)
            task = job.group(each.task).task
            for label, values in (task.selector or {}).items():
                if node.labels.get(label) not in ((values,) if isinstance(values, str) else values):
                    yield f"node {id} does not match the selector of {each.id}"
            for taint in node.taints:
                if {"*", taint, taint.partition("=")[0]}.isdisjoint(task.tolerations):
                    yield f"{each.id} does not tolerate the taint {taint} of node {id}"
    demand = total(each.resources for each in placements)
    queue = state.queues.get(job.queue)
    if queue and (over := breach(queue, job, demand, holds=False)):
        most = describe(over.resource, over.most)
        yield f"queue {over.queue} would pass its {over.limit} of {most}"


def _devices(placement: Placement, free: list[int]) -> Iterator[str]:
    gpu = placement.resources.gpu
    if not len(placement.devices) == len(set(placement.devices)) == -(-gpu // WHOLE_GPU):
        yield f"{placement.id} lists the wrong number of devices for {describe('gpu', gpu)}"
    for device in placement.devices:
        if 0 <= device < len(free) and free[device] >= min(gpu, WHOLE_GPU):
            free[device] -= min(gpu, WHOLE_GPU)
        else:
            yield f"device {device} of node {placement.node} has no room for {placement.id}"


def _eviction(state: State, record: Record[AllocationPreempted]) -> Iterator[str]:
    id, eviction = record.subject, record.data
    allocation, claimant = state.allocations.get(id), state.jobs.get(eviction.by)
    victim = state.jobs.get(allocation.job or "") if allocation else None
    if allocation is None or not allocation.live:
        yield f"{id} is not running"
    elif victim is None or not victim.spec.preemptible:
        yield f"{id} is foreign or not preemptible"
    elif claimant is None or not claimant.waiting or not _is_eligible(claimant):
        yield f"job {eviction.by} is not admitted and waiting"
    else:
        yield from _config_allows(state.config, claimant, record)
        if eviction.rule == "priority":
            if victim.queue != claimant.queue or victim.priority >= claimant.priority:
                yield f"{id} is not of a lower priority in the queue of job {claimant.id}"
        elif victim.queue == claimant.queue:
            yield f"{id} is in the queue of job {claimant.id}, which can't reclaim from itself"
        elif victim.queue in state.queues and claimant.queue in state.queues:
            yield from _reclaiming(state, claimant, victim, allocation.resources, eviction.rule)


def _config_allows(
    config: Config, claimant: Job, record: Record[AllocationPreempted]
) -> Iterator[str]:
    action = "preempt" if record.data.rule == "priority" else "reclaim"
    if action not in config.actions:
        yield f"the action {action} is not configured"
    if record.recorded + TICK < claimant.submission.recorded + config.preemption_delay:
        yield f"job {claimant.id} has not waited the preemption_delay"


def _reclaiming(
    state: State, claimant: Job, victim: Job, taken: Resources, rule: EvictionRule
) -> Iterator[str]:
    ours, theirs = (list(state.queues[job.queue].lineage()) for job in (claimant, victim))
    sizes = [group.task.resources.units for group in claimant.groups.values() if group.waiting]
    contest = Contest(ours[0], theirs[0], _least_demand(claimant, sizes), state.capacity)

    def left(queue: Queue) -> Tally:
        return minus(staying(queue), taken.units) if queue in theirs else staying(queue)

    for queue in contest.exposed:
        for name, units in queue.guarantee.items():
            if taken.get(name) and left(queue).get(name, 0) < units:
                yield f"queue {queue.path} would fall below its guarantee of {name}"
    if rule == "guarantee":
        claiming = (queue for queue in ours if queue not in theirs)
        if not any(within_guarantee(queue, size) for queue in claiming for size in sizes):
            yield f"queue {claimant.queue} has no guarantee to restore"
    elif contest.branch.share(left, state.capacity) < contest.floor * (1 - _ROUNDING):
        holder = contest.branch.queue.path
        yield f"queue {holder} would be left a smaller share than {claimant.queue}"


def _least_demand(job: Job, sizes: list[Tally]) -> Tally:
    """An eviction does not say which tasks it is for, so it gets the benefit of the doubt."""
    named, others = job.shortfall()
    count = max(sum(named.values()) + others, 1) if job.is_gang else 1
    return {name: count * min(size.get(name, 0) for size in sizes) for name in sizes[0]}
