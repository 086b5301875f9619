"""Checks of where tasks are placed, and of the room that is held for them."""

from collections import Counter, defaultdict
from collections.abc import Iterator

from allotd.events.commands import Task
from allotd.events.decisions import JobClaimed, JobPlaced, JobReserved, Placement
from allotd.events.facts import ENGINE_LABEL, ONLY_USER_LABEL
from allotd.events.quantities import WHOLE_GPU, describe
from allotd.events.record import Record
from allotd.events.selectors import allows
from allotd.events.times import TICK
from allotd.projections.audit.jobs import is_eligible
from allotd.projections.audit.pending import NodeUse, Pending
from allotd.projections.fit.quotas import breach
from allotd.projections.state.jobs import Job
from allotd.projections.state.nodes import Node
from allotd.projections.state.totals import total

_UNUSED = NodeUse()
# Each record of a commit is stamped a little later than the time that was decided by.
_STAMPING_SECONDS = 0.1


def tasks_wait(pending: Pending, record: Record[JobPlaced]) -> Iterator[str]:
    job, placements = pending.state.jobs[record.subject], record.data.allocations
    if not is_eligible(pending, job):
        yield f"job {job.id} is not admitted, is held, or waits for another"
    counts = Counter(placement.task for placement in placements)
    for name, count in counts.items():
        if name not in job.groups or count > job.groups[name].waiting - pending.placed(job, name):
            yield f"job {job.id} has fewer than {count} waiting tasks in group {name}"
    # An earlier placement in this commit has made up the minimum.
    named, others = ({}, 0) if job.id in pending.placed_on else job.shortfall()
    if counts.total() < sum(named.values()) + others or any(counts[n] < named[n] for n in named):
        yield f"{counts.total()} tasks leave job {job.id} below its minimum of {job.minimum}"
    for placement in placements:
        if placement.resources != job.group(placement.task).task.resources:
            yield f"{placement.id} is not the size that its task asks for"


def room(pending: Pending, record: Record[JobPlaced]) -> Iterator[str]:
    state, placements = pending.state, record.data.allocations
    job = state.jobs[record.subject]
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
        yield from _node_has_room(node, pending.nodes.get(id, _UNUSED), here)
        for group, each in {each.task: each for each in here}.items():
            yield from _node_matches(node, job.group(group).task, each.id)
    if job.queue in state.queues and state.queues[job.queue].is_limited:
        demand = total(each.resources.units for each in placements)
        if over := breach(pending.queues[job.queue], job, demand, holds=False):
            most = describe(over.resource, over.most)
            yield f"queue {over.queue} would pass its {over.limit} of {most}"


def retry_is_due(pending: Pending, record: Record[JobPlaced]) -> Iterator[str]:
    job = pending.state.jobs[record.subject]
    if job.counts["failed"] > job.failures_answered or record.recorded + TICK < job.not_before:
        yield f"job {job.id} has not waited out its retry backoff"


def indexes(pending: Pending, record: Record[JobPlaced]) -> Iterator[str]:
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
        if not 0 <= each.index < group.task.count:
            yield f"group {each.task} has no task {each.index}"
        seen.add((each.task, each.index))


def agents_can_run(pending: Pending, record: Record[JobPlaced]) -> Iterator[str]:
    job = pending.state.jobs[record.subject]
    for each in record.data.allocations:
        if node := pending.state.nodes.get(each.node):
            yield from _agent_can_run(node, job, job.group(each.task).task)


def topology(pending: Pending, record: Record[JobPlaced]) -> Iterator[str]:
    """`within` and `max_per_node`, which depend on where the job's other tasks are."""
    state, job = pending.state, pending.state.jobs[record.subject]
    here = Counter((e.node, e.task) for e in record.data.allocations if e.node in state.nodes)
    for (id, group), count in here.items():
        if most := job.group(group).task.max_per_node:
            earlier = pending.nodes.get(id, _UNUSED).tasks[job.id, group]
            if count + earlier + _live_on(pending, state.nodes[id], job, group) > most:
                yield f"node {id} would pass the max_per_node of {most} of group {group}"
    if label := job.spec.within:
        values = {state.nodes[id].labels.get(label) for id, _ in here}
        if None in values or len(values) > 1 or not _joins(pending, job, label, values):
            yield f"job {job.id} would not be within one {label}"


