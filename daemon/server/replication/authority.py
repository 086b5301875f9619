"""Daemons on one database share one authority, whose key is never in that database.

A daemon that lacks the key asks one that has it. It proves that it may write to the database, and
so could make itself an admin anyway, by first leaving the hash of a secret there.
"""

import asyncio
import ssl
from contextlib import suppress
from pathlib import Path

import aiohttp
import structlog
from aiohttp import hdrs, web

from allotd.api.auth.callers import digest, new_secret
from allotd.api.http.problems import problem
from allotd.daemon.server.tls.authority import KEY_FILE, Authority
from allotd.events import pins
from allotd.events.errors import Forbidden, StoreError, Unavailable
from allotd.events.log.postgres import PostgresStore
from allotd.events.log.postgres.authority import AuthorityTable

log = structlog.get_logger()

KEY_PATH = "/authority.key"

_PATIENCE_SECONDS = 30
_ASKING = aiohttp.ClientTimeout(total=3)


class SharedAuthority:
    def __init__(self, store: PostgresStore, folder: Path) -> None:
        self.table = AuthorityTable(store)
        self._folder = folder
        self._held: Authority | None = None

    async def obtain(self) -> Authority:
        """The cluster's authority, which is this daemon's if it has none yet."""
        file, brought = self._folder / KEY_FILE, Authority.load(self._folder)
        own = brought or Authority.generate()
        # The key is on disk before the database names it, so no crash can lose it.
        if await self.table.certificate() is None:
            own.save(self._folder)
        agreed = await self.table.agree_on(own.certificate)
        if agreed != own.certificate:
            if brought:
                raise StoreError(f"{file} is not the authority of this cluster. Move it away.")
            file.unlink(missing_ok=True)
            own = await self._fetch(agreed)
        self._held = own
        return own

    async def offer_at(self, url: str) -> None:
        if self._held:
            await self.table.note_holder(url)

    async def give(self, request: web.Request) -> web.Response:
        """The handler of KEY_PATH."""
        secret = request.headers.get(hdrs.AUTHORIZATION, "").removeprefix("Bearer ")
        try:
            if self._held and request.secure and await self.table.redeem(digest(secret)):
                log.info("gave the authority's key to a new daemon", address=request.remote)
                return web.Response(body=self._held.secret)
        except StoreError:
            return problem(Unavailable.status, "the database can't be used now")
        return problem(Forbidden.status, "only this cluster's daemons may have the key")

    async def _fetch(self, certificate: bytes) -> Authority:
        tls = pins.trust(pins.pin_of(certificate), certificate, None)
        log.info("asking the other daemons for the authority's key")
        with suppress(TimeoutError):
            async with asyncio.timeout(_PATIENCE_SECONDS):
                while True:
                    for url in await self.table.holders():
                        if secret := await self._ask(url, tls):
                            return Authority(secret)
                    await asyncio.sleep(0.5)
        raise StoreError(
            "no daemon that has the key of this cluster's authority answers. Start one, or copy "
            f"its {KEY_FILE} to {self._folder}. If the key is lost, empty the table "
            "allotd_authority, and start with --tls."
        )

    async def _ask(self, url: str, tls: ssl.SSLContext) -> bytes | None:
        secret = new_secret()
        await self.table.announce(digest(secret))
        headers = {hdrs.AUTHORIZATION: f"Bearer {secret}"}
        with suppress(aiohttp.ClientError, TimeoutError):
            async with (
                aiohttp.ClientSession(timeout=_ASKING, headers=headers) as session,
                session.post(url + KEY_PATH, ssl=tls, allow_redirects=False) as answer,
            ):
                return await answer.read() if answer.status == 200 else None
        return None
