"""Sums usage from the index's table of stays."""

from collections.abc import Callable, Iterable, Iterator
from datetime import UTC, datetime
from functools import cache
from typing import Any

import msgspec

from allotd.events import codec
from allotd.events.config import Config
from allotd.events.selectors import GPU_MODEL_LABEL
from allotd.projections.history.usage import Key, Question, Sums, UsageView
from allotd.projections.state.pools import Pools

Select = Callable[[str, Any], Iterable[Any]]

_DAY = 86_400 * 10**6
# A size times a duration can overflow, so the durations are summed for each size.
_SELECT = f"""
SELECT queue, user, {{job}}, {{where}}, {{days}}, cpu, memory, gpu,
    count(*), sum(first % {_DAY}), sum(lasted / 1000000), sum(lasted % 1000000),
    total(1.0 * idle_cpu * (lasted / 1000)), total(1.0 * idle_memory * (lasted / 1000)),
    total(1.0 * idle_gpu * (lasted / 1000))
FROM (
    SELECT *, max({{start}}, :since) AS first, min(stop, :until) - max({{start}}, :since) AS lasted
    FROM stays WHERE {{only}} stop > :since AND {{start}} < :until AND stop > {{start}}
        AND :until > :since
) AS stay
GROUP BY 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12
"""
# A stay has the labels and the pools of its start, or else the earliest that are known.
_WHERE = """node, (SELECT pool FROM jobs WHERE id = job),
coalesce(
    (SELECT labels FROM looks WHERE node = stay.node AND time <= stay.time ORDER BY time DESC),
    (SELECT labels FROM looks WHERE node = stay.node ORDER BY time)
),
(SELECT max(seq) FROM configs WHERE seq < stay.seq)"""
_DAYS = f"first / {_DAY}, (first + lasted - 1) / {_DAY}"


def sum_usage(select: Select, question: Question) -> UsageView:
    sums, hardware = Sums(question), cache(_Hardware(select).of)
    for key, amounts, idle in _sum(select, sums, hardware, "start", ""):
        sums.add(key, amounts, idle)
    lost = _sum(select, sums, hardware, "max(start, lost_from)", "lost_from IS NOT NULL AND")
    for key, amounts, _ in lost:
        sums.add_lost(key, amounts)
    return sums.view()


def _sum(
    select: Select,
    sums: Sums,
    hardware: Callable[..., tuple[str | None, str | None]],
    start: str,
    only: str,
) -> Iterator[tuple[Key, list[int], list[int]]]:
    """What was held, and left idle, from this `start` of each stay on."""
    by = sums.question.by
    sql = _SELECT.format(
        job="job" if "job" in by else "iif(job IS NULL, NULL, '')",
        where=_WHERE if "pool" in by or "gpu.model" in by else "NULL, NULL, NULL, NULL",
        days=_DAYS if "day" in by or "month" in by else "NULL, NULL",
        start=start,
        only=only,
    )
    for row in select(sql, {"since": sums.since, "until": sums.until}):
        pool, model = hardware(*row[3:7]) if row[3] else (None, None)
        names = pool if "pool" in by else None, model if "gpu.model" in by else None
        lasted = row[14] * 10**6 + row[15]
        for day, part in _by_day(row[7], row[8], row[12], row[13], lasted):
            dates = day if "day" in by else None, day and day[:7] if "month" in by else None
            idle = [int(amount * (part / lasted)) for amount in row[16:]]
            yield (*row[:3], *names, *dates), [units * part for units in row[9:12]], idle


def _by_day(
    first: int | None, last: int, stays: int, offsets: int, lasted: int
) -> Iterator[tuple[str | None, int]]:
    """The microseconds in each UTC day, of stays that began these `offsets` into the first."""
    if first is None:
        yield None, lasted
        return
    for day in range(first, last + 1):
        part = lasted if day == last else stays * _DAY - (offsets if day == first else 0)
        lasted -= part
        yield f"{datetime.fromtimestamp(day * 86_400, UTC):%F}", part


class _Hardware:
    def __init__(self, select: Select) -> None:
        self._select = select
        self._pools: dict[int | None, Pools] = {None: Pools(Config())}

    def of(
        self, node: str, asked: str | None, labels: str | None, config: int | None
    ) -> tuple[str | None, str | None]:
        """The pool and the GPU model. Of a node's pools, one that the job named comes first."""
        if config not in self._pools:
            ((text,),) = self._select("SELECT config FROM configs WHERE seq = ?", (config,))
            self._pools[config] = Pools(codec.decoder(Config).decode(text))
        known: dict[str, str] = msgspec.json.decode(labels or "{}")
        pools = self._pools[config].of_node(node, known)
        named = [name for name in (asked or "").split(",") if name in pools]
        return next(iter(named + pools), None), known.get(GPU_MODEL_LABEL)
