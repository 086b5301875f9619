"""Shares and guarantees: when one queue may take room from another."""

from collections.abc import Callable, Container, Mapping
from typing import Literal, NamedTuple

from allotd.projections.state.queues import Queue
from allotd.projections.state.totals import Totals, dominant_share, minus, total

Usage = Callable[[Queue], Totals]
# Shares that are equal on paper can differ in their last bits.
_ROUNDING = 1e-12


class Branch(NamedTuple):
    """A competitor among siblings: a queue with all below it, or only its `own` jobs."""

    queue: Queue
    own: bool = False

    @property
    def weight(self) -> float:
        return 1 if self.own else self.queue.spec.weight

    def usage(self, of: Usage) -> Totals:
        whole = of(self.queue)
        return minus(whole, *map(of, self.queue.children)) if self.own else whole

    def share(self, of: Usage, capacity: Mapping[str, int], more: Totals | None = None) -> float:
        usage = total([self.usage(of), more]) if more else self.usage(of)
        return dominant_share(usage, capacity) / self.weight


def staying(queue: Queue) -> Totals:
    """What a queue will have allocated once the evictions in progress are done."""
    if not (queue.leaving or queue.nominated):
        return queue.allocated
    return minus(total([queue.allocated, queue.nominated]), queue.leaving)


def within_guarantee(queue: Queue, demand: Totals) -> bool:
    """Whether the guarantee names a resource in `demand`, and has room for all such resources."""
    used = staying(queue)
    named = [name for name in queue.guarantee if demand.get(name)]
    return bool(named) and all(used.get(n, 0) + demand[n] <= queue.guarantee[n] for n in named)


class ReclaimCheck:
    """Whether one queue may reclaim `demand` from another. Their branches are compared below their
    nearest common parent.
    """

    def __init__(
        self,
        preemptor: Queue,
        victim: Queue,
        demand: Totals,
        capacity: Mapping[str, int],
        rules: Container[str],
    ) -> None:
        ours, theirs = list(preemptor.lineage()), list(victim.lineage())
        while ours and theirs and ours[-1] is theirs[-1]:
            ours.pop()
            theirs.pop()
        self._capacity, self.exposed = capacity, theirs
        self.branch = Branch(theirs[-1]) if theirs else Branch(victim, own=True)
        own_branch = Branch(ours[-1]) if ours else Branch(preemptor, own=True)
        self.share = self.branch.share(staying, capacity)
        self.floor = own_branch.share(staying, capacity, demand)
        """The share that the reclaiming branch would have. The other may not be taken below it."""
        self.rule: Literal["guarantee", "fair_share"] | None = None
        if "guarantee" in rules and any(within_guarantee(queue, demand) for queue in ours):
            self.rule = "guarantee"
        # The comparison is strict, or two queues with equal shares could reclaim from each other
        # for ever.
        elif "fair_share" in rules and self.share > self.floor + _ROUNDING:
            self.rule = "fair_share"

    def permits(self, taken: Usage) -> bool:
        """Whether the victim's queue may lose this much."""
        for queue in self.exposed:
            if queue.guarantee:
                used, lost = staying(queue), taken(queue)
                for name, units in queue.guarantee.items():
                    if lost.get(name) and used.get(name, 0) - lost[name] < units:
                        return False
        if self.rule == "fair_share":
            left = self.branch.share(lambda each: minus(staying(each), taken(each)), self._capacity)
            return left >= self.floor - _ROUNDING
        return self.rule is not None