def loan_ends_in_time(pending: Pending, record: Record[JobPlaced]) -> Iterator[str]:
    ends = record.recorded + pending.state.jobs[record.subject].time_limit
    for id in record.data.lenders:
        hold = pending.state.holders[id].hold if id in pending.state.holders else None
        if hold is None or hold.starts is None or ends > hold.starts + _STAMPING_SECONDS:
            yield f"job {record.subject} would not end before the reservation of {id} starts"


def slots(pending: Pending, record: Record[JobReserved | JobClaimed]) -> Iterator[str]:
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
        yield from _node_matches(node, task, f"group {name}")
        yield from _agent_can_run(node, job, task)


def _node_has_room(node: Node, used: NodeUse, placements: list[Placement]) -> Iterator[str]:
    for name, units in total(each.resources.units for each in placements).items():
        taken = sum(tally.get(name, 0) for tally in (node.allocated, node.occupied, used.resources))
        if taken + units > node.capacity.get(name, 0):
            yield f"node {node.id} has less than {describe(name, units)} available"
    if node.tasks + used.count + len(placements) > node.max_tasks:
        yield f"node {node.id} takes at most {node.max_tasks} tasks"
    if on_gpus := [each for each in placements if each.resources.gpu or each.devices]:
        free = [left - used.devices[device] for device, left in enumerate(node.layout.free)]
        for each in on_gpus:
            yield from _devices(each, free)


def _devices(placement: Placement, free: list[int]) -> Iterator[str]:
    gpu = placement.resources.gpu
    if not len(placement.devices) == len(set(placement.devices)) == -(-gpu // WHOLE_GPU):
        yield f"{placement.id} lists the wrong number of devices for {describe('gpu', gpu)}"
    for device in placement.devices:
        if 0 <= device < len(free) and free[device] >= min(gpu, WHOLE_GPU):
            free[device] -= min(gpu, WHOLE_GPU)
        else:
            yield f"device {device} of node {placement.node} has no room for {placement.id}"


def _node_matches(node: Node, task: Task, name: str) -> Iterator[str]:
    for label, values in (task.selector or {}).items():
        if not allows(label, values, node.labels.get(label)):
            yield f"node {node.id} does not match the selector of {name}"
    for taint in node.taints:
        if {"*", taint, taint.partition("=")[0]}.isdisjoint(task.tolerations):
            yield f"{name} does not tolerate the taint {taint} of node {node.id}"


def _agent_can_run(node: Node, job: Job, task: Task) -> Iterator[str]:
    if task.image and node.labels.get(ENGINE_LABEL) == "none":
        yield f"node {node.id} has no container engine"
    user = node.labels.get(ONLY_USER_LABEL)
    if user is not None and not job.by_admin and user != (job.user or ""):
        yield f"node {node.id} runs only the jobs of {user}"


def _live_on(pending: Pending, node: Node, job: Job, group: str) -> int:
    among = min(node.allocations, pending.state.attempts.get(job.id, {}), key=len).values()
    return sum((a.live, a.node, a.job, a.task) == (True, node.id, job.id, group) for a in among)


def _joins(pending: Pending, job: Job, label: str, values: set[str | None]) -> bool:
    """A node's label can change under running tasks, so it is enough to join one of them."""
    nodes = pending.state.nodes
    if earlier := pending.placed_on.get(job.id):
        return nodes[earlier].labels.get(label) in values
    if not (job.counts["starting"] or job.counts["running"]):
        return True
    attempts = reversed(pending.state.attempts[job.id].values())
    return any(a.live and a.node and nodes[a.node].labels.get(label) in values for a in attempts)
