"""Checks of windows, topology, groups of devices and moves."""

from collections.abc import Iterator

from allotd.events.decisions import AllocationMoved, JobPlaced
from allotd.events.quantities import WHOLE_GPU, Resources
from allotd.events.record import Record
from allotd.events.times import TICK
from allotd.events.windows import WindowClosed
from allotd.projections.audit import constraints
from allotd.projections.audit.applying import only_with
from allotd.projections.audit.jobs import is_eligible
from allotd.projections.audit.pending import NodeUse, PendingState
from allotd.projections.audit.placements import STAMPING_SECONDS, free_devices, node_has_room
from allotd.projections.state.jobs import Group, Job
from allotd.projections.state.nodes import Node
from allotd.projections.state.totals import Totals


def window_has_ended(pending: PendingState, record: Record[WindowClosed]) -> Iterator[str]:
    window = pending.state.windows.get(record.subject)
    if window is None or window.end > record.recorded + TICK:
        yield f"no window {record.subject} has reached its end"


def outside_windows(pending: PendingState, record: Record[JobPlaced]) -> Iterator[str]:
    state, job = pending.state, pending.state.jobs[record.subject]
    for window in state.windows.values():
        if window.bars(job.queue, record.recorded + job.time_limit - STAMPING_SECONDS):
            for id in {each.node for each in record.data.allocations} & state.nodes.keys():
                if window.covers(id, state.nodes[id].labels):
                    yield f"job {job.id} could run into the window {window.name} on node {id}"


def devices_are_grouped(pending: PendingState, record: Record[JobPlaced]) -> Iterator[str]:
    """Reserved room can rule out the group that looks free, so then nothing is checked."""
    job, placements = pending.state.jobs[record.subject], record.data.allocations
    for each in placements:
        if not each.devices[1:]:
            continue
        node, own = pending.state.nodes.get(each.node), set(each.devices)
        groups = node.device_groups if node else ()
        if node is None or len(groups) < 2 or any(own <= set(group) for group in groups):
            continue
        if pending.has_reserved_room or job.group(each.task).task.exclusive:
            return
        free = free_devices(node, pending.nodes.get(node.id, NodeUse()))
        taken = {d for other in placements if other.node == node.id for d in other.devices} - own
        idle = {device for device, left in enumerate(free) if left == WHOLE_GPU} - taken
        if any(len(idle.intersection(group)) >= len(own) for group in groups):
            yield f"{each.id} has GPUs of several groups, though one had room"


@only_with("count", "indices")
def gang_is_close(pending: PendingState, record: Record[JobPlaced]) -> Iterator[str]:
    """A gang of like tasks spans the narrowest domains only if none could hold it.

    Any other rule could be the reason, so a gang that one bears on is not checked.
    """
    state, job, placements = (
        pending.state,
        pending.state.jobs[record.subject],
        record.data.allocations,
    )
    levels, group = state.config.topology, job.group(None)
    if not levels or len(placements) < 2 or len(job.groups) > 1:
        return

    def domain(node: Node) -> tuple[str | None, ...] | None:
        return tuple(map(node.labels.get, levels)) if levels[-1] in node.labels else None

    used = {domain(state.nodes[each.node]) for each in placements if each.node in state.nodes}
    task, spec = group.task, job.spec
    has_rules = task.exclusive or spec.within or spec.max_per_node or job.profile(task)
    has_past = job.failed_on or job.id in state.attempts
    if (len(used) == 1 and None not in used) or has_rules or has_past:
        return
    if pending.has_reserved_room or state.windows:
        return
    # Room only shrinks within a commit, so a domain that had too little need not be counted again.
    if (key := ("roomy domains", task.resources)) not in pending.worked_out:
        by_domain: dict[object, list[tuple[Node, int]]] = {}
        for node in state.nodes.values():
            if node.status == "ready" and (most := _most_that_fit(node, task.resources, {})):
                by_domain.setdefault(domain(node), []).append((node, most))
        pending.worked_out[key] = [nodes for name, nodes in by_domain.items() if name]
    for nodes in pending.worked_out[key]:
        room = (_room_for(pending, job, group, node) for node, _ in nodes)
        if sum(most for _, most in nodes) >= len(placements) <= sum(room):
            yield f"job {job.id} spans several of {levels[-1]}, though one had room"
            return


def move_is_allowed(pending: PendingState, record: Record[AllocationMoved]) -> Iterator[str]:
    state, id, slot = pending.state, record.subject, record.data.to
    allocation, by, node = (
        state.allocations.get(id),
        state.jobs.get(record.data.by),
        state.nodes.get(slot.node),
    )
    job = state.jobs.get(allocation.job or "") if allocation and allocation.live else None
    if "consolidate" not in state.config.actions:
        yield "the action consolidate is not configured"
    if allocation is None or job is None or not job.is_movable:
        yield f"{id} is not a running task that may be moved"
    elif not (by and by.waiting and by.spec.preempts and is_eligible(pending, by)):
        yield f"job {record.data.by} is not admitted and waiting, or may not evict"
    elif job.priorities.in_evictions > by.priorities.in_evictions:
        yield f"{id} has a higher priority than job {by.id}"
    elif record.recorded + TICK < by.queued_at + state.config.preemption_delay:
        yield f"job {by.id} has not waited the preemption_delay"
    elif node is None or node.status != "ready" or slot.task != allocation.task:
        yield f"node {slot.node} is not ready for a task of group {allocation.task}"
    else:
        yield from constraints.of_slot(pending, job, slot.task, node)
        used = pending.nodes.get(node.id, NodeUse())
        yield from node_has_room(node, used, [pending.placement_in(job, slot)])


def _most_that_fit(node: Node, size: Resources, used: Totals) -> int:
    most = node.free_tasks
    for name, units in size.items():
        taken = node.allocated.get(name, 0) + node.occupied.get(name, 0) + used.get(name, 0)
        most = min(most, (node.capacity.get(name, 0) - taken) // units) if units else most
    return max(most, 0)


def _room_for(pending: PendingState, job: Job, group: Group, node: Node) -> int:
    used, size = pending.nodes.get(node.id, NodeUse()), group.task.resources
    most = [_most_that_fit(node, size, used.resources), node.free_tasks - used.count]
    most.append(group.task.max_per_node or group.task.count)
    if min(most) > 0 and size.gpu:
        pieces = sum(max(each, 0) // min(size.gpu, WHOLE_GPU) for each in free_devices(node, used))
        most.append(pieces // -(-size.gpu // WHOLE_GPU))
    if min(most) <= 0 or node.exclusive_tasks or used.exclusive or node.id in pending.cordoned:
        return 0
    return 0 if any(constraints.of_slot(pending, job, group.name, node)) else min(most)
