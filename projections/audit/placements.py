"""Checks of placements, nominations and reservations."""

from collections import Counter, defaultdict
from collections.abc import Iterator

from allotd.events.decisions import JobClaimed, JobPlaced, JobReserved, Placement
from allotd.events.quantities import WHOLE_GPU, describe
from allotd.events.record import Record
from allotd.events.times import TICK
from allotd.projections.audit import constraints
from allotd.projections.audit.jobs import is_eligible
from allotd.projections.audit.pending import NodeUse, PendingState, demand_of
from allotd.projections.state.nodes import Node

_UNUSED = NodeUse()
# A commit's records are stamped slightly later than the time that the scheduler decided at.
STAMPING_SECONDS = 0.1


def tasks_wait(pending: PendingState, record: Record[JobPlaced]) -> Iterator[str]:
    job, placements = pending.state.jobs[record.subject], record.data.allocations
    if not is_eligible(pending, job):
        yield f"job {job.id} is not admitted, is held, or waits for another"
    counts: dict[str, int] = {}
    for placement in placements:
        counts[placement.task] = counts.get(placement.task, 0) + 1
    for name, count in counts.items():
        if name not in job.groups or count > job.groups[name].waiting - pending.placed(job, name):
            yield f"job {job.id} has fewer than {count} waiting tasks in group {name}"
    # An earlier placement in this commit has made up the minimum.
    if (job.total > 1 or not placements) and job.id not in pending.placed_on:
        named, others = job.shortfall()
        is_short = any(counts.get(name, 0) < least for name, least in named.items())
        if is_short or len(placements) < sum(named.values()) + others:
            yield f"{len(placements)} tasks leave job {job.id} below its minimum of {job.minimum}"
    for placement in placements:
        task, given = job.group(placement.task).task, placement.resources
        enough = task.exclusive and all(given.get(n, 0) >= u for n, u in task.resources.items())
        if not (enough or given is task.resources or given == task.resources):
            yield f"{placement.id} is not the size that its task asks for"
    if most := job.spec.max_running:
        earlier = sum(pending.placed(job, name) for name in job.groups)
        if job.active + earlier + len(placements) > most:
            yield f"job {job.id} would pass its max_running of {most}"


def room(pending: PendingState, record: Record[JobPlaced]) -> Iterator[str]:
    state, placements = pending.state, record.data.allocations
    ids: set[str] = set()
    by_node: defaultdict[str, list[Placement]] = defaultdict(list)
    for each in placements:
        if each.id in ids or each.id in state.allocations or each.id in pending.allocation_ids:
            yield f"the allocation id {each.id} is in use"
        ids.add(each.id)
        by_node[each.node].append(each)
    for id, here in by_node.items():
        node = state.nodes.get(id)
        if node is None or node.status != "ready" or id in pending.cordoned:
            yield f"node {id} is not ready"
            continue
        used = pending.nodes.get(id, _UNUSED)
        yield from node_has_room(node, used, here)
        job, tasks = state.jobs[record.subject], node.tasks + used.count + len(here)
        is_exclusive = "exclusive" in job.job_class.fields and any(
            job.group(each.task).task.exclusive for each in here
        )
        if tasks > 1 and (node.exclusive_tasks or used.exclusive or is_exclusive):
            yield f"an exclusive task would share node {id}"


def quotas(pending: PendingState, record: Record[JobPlaced]) -> Iterator[str]:
    state, job = pending.state, pending.state.jobs[record.subject]
    queue = state.queues.get(job.queue)
    if queue is None or not queue.binds(job):
        return
    demand = demand_of(record.data.allocations)
    for quota in pending.queues[job.queue].quotas_on(job):
        for name, units in quota.usage.cost(job, demand).items():
            most = quota.limit.get(name)
            if most is not None and quota.usage.allocated.get(name, 0) + units > most:
                limit = quota.describe(name, most)
                yield f"queue {quota.queue} would pass its {quota.KEY} of {limit}"


