"""Nothing waits while its room is free, worked out by brute force from specs and allocations.

It shares no code with the scheduler, so a fault that a new scheduler or `why` has too can't hide
from it. It leaves out the jobs for which something other than room may be the reason to wait.
"""

from collections import Counter
from dataclasses import dataclass, field, replace
from itertools import combinations

WHOLE = 1000


@dataclass(frozen=True)
class Room:
    """What is left of one node."""

    amounts: Counter
    devices: tuple
    tasks: int = 0
    is_closed: bool = False
    own: Counter = field(default_factory=Counter)
    """The waiting job's tasks here, by group."""

    def less(self, resources, pieces, *, is_task=True, exclusive=False, group=None):
        amounts, devices = self.amounts.copy(), list(self.devices)
        amounts.subtract(resources)
        for device, size in pieces:
            if device < len(devices):
                devices[device] -= size
        own = self.own + Counter([group] if group else [])
        return Room(amounts, tuple(devices), self.tasks + is_task, self.is_closed or exclusive, own)


def assert_nothing_waits_while_its_room_is_free(state, now):
    for job in state.jobs.values() if "allocate" in state.config.actions else ():
        if _waits_only_for_room(state, job, now) and (nodes := free_room_for(state, job, now)):
            raise AssertionError(f"{job.id} waits, though its room is free on {nodes}")


def free_room_for(state, job, now):
    """The nodes of the least that it could start now."""
    rooms = {id: _room(state, node, job) for id, node in state.nodes.items()}
    rooms = {id: room for id, room in rooms.items() if _is_open(state, id, job, now)}
    quota = _quota_left(state, job)
    for groups in () if quota is None else _least_to_start(job):
        if nodes := _fit(state, job, groups, rooms, quota, _nodes_of(state, job)):
            return nodes
    return None


def _waits_only_for_room(state, job, now):
    if job.outcome or job.held or job.blockers or job.not_before > now or job.spec.pods:
        return False
    if job.status == "pending" and any(
        other.status == "admitted" or other.reserved for other in state.jobs.values()
    ):
        return False  # Admission keeps room for those that are ahead of it.
    if not job.spec.preemptible and any(queue.guarantee for _, queue in state.config.walk()):
        return False
    if job.is_gang and job.counts["leaving"]:
        return False
    nodes = [state.nodes[slot.node] for slot in job.nomination.slots] if job.nomination else []
    if any(each.status == "stopping" for node in nodes for each in node.allocations.values()):
        return False  # It takes the room that it evicted for, or the evictions would be in vain.
    return not any(task.labels or task.rules for task in job.spec.tasks)


def _least_to_start(job):
    """Each choice of tasks, by the names of their groups, that may start together."""
    waiting = [name for name, group in job.groups.items() for _ in range(group.waiting)]
    present = Counter({name: job.present(group.counts) for name, group in job.groups.items()})
    least = Counter({name: group.task.min_available for name, group in job.groups.items()})
    size = max(job.minimum - present.total(), (least - present).total(), 1)
    if job.active + size <= (job.spec.max_running or job.active + size):
        for groups in dict.fromkeys(combinations(waiting, size)):
            if least <= present + Counter(groups):
                yield groups


def _fit(state, job, groups, rooms, quota, peers):
    if not groups:
        return peers
    name, task = groups[0], job.groups[groups[0]].task
    for id, room in rooms.items():
        if not _may_use(state, job, name, id, room, peers):
            continue
        for pieces in _devices(task.resources.gpu, room.devices):
            cost = dict(task.resources.units)
            if task.exclusive:
                cost = {**room.amounts, "gpu": max(room.devices.count(WHOLE) * WHOLE, 0)}
            if any(cost.get(resource, 0) > max(left, 0) for resource, left in quota.items()):
                continue
            taken = room.less(task.resources.units, pieces, exclusive=task.exclusive, group=name)
            left = {resource: units - cost.get(resource, 0) for resource, units in quota.items()}
            if found := _fit(state, job, groups[1:], {**rooms, id: taken}, left, [*peers, id]):
                return found
    return None


