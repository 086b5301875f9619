"""Sums usage from the index's table of stays."""

from collections.abc import Callable, Iterable
from typing import Any

from allotd.projections.history.usage import Question, Sums, UsageView

# A size times a duration can overflow, so the durations are summed for each size.
_SELECT = """
SELECT queue, user, {job}, cpu, memory, gpu, sum(lasted / 1000000), sum(lasted % 1000000),
    total(1.0 * idle_cpu * (lasted / 1000)), total(1.0 * idle_memory * (lasted / 1000)),
    total(1.0 * idle_gpu * (lasted / 1000))
FROM (
    SELECT *, min(stop, :until) - max(start, :since) AS lasted FROM stays
    WHERE stop > :since AND start < :until AND stop > start AND :until > :since
)
GROUP BY 1, 2, 3, 4, 5, 6
"""


def sum_usage(select: Callable[[str, Any], Iterable[Any]], question: Question) -> UsageView:
    sums = Sums(question)
    sql = _SELECT.format(job="job" if "job" in question.by else "iif(job IS NULL, NULL, '')")
    for row in select(sql, {"since": sums.since, "until": sums.until}):
        lasted = row[6] * 10**6 + row[7]
        sums.add(row[:3], [units * lasted for units in row[3:6]], map(int, row[8:]))
    return sums.view()