def retry_is_due(pending: PendingState, record: Record[JobPlaced]) -> Iterator[str]:
    job = pending.state.jobs[record.subject]
    if job.has_unanswered_failure or record.recorded + TICK < job.not_before:
        yield f"job {job.id} has not waited out its retry backoff, or its not_before"
    if job.is_evicted_for_good:
        yield f"job {job.id} was evicted, and may not run again"


def indexes(pending: PendingState, record: Record[JobPlaced]) -> Iterator[str]:
    job = pending.state.jobs[record.subject]
    seen: set[tuple[str, int]] = set()
    for each in record.data.allocations:
        group = job.group(each.task)
        lost = group.lost.get(each.replaces or "")
        if each.replaces and (lost is None or lost.index not in (None, each.index)):
            yield f"{each.id} replaces {each.replaces}, which is not a lost attempt of its task"
        taken = each.index in group.taken and not (lost and lost.index == each.index)
        earlier = pending.indexes.get((job.id, each.task), ())
        if taken or each.index in earlier or (each.task, each.index) in seen:
            yield f"task {each.index} of group {each.task} already has an attempt"
        if each.index not in group.indices or each.index in group.cancelled:
            yield f"group {each.task} has no task {each.index}"
        if group.blocks and each.index in group.blocked:
            yield f"task {each.index} is held, or waits for another"
        seen.add((each.task, each.index))


def loan_ends_in_time(pending: PendingState, record: Record[JobPlaced]) -> Iterator[str]:
    ends = record.recorded + pending.state.jobs[record.subject].time_limit
    for id in record.data.lenders:
        reserved = pending.state.reserving[id].reserved if id in pending.state.reserving else None
        if reserved is None or reserved.starts is None or ends > reserved.starts + STAMPING_SECONDS:
            yield f"job {record.subject} would not end before the reservation of {id} starts"


def slots(pending: PendingState, record: Record[JobReserved | JobClaimed]) -> Iterator[str]:
    state, job = pending.state, pending.state.jobs[record.subject]
    for name, count in Counter(slot.task for slot in record.data.slots).items():
        if name not in job.groups or count > job.groups[name].waiting:
            yield f"job {job.id} has fewer than {count} waiting tasks in group {name}"
    for (id, name), count in Counter((s.node, s.task) for s in record.data.slots).items():
        node, task = state.nodes.get(id), job.group(name).task
        if node is None or node.status != "ready":
            yield f"node {id} is not ready"
            continue
        for resource, units in task.resources.items():
            if units * count > node.capacity.get(resource, 0):
                yield f"node {id} has less than {describe(resource, units * count)} in all"
        yield from constraints.of_slot(pending, job, name, node)


def node_has_room(node: Node, used: NodeUse, placements: list[Placement]) -> Iterator[str]:
    demand, capacity, free = demand_of(placements), node.capacity.units, None
    for name, units in demand.items():
        taken = node.allocated.get(name, 0) + node.occupied.get(name, 0)
        if units and taken + used.resources.get(name, 0) + units > capacity.get(name, 0):
            yield f"node {node.id} has less than {describe(name, units)} available"
    if used.count + len(placements) > node.free_tasks:
        yield f"node {node.id} takes at most {node.max_tasks} tasks"
    for each in placements:
        if each.resources.gpu or each.devices:
            free = free_devices(node, used) if free is None else free
            yield from _devices(each, free)


def free_devices(node: Node, used: NodeUse) -> list[int]:
    free = node.layout.free.copy()
    for device, taken in used.devices.items():
        free[device] -= taken
    if node.unhealthy_devices:
        return [0 if each in node.unhealthy_devices else left for each, left in enumerate(free)]
    return free


def _devices(placement: Placement, free: list[int]) -> Iterator[str]:
    gpu = placement.resources.gpu
    if not len(placement.devices) == len(set(placement.devices)) == -(-gpu // WHOLE_GPU):
        yield f"{placement.id} lists the wrong number of devices for {describe('gpu', gpu)}"
    for device in placement.devices:
        if 0 <= device < len(free) and free[device] >= min(gpu, WHOLE_GPU):
            free[device] -= min(gpu, WHOLE_GPU)
        else:
            yield f"device {device} of node {placement.node} has no room for {placement.id}"
