"""The last of each ended task's output, so that it outlives its node."""

from collections.abc import Sequence
from itertools import chain

from allotd.events import limits
from allotd.events.log.sidecar.database import Database


class Tails:
    def __init__(self, database: Database) -> None:
        self._run = database.run

    async def put(self, tails: Sequence[tuple[str, int, bytes]], now: float) -> None:
        """Each is an allocation, the offset of its first byte, and its bytes."""
        rows = {id: (id, start, now, len(data), data) for id, start, data in tails}
        marks = ", ".join(
            f"(${n + 1}, ${n + 2}, ${n + 3}, ${n + 4}, ${n + 5})"
            for n in range(0, 5 * len(rows), 5)
        )
        insert = f"""INSERT INTO allotd_tails VALUES {marks} ON CONFLICT (allocation) DO UPDATE
            SET start = excluded.start, stored = excluded.stored,
                size = excluded.size, data = excluded.data"""
        if rows:
            await self._run(insert, *chain.from_iterable(rows.values()))

    async def get(self, allocation: str) -> tuple[int, bytes] | None:
        select = "SELECT start, data FROM allotd_tails WHERE allocation = $1"
        return next(((start, data) for start, data in await self._run(select, allocation)), None)

    async def trim(self, now: float) -> None:
        """Delete the oldest, down to the limits on age and on size."""
        select = """SELECT max(stored) FROM (
            SELECT stored,
                sum(size + 256) OVER (ORDER BY stored DESC ROWS UNBOUNDED PRECEDING) AS kept
            FROM allotd_tails) AS sums WHERE kept > $1"""
        ((too_much,),) = await self._run(select, limits.ALL_TAILS_BYTES)
        oldest = max(too_much or 0, now - limits.TAIL_SECONDS)
        await self._run("DELETE FROM allotd_tails WHERE stored <= $1", float(oldest))
