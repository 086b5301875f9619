"""What the listings and `top` show of each thing."""

from collections.abc import Iterable, Mapping, Sequence
from datetime import UTC, datetime
from typing import Any

from allotd.daemon.clients.cli.display.output import amounts, local_time, status
from allotd.events.selectors import GPU_MODEL_LABEL
from allotd.events.times import describe_duration
from allotd.events.users import PRINCIPAL
from allotd.projections.views import AllocationView, BudgetView, JobView, NodeView, QueueView

Listing = tuple[Sequence[str], list[Sequence[object]]]

_GIB = 2**30


def nodes(views: Iterable[NodeView]) -> Listing:
    """Amounts are what is in use, by jobs or otherwise, of what there is."""
    return ("NODE", "STATUS", "CPU", "MEMORY", "GPU", "FOREIGN", "NOTE"), [
        (
            node.id,
            status(node.status),
            _in_use(node, "cpu"),
            _in_use(node, "memory", _GIB, " GiB"),
            f"{_in_use(node, 'gpu')} {node.labels.get(GPU_MODEL_LABEL, '')}".strip(),
            amounts(node.occupied),
            "; ".join(filter(None, _notes(node))),
        )
        for node in views
    ]


def _notes(node: NodeView) -> tuple[str | None, ...]:
    taints = f"taints: {' '.join(node.taints)}" if node.taints else None
    old_agent = "gets no new tasks until its agent is upgraded" if node.old_agent else None
    return "overcommitted" if node.overcommitted else None, node.reason, old_agent, taints


def jobs(views: Iterable[JobView], now: datetime | None = None) -> Listing:
    return (
        "JOB",
        "STATUS",
        "QUEUE",
        "OWNER",
        "TASKS",
        "HOLDS",
        "SUBMITTED",
        "RAN",
        "NUMBER",
        "NAME",
        "LIKELY START",
    ), [
        (
            job.id,
            status(job.status, " (held)" if job.held and not job.finished else ""),
            job.queue,
            job.owner.removeprefix(PRINCIPAL),
            progress(job),
            amounts(job.allocated),
            job.submitted,
            job.started and _between(job.started, job.finished or now or datetime.now(UTC)),
            job.number,
            job.name,
            job.forecast.likely if job.forecast else None,
        )
        for job in views
    ]


def allocations(views: Iterable[AllocationView]) -> Listing:
    return ("ALLOCATION", "STATUS", "JOB", "NODE", "RESOURCES", "DEVICES", "EXIT", "NOTE"), [
        (
            each.id,
            status(each.status),
            each.job or "(foreign)",
            each.node,
            amounts(each.resources),
            ",".join(map(str, each.devices)),
            each.exit_code,
            _note_on(each),
        )
        for each in views
    ]


def _note_on(task: AllocationView) -> str | None:
    if task.evicted:
        return f"evicted for {task.evicted.by}"
    if task.idle_since and not task.ended:
        return f"its GPUs are idle since {local_time(task.idle_since)}"
    return task.message or task.cause


def tasks(views: Sequence[AllocationView]) -> Listing:
    """A job's allocations, with what each really used beside what it was given."""
    ordered = sorted(views, key=lambda each: (each.task or "", each.index or 0, each.restarts))
    columns, rows = allocations(ordered)
    return ("ALLOCATION", "STATUS", "INDEX", "NODE", "RESOURCES", "USED", *columns[5:]), [
        (*row[:2], each.index, *row[3:5], _used(each), *row[5:])
        for each, row in zip(ordered, rows, strict=True)
    ]


def _used(task: AllocationView) -> str:
    """Means over its run, and the peak of its memory. While it runs, the latest measurement."""
    if not (task.started and task.ended):
        return amounts(task.usage)
    seconds = max((task.ended - task.started).total_seconds(), 1e-3)
    rates = {"cpu": task.cpu_seconds, "gpu": task.gpu_seconds}
    used = {name: round(spent / seconds, 2) for name, spent in rates.items() if spent is not None}
    return amounts(used | ({"memory": task.peak_memory} if task.peak_memory else {}), zeros=True)


def queues(views: Iterable[QueueView]) -> Listing:
    shares = "QUEUE", "WEIGHT", "USES", "PAST USE", "FAIR SHARE"
    return (*shares, "HOLDS", "WAITS FOR", "GUARANTEE", "MAX", "BUDGET LEFT"), [
        (
            queue.name,
            f"{queue.weight:g}",
            *(f"{share:.0%}" for share in (queue.dominant_share, queue.past_use, queue.fair_share)),
            amounts(queue.allocated),
            amounts(queue.pending),
            amounts(queue.guarantee),
            amounts(queue.max, zeros=True),
            queue.budget and _balance(queue.budget),
        )
        for queue in views
    ]


def _balance(budget: BudgetView) -> str:
    balances = {"GPU": budget.gpu, "CPU": budget.cpu}
    left = [f"{b.left:,.1f} of {b.hours:,g} {name} hours" for name, b in balances.items() if b]
    return ", ".join([*left, *([f"until {budget.renews:%F}"] if budget.renews else [])])


def counted(counts: Mapping[Any, int]) -> str:
    return ", ".join(f"{count} {name}" for name, count in counts.items() if count)


def _in_use(node: NodeView, resource: str, unit: int = 1, suffix: str = "") -> str:
    total = node.capacity.get(resource, 0)
    used = node.allocated.get(resource, 0) + node.occupied.get(resource, 0)
    return f"{round(used / unit, 2):g}/{round(total / unit, 2):g}{suffix}" if total or used else ""


def progress(job: JobView) -> str:
    counts = job.counts
    if counts.total == 1:
        return "1"
    ended = counted({"failed": counts.failed, "cancelled": counts.cancelled})
    return (
        f"{counts.total} ({counts.active} active, {counts.succeeded} done{ended and f', {ended}'})"
    )


def _between(start: datetime, end: datetime) -> str:
    return describe_duration(round(max((end - start).total_seconds(), 0)))
