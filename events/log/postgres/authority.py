"""What the database knows of the cluster's TLS authority. None of it is secret."""

from typing import Any

from allotd.events.log.postgres.store import PostgresStore

_FRESH = "made > clock_timestamp() - interval '1 minute'"
_HOLDERS = """
    SELECT url FROM (SELECT holder FROM allotd_authority UNION SELECT leader FROM allotd_head)
    AS known (url) WHERE url LIKE 'https://%'
"""


class AuthorityTable:
    def __init__(self, store: PostgresStore) -> None:
        self._channel = store.channel()

    async def certificate(self) -> bytes | None:
        found = await self._run("SELECT certificate FROM allotd_authority")
        return found[0] if found else None

    async def agree_on(self, certificate: bytes) -> bytes:
        """The cluster's certificate, which is this one if it has none yet."""
        offer = "INSERT INTO allotd_authority VALUES (true, $1) ON CONFLICT DO NOTHING"
        await self._run(offer, certificate)
        return await self.certificate() or certificate

    async def note_holder(self, url: str) -> None:
        await self._run("UPDATE allotd_authority SET holder = $1", url)

    async def holders(self) -> list[str]:
        """The daemons to ask for the key: the last that started with it, and the last leader."""
        return await self._run(_HOLDERS)

    async def announce(self, sha256: str) -> None:
        await self._run(f"DELETE FROM allotd_newcomers WHERE NOT {_FRESH}")
        await self._run("INSERT INTO allotd_newcomers VALUES ($1)", sha256)

    async def redeem(self, sha256: str) -> bool:
        """Whether this was announced just now. It is good once."""
        sql = f"DELETE FROM allotd_newcomers WHERE sha256 = $1 AND {_FRESH} RETURNING true"
        return bool(await self._run(sql, sha256))

    async def _run(self, sql: str, *values: object) -> list[Any]:
        """Returns the first column."""
        async with self._channel.use() as connection:
            return [row[0] for row in await connection.fetch(sql, *values)]
