"""Runs a case at two sizes, and says what grew too fast."""

import asyncio
from collections import Counter
from dataclasses import dataclass
from unittest.mock import patch

from allotd.events import limits
from tests.stalls.cases import Scene
from tests.stalls.meter import MeteredWriter, name_of
from tests.support.builders import event

FACTOR = 10
# Linear work grows by FACTOR, and quadratic by its square. Sorting falls just above the first.
SLACK = 2.0
_RETENTION_SECONDS = 86_401


@dataclass
class Cost:
    bytes_posted: int
    parts: dict[str, Counter]


async def cost_of(case, size):
    """The repeated events, a small write, a task's end, and the archiving of all that ended."""
    writer, scene = MeteredWriter(), Scene(case, size)
    await scene.build(writer)
    writer.start_counting()
    # A limit bounds the work of real sizes, so it shrinks with them.
    with patch.object(limits, "BATCH_EFFECTS", 10 * size):
        await writer.post(*scene.repeated())
    before = len(writer.turns)
    await writer.post(event("node.updated", "n1", {"usage": {"cpu": 1}}))
    small = sum(writer.turns[before:], Counter())
    ends = [
        event("allocation.ended", id, {"outcome": "succeeded"})
        for id in writer.state.attempts.get("running0", ())
    ]
    await writer.post(*ends)
    await writer.advance(_RETENTION_SECONDS)
    parts = {
        "the longest turn": max(writer.turns, key=Counter.total),
        "a small write": small,
        "all turns": sum(writer.turns, Counter()),
    }
    return Cost(writer.bytes_posted, parts)


def findings(case, size):
    """A line for each cost that grew faster than both the cluster and the input."""
    small, large = (asyncio.run(cost_of(case, each)) for each in (size, FACTOR * size))
    allowed = SLACK * max(FACTOR, large.bytes_posted / small.bytes_posted)
    found = []
    for part, calls in large.parts.items():
        before = small.parts[part]
        if (growth := calls.total() / before.total()) > allowed:
            excess = Counter({code: n - FACTOR * before[code] for code, n in calls.items()})
            where = ", ".join(name_of(code) for code, _ in excess.most_common(4))
            found.append(f"{part} grew {growth:.0f} times, to {calls.total():,} calls, in {where}")
    return found
