"""When one job may evict another, in each edition.

The scheduler has its own statement of this, in `fit/fair_share.py`. This one shares no code with
it, so that a later scheduler can't change the verdict on an old log.
"""

from collections.abc import Callable, Iterator, Mapping

from allotd.events.decisions import EvictionRule
from allotd.projections.audit.jobs import least_demand
from allotd.projections.audit.pending import PendingState
from allotd.projections.editions import Since
from allotd.projections.state.jobs import Job
from allotd.projections.state.queues import Queue
from allotd.projections.state.totals import Totals, minus, total

_ROUNDING = 1e-9


def rule_is_asked_for(
    pending: PendingState, preemptor: Job, victim: Job, rule: EvictionRule
) -> Iterator[str]:
    if pending.edition < Since.EVICTION_IS_ASKED_FOR:
        return
    between_pods = rule == "priority" and preemptor.spec.pods and victim.spec.pods
    if not (between_pods or rule in pending.state.config.evict_for):
        yield f"`evict_for` does not list {rule}"


def outranks(preemptor: Job, victim: Job) -> bool:
    return preemptor.priorities.in_evictions > victim.priorities.in_evictions


def reclaiming(
    pending: PendingState, preemptor: Job, victim: Job, taken: Totals, rule: EvictionRule
) -> Iterator[str]:
    """The two queues are compared on their branches below their nearest common parent."""
    home, other = pending.queues[preemptor.queue], pending.queues[victim.queue]
    ours, theirs = list(home.lineage()), list(other.lineage())
    our_branch = [queue for queue in ours if queue not in theirs]
    their_branch = [queue for queue in theirs if queue not in ours]

    def left(queue: Queue) -> Totals:
        return minus(_staying(queue), taken) if queue in theirs else _staying(queue)

    for queue in their_branch:
        for name, units in queue.guarantee.items():
            if taken.get(name) and left(queue).get(name, 0) < units:
                yield f"queue {queue.path} would fall below its guarantee of {name}"
    if rule == "guarantee":
        sizes = [group.task.resources.units for group in preemptor.groups.values() if group.waiting]
        if not any(_is_guaranteed(queue, size) for queue in our_branch for size in sizes):
            yield f"queue {preemptor.queue} has no guarantee to restore"
        return
    # An eviction does not name the tasks that it is for, so it is judged by the job's smallest
    # request.
    capacity, demand = pending.state.capacity, least_demand(preemptor)
    floor = _share(home, our_branch, _staying, demand, capacity)
    if _share(other, their_branch, left, {}, capacity) < floor * (1 - _ROUNDING):
        holder = their_branch[-1].path if their_branch else other.path
        yield f"queue {holder} would be left a smaller share than {preemptor.queue}"


def _staying(queue: Queue) -> Totals:
    """What it will hold once the evictions in progress are done."""
    return minus(total([queue.allocated, queue.nominated]), queue.leaving)


def _is_guaranteed(queue: Queue, size: Totals) -> bool:
    used, named = _staying(queue), [name for name in queue.guarantee if size.get(name)]
    return bool(named) and all(used.get(n, 0) + size[n] <= queue.guarantee[n] for n in named)


def _share(
    home: Queue,
    branch: list[Queue],
    usage: Callable[[Queue], Totals],
    more: Totals,
    capacity: Mapping[str, int],
) -> float:
    """With no branch, `home` is the common parent, whose own jobs count as a child of weight 1."""
    used = usage(branch[-1]) if branch else minus(usage(home), *map(usage, home.children))
    parts = (units / capacity[n] for n, units in total([used, more]).items() if capacity.get(n))
    return max(parts, default=0) / (branch[-1].spec.weight if branch else 1)
