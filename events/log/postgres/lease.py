"""The right to write, which one daemon at a time holds. Only the database's clock expires it."""

from collections.abc import Callable
from typing import NamedTuple

import asyncpg

from allotd.events.log.postgres.connecting import Connection
from allotd.events.log.postgres.store import WAKE_UP, PostgresStore

_LOOK = """
    SELECT seq, epoch, CASE WHEN expires > clock_timestamp() THEN leader END, settled
    FROM allotd_head
"""
_EXPIRES = "clock_timestamp() + make_interval(secs => $3)"
_RENEW = f"""
    UPDATE allotd_head SET expires = {_EXPIRES}, settled = $4
    WHERE epoch = $1 AND leader = $2 RETURNING true
"""
_CLAIM = f"""
    UPDATE allotd_head SET epoch = epoch + 1, leader = $2, expires = {_EXPIRES}
    WHERE epoch = $1 AND ($4 OR expires <= clock_timestamp())
    RETURNING epoch, pg_notify('{WAKE_UP}', '')
"""
_RELEASE = f"""
    UPDATE allotd_head SET expires = '-infinity'
    WHERE epoch = $1 AND leader = $2 RETURNING pg_notify('{WAKE_UP}', '')
"""
# A transaction's `xmax` is on the row that it has changed and not yet committed.
_EVICT = """
    SELECT pg_terminate_backend(pid) FROM allotd_head, pg_stat_activity
    WHERE backend_xid = allotd_head.xmax AND usename = session_user
        AND epoch = $1 AND epoch > 0 AND expires <= clock_timestamp()
"""


class Term(NamedTuple):
    head: int
    epoch: int
    leader: str | None
    """The leader's URL, unless its lease has run out."""
    settled: int
    """The `seq` at which its scheduler had nothing to do when it last renewed, or -1."""


class Lease:
    """`changed` is called when there may be a new record or a new term. A call can be missed."""

    def __init__(
        self, store: PostgresStore, url: str, seconds: float, changed: Callable[[], None]
    ) -> None:
        self.seconds = seconds
        self.epoch = -1
        """The epoch of this daemon's last term as the leader."""
        self._store = store
        self._url = url
        self._changed = changed
        self._watching = store.channel(self._listen)
        self._holding = store.channel()

    async def look(self) -> Term:
        async with self._watching.use(self.seconds) as connection:
            (row,) = await connection.fetch(_LOOK)
        return Term(*row)

    async def claim(self, after: int, *, early: bool = False) -> bool:
        """Start the next term, if no rival is first. Unless `early`, this one must have run out."""
        async with self._holding.use(self.seconds) as connection:
            await connection.execute(f"SET lock_timeout = {round(self.seconds * 100)}")
            try:
                epoch = await connection.fetchval(_CLAIM, after, self._url, self.seconds, early)
            except asyncpg.LockNotAvailableError:
                # The row is held by a daemon that froze in mid-commit. Ending its session rolls
                # that back.
                await connection.execute(_EVICT, after)
                return False
            await connection.execute("RESET lock_timeout")
        if epoch:
            self.epoch = self._store.epoch = epoch
            self._store.in_doubt = False
        return bool(epoch)

    async def renew(self, settled: int = -1) -> bool:
        """Extend this daemon's term, even one that has run out, unless another has begun."""
        if self._store.in_doubt:
            return False
        async with self._holding.use(self.seconds) as connection:
            held = await connection.fetchval(_RENEW, self.epoch, self._url, self.seconds, settled)
        return bool(held)

    async def release(self) -> None:
        async with self._holding.use(self.seconds) as connection:
            await connection.execute(_RELEASE, self.epoch, self._url)

    async def _listen(self, connection: Connection) -> None:
        await connection.add_listener(WAKE_UP, lambda *_: self._changed())