def _may_use(state, job, group, id, room, peers):
    task, labels, within = job.groups[group].task, state.nodes[id].labels, job.spec.within
    if room.is_closed or (task.exclusive and room.tasks):
        return False
    if any(units > max(room.amounts[name], 0) for name, units in task.resources.items()):
        return False
    if id in task.exclude or not (task.selector or {}).items() <= labels.items():
        return False
    if task.affinity and not any(all(_meets(r, id, labels) for r in t) for t in task.affinity):
        return False
    if within and any(state.nodes[peer].labels.get(within) != labels[within] for peer in peers):
        return False
    bounds = (room.own[group], task.max_per_node), (room.own.total(), job.spec.max_per_node)
    return all(most is None or here < most for here, most in bounds)


def _meets(requirement, id, labels):
    value = labels.get(requirement.label) if requirement.label else id
    return (value in requirement.values) == {"in": True, "not_in": False}[requirement.operator]


def _devices(gpu, free):
    """The ways to take this much of a node's GPUs that differ in what they leave."""
    if gpu % WHOLE:
        fitting = {left: device for device, left in enumerate(free) if left >= gpu}
        return [[(device, gpu)] for device in fitting.values()]
    idle = [(device, WHOLE) for device, left in enumerate(free) if left == WHOLE]
    return [idle[: gpu // WHOLE]] if len(idle) >= gpu // WHOLE else []


def _is_open(state, id, job, now):
    windows = (window for window in state.windows.values() if id in window.nodes)
    barred = any(window.bars(job.queue, now + job.time_limit) for window in windows)
    return state.nodes[id].status == "ready" and not barred and _pools_allow(state, id, job)


def _pools_allow(state, id, job):
    pools = [pool for pool in state.config.pools if id in pool.nodes]
    if job.spec.pool and all(pool.name != job.spec.pool for pool in pools):
        return False
    return all(
        (pool.name == job.spec.pool or not pool.dedicated)
        and (pool.queues is None or any(_is_under(job, path) for path in pool.queues))
        for pool in pools
    )


def _room(state, node, job):
    """Room that is set aside for another job is not free. The job's own is."""
    gpus = range(node.capacity.gpu // WHOLE)
    room = Room(
        Counter(node.capacity.units), tuple(WHOLE * (n not in node.unhealthy_devices) for n in gpus)
    )
    for each in node.allocations.values():
        owner = state.jobs.get(each.job)
        room = room.less(
            each.resources.units,
            node.layout.pieces.get(each.id, ()),
            is_task=bool(each.job),
            exclusive=bool(owner and owner.group(each.task).task.exclusive),
            group=each.task if owner is job and each.live else None,
        )
    for other in _others_with_room(state, job):
        for slot in (slot for slot in other.reserved.slots if slot.node == node.id):
            task = other.groups[slot.task].task
            pieces = [(device, min(task.resources.gpu, WHOLE)) for device in slot.devices]
            room = room.less(task.resources.units, pieces, exclusive=task.exclusive)
    idle = sum(max(left, 0) for left in room.devices)
    return replace(room, amounts=Counter({**room.amounts, "gpu": min(room.amounts["gpu"], idle)}))


def _others_with_room(state, job):
    return [other for other in state.jobs.values() if other.reserved and other is not job]


def _nodes_of(state, job):
    return [each.node for each in state.attempts_of(job.id) if each.live]


def _quota_left(state, job):
    """The least that any quota leaves of each resource, or None if it allows no more jobs."""
    left = {}
    for path, queue in state.config.walk():
        if not _is_under(job, path):
            continue
        jobs = [other for other in state.jobs.values() if _is_under(other, path)]
        own = [other for other in jobs if other.account == job.account]
        limits = [
            (queue.max, jobs),
            ({**queue.user_max, **(queue.users or {}).get(job.account, {})}, own),
        ]
        if not job.spec.preemptible:
            limits.append((queue.non_preemptible_max, [j for j in jobs if not j.spec.preemptible]))
        for limit, counted in limits:
            for name, most in limit.items():
                used = sum(_used(state, other, name, other is not job) for other in counted)
                left[name] = min(left.get(name, most), most - used)
        running = sum(bool(other.active or other.reserved) for other in own if other is not job)
        if not job.active and queue.user_max_jobs is not None and running >= queue.user_max_jobs:
            return None
    return left


def _is_under(job, path):
    return f"{job.queue}.".startswith(f"{path}.")


def _used(state, job, name, with_reserved):
    used = sum(each.resources.get(name, 0) for each in state.attempts_of(job.id) if each.active)
    return used + (job.reserved.demand.get(name, 0) if job.reserved and with_reserved else 0)
