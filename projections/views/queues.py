"""Queues as readers see them."""

import math

from allotd.events.quantities import to_numbers
from allotd.events.times import to_datetime
from allotd.projections import views
from allotd.projections.state.budgets import UNIT_HOUR, Purse, period_of
from allotd.projections.state.cluster import State
from allotd.projections.state.queues import Queue
from allotd.projections.state.totals import dominant_share


def queue_views(state: State, now: float | None = None) -> list[views.QueueView]:
    """Every queue, parents first. Use is counted until `now`, or else until the last record."""
    now, ledger = now or state.recorded, state.ledger
    busy_weight: dict[Queue | None, float] = {}
    for queue in state.queues.values():
        busy = queue.spec.weight if queue.allocated or queue.pending else 0
        busy_weight[queue.parent] = busy_weight.get(queue.parent, 0) + busy
    guaranteed = {name for queue in state.queues.values() for name in queue.guarantee}
    made: dict[str, views.QueueView] = {}
    for path, queue in state.queues.items():
        weight, dominant = queue.spec.weight, dominant_share(queue.allocated, state.capacity)
        rivals = busy_weight[queue.parent] + (0 if queue.allocated or queue.pending else weight)
        above = made[queue.parent.path].fair_share if queue.parent else 1
        offered = made[queue.parent.path].fair if queue.parent else to_numbers(state.capacity)
        most = queue.spec.max.numbers
        fair = {n: min(each * weight / rivals, most.get(n, each)) for n, each in offered.items()}
        names = queue.allocated | queue.guarantee | queue.spec.max.units
        made[path] = views.QueueView(
            name=path,
            parent=queue.parent.path if queue.parent else None,
            weight=weight,
            allocated=to_numbers(queue.allocated),
            pending=to_numbers(queue.pending),
            guarantee=to_numbers(queue.guarantee),
            max=most,
            share=dominant / weight,
            dominant_share=dominant,
            fair_share=above * weight / rivals,
            fair={name: round(each, 3) for name, each in fair.items()},
            standing={name: found for name in names if (found := _standing(queue, name))},
            past_use=round(ledger.share(ledger.queues.get(path), state.capacity, now), 6),
            budget=budget_view(state.purses[path], now) if path in state.purses else None,
            borrows=[name for name in sorted(guaranteed) if _borrows(queue, name)],
        )
    return list(made.values())


def budget_view(purse: Purse, now: float) -> views.BudgetView:
    used, promised = purse.used(now), purse.promised(now)
    since, renews = (
        to_datetime(t) if math.isfinite(t) else None for t in period_of(purse.budget, now)
    )
    balances = {
        name: views.Balance(
            *(
                round(n / UNIT_HOUR, 6)
                for n in (most, used[name], most - used[name], promised[name])
            )
        )
        for name, most in purse.granted.items()
    }
    return views.BudgetView(since, renews, **balances)


def _standing(queue: Queue, resource: str) -> list[views.Standing]:
    used, promised = queue.allocated.get(resource, 0), queue.guarantee.get(resource, 0)
    most = queue.spec.max.units.get(resource, math.inf)
    holds: dict[views.Standing, bool] = {
        "below_guarantee": used < promised and resource in queue.pending,
        "borrowing": used > promised,
        "at_max": used == most,
        "over_max": used > most,
    }
    return [standing for standing, true in holds.items() if true]


def _borrows(queue: Queue, resource: str) -> bool:
    """A queue with no guarantee lives on that of its parent, unless its siblings have all of it."""
    promised, parent = queue.guarantee.get(resource, 0), queue.parent
    if queue.allocated.get(resource, 0) <= promised:
        return False
    if promised or parent is None:
        return True
    is_handed_out = 0 < parent.guarantee.get(resource, 0) <= parent.spec.promised_below()[resource]
    return is_handed_out or _borrows(parent, resource)
