"""When each node stopped holding its allocations, by the events' own times."""

import math
from bisect import bisect_left, insort

from msgspec import Struct

from allotd.events.decisions import NodeLost
from allotd.events.facts import NodeRegistered, NodeRemoved
from allotd.events.record import Record
from allotd.projections.state.stays import Rank, Stay, rank


class Life(Struct, gc=False):
    registered: Rank = (-math.inf, "", "")
    removals: list[Rank] = []
    loss_times: list[float] = []
    loss_seqs: list[int] = []


class Outages:
    TYPES = (NodeRegistered, NodeRemoved, NodeLost)

    def __init__(self) -> None:
        self.lives: dict[str, Life] = {}

    def apply(self, record: Record[NodeRegistered | NodeRemoved | NodeLost]) -> float:
        """Returns the time from which it can change the stays on its node."""
        life = self.lives.get(record.subject) or self.lives.setdefault(record.subject, Life())
        if isinstance(record.data, NodeRegistered):
            former, life.registered = life.registered, max(life.registered, rank(record))
            if former[0] == -math.inf:
                return -math.inf
            return next((removal[0] for removal in life.removals if removal > former), math.inf)
        if isinstance(record.data, NodeRemoved):
            insort(life.removals, rank(record))
        else:
            life.loss_times.append(record.time)
            life.loss_seqs.append(record.seq)
        return record.time

    def cut(self, stay: Stay, following: float) -> float:
        """When a stay ended: as the next one began, or at its node's outage."""
        return min(following, self.holds_until(stay.node, stay.rank[0], stay.seq))

    def holds_until(self, node: str, time: float, seq: int) -> float:
        """When the node lost an allocation that this record put there. A fact that stays parked
        never held one.
        """
        life = self.lives.get(node)
        if life is None or life.registered[0] == -math.inf:
            return time
        if not (life.removals or life.loss_times):
            return math.inf
        removal = bisect_left(life.removals, (time,))
        if removal and life.registered < life.removals[removal - 1]:
            return time
        # As in the live state, a report from a clock that runs ahead does not undo a loss.
        loss = min(bisect_left(life.loss_times, time), bisect_left(life.loss_seqs, seq))
        return min(
            life.removals[removal][0] if removal < len(life.removals) else math.inf,
            life.loss_times[loss] if loss < len(life.loss_times) else math.inf,
        )
