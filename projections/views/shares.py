"""Each queue's use over a period, beside its fair share and its budget."""

from collections import defaultdict
from csv import QUOTE_NONNUMERIC, writer
from datetime import datetime
from typing import TextIO

from msgspec import Struct

from allotd.projections.history.usage import UsageView
from allotd.projections.state.cluster import State
from allotd.projections.state.queues import Queue
from allotd.projections.views import Balance, BudgetView
from allotd.projections.views.queues import budget_view
from allotd.projections.views.usage import as_text, exact

_RESOURCES = "gpu", "cpu"


class Share(Struct):
    """`used` is the part that these `hours` are of all jobs' hours. `fair` is the part that the
    queue's weight earns among those that used the resource. It is null if it used none, or is gone.
    """

    hours: float
    used: float
    fair: float | None


class QueueShares(Struct):
    """It includes the queues below. `budget` is for its own period, as it stands now."""

    queue: str
    gpu: Share
    cpu: Share
    budget: BudgetView | None


class Shares(Struct):
    """Parents come before their children. The weights are those of the present config."""

    seq: int
    since: datetime | None
    until: datetime
    items: list[QueueShares]


def shares_view(state: State, usage: UsageView, now: float) -> Shares:
    """`usage` must be grouped by queue alone."""
    used = {row.queue for row in usage.items if row.queue}
    paths = {*state.queues, *(above for path in used for above in _lineage(path))}
    gpu, cpu = (_shares(state, usage, name, paths) for name in _RESOURCES)
    items = [
        QueueShares(path, gpu[path], cpu[path], budget_view(purse, now) if purse else None)
        for path in sorted(paths, key=lambda path: path.split("."))
        for purse in [state.purses.get(path)]
    ]
    return Shares(usage.seq, usage.since, usage.until, items)


def _lineage(path: str) -> list[str]:
    names = path.split(".")
    return [".".join(names[: depth + 1]) for depth in range(len(names))]


def _shares(state: State, usage: UsageView, resource: str, paths: set[str]) -> dict[str, Share]:
    own = {row.queue: getattr(row, f"{resource}_hours") for row in usage.items if row.queue}
    hours = dict.fromkeys(paths, 0.0)
    for path, amount in own.items():
        for above in _lineage(path):
            hours[above] += amount
    users = [queue for path, queue in state.queues.items() if hours[path]]
    # A parent's own jobs compete as a child of weight 1.
    rivals = defaultdict[Queue | None, float](float, {q: 1 for q in users if own.get(q.path)})
    for queue in users:
        rivals[queue.parent] += queue.spec.weight
    fair: dict[str, float] = {}
    for queue in users:
        offered = fair[queue.parent.path] if queue.parent else 1
        fair[queue.path] = offered * queue.spec.weight / rivals[queue.parent]
    whole = getattr(usage.total, f"{resource}_hours") or 1
    return {
        path: Share(
            round(n, 6), round(n / whole, 6), round(fair[path], 6) if path in fair else None
        )
        for path, n in hours.items()
    }


def write_csv(view: Shares, file: TextIO) -> None:
    rows = writer(file, quoting=QUOTE_NONNUMERIC, lineterminator="\n")
    parts = "hours", "share", "fair_share", "budget_hours", "budget_used", "budget_left"
    titles = (f"{resource}_{part}" for resource in _RESOURCES for part in parts)
    rows.writerow(["queue", *titles, "budget_since", "budget_renews", "since", "until", "seq"])
    for each in view.items:
        budget = each.budget or BudgetView(None, None)
        figures = *_figures(each.gpu, budget.gpu), *_figures(each.cpu, budget.cpu)
        times = map(exact, (budget.since, budget.renews, view.since, view.until))
        rows.writerow([as_text(each.queue), *figures, *times, view.seq])


def _figures(share: Share, balance: Balance | None) -> list[float | None]:
    budget = (balance.hours, balance.used, balance.left) if balance else (None, None, None)
    return [share.hours, share.used, share.fair, *budget]
