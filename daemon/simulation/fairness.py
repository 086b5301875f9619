"""Fairness as Jain's index: 1 when all get the same, and 1/n when one of n gets everything."""

from collections.abc import Iterable, Mapping, Sequence

from allotd.projections.state.queues import Queue
from allotd.projections.state.totals import dominant_share


def jain(amounts: Sequence[float]) -> float:
    squares = sum(amount * amount for amount in amounts)
    return sum(amounts) ** 2 / (len(amounts) * squares) if squares else 1.0


def between_queues(queues: Iterable[Queue], capacity: Mapping[str, int]) -> float | None:
    """How even the weighted shares of competing siblings are now, or None if none compete.

    Queues with waiting work compete, and so do those that use more than one of these. A queue that
    uses less and has nothing waiting is left out.
    """
    families: dict[Queue | None, list[tuple[float, bool]]] = {}
    for queue in queues:
        if queue.pending or queue.allocated:
            share = dominant_share(queue.allocated, capacity) / queue.spec.weight
            families.setdefault(queue.parent, []).append((share, bool(queue.pending)))
    indexes = []
    for siblings in families.values():
        if wanting := [share for share, waits in siblings if waits]:
            rivals = [share for share, _ in siblings if share >= min(wanting)]
            if len(rivals) > 1:
                indexes.append(jain(rivals))
    return sum(indexes) / len(indexes) if indexes else None
