"""HTTP and WebSockets through aiohttp, for programs that do several things at once."""

import asyncio
import ssl
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, nullcontext

import aiohttp
from yarl import URL

from allotd.api.client.credentials import Credentials
from allotd.api.client.streams import FRAME_BYTES, HEARTBEAT_SECONDS, Socket
from allotd.api.client.transport import (
    CONNECT_SECONDS,
    DOUBT_SECONDS,
    PROBE_SECONDS,
    Answer,
    Attempts,
    Transport,
    Unreachable,
    not_connected,
    not_trusted,
)
from allotd.events import pins


class ConcurrentTransport(Transport):
    def __init__(self, credentials: Credentials, timeout: float, patience: float) -> None:
        super().__init__(credentials, timeout, patience)
        ca_file = credentials.ca_file
        self._tls = ssl.create_default_context(cafile=ca_file) if ca_file else True
        self._pinned: dict[str, ssl.SSLContext] = {}
        self._session: aiohttp.ClientSession | None = None

    async def close(self) -> None:
        if self._session:
            await self._session.close()
            self._session = None

    async def request(
        self,
        method: str,
        path: str,
        query: Mapping[str, object] | None = None,
        body: bytes | None = None,
        *,
        wait: float = 0,
        repeatable: bool = True,
        headers: Mapping[str, str] | None = None,
    ) -> bytes:
        attempts = Attempts(self, path, query, repeatable)
        while True:
            url = attempts.url
            try:
                async with self._watching(url, wait) if attempts.may_leave else nullcontext():
                    answer = await self._exchange(method, url, attempts.target, body, wait, headers)
                return attempts.body_of(answer)
            except Attempts.ERRORS as error:
                await asyncio.sleep(attempts.pause_after(error))

    async def connect(self, path: str) -> Socket:
        for _ in range(2):
            try:
                async with asyncio.timeout(self.timeout):
                    return await self._open_session().ws_connect(
                        URL(self.url + path, encoded=True),
                        headers=self.headers(),
                        heartbeat=HEARTBEAT_SECONDS,
                        max_msg_size=FRAME_BYTES,
                        ssl=await self._trust(self.url),
                    )
            except (aiohttp.ClientError, TimeoutError, Unreachable):
                # A plain request finds a daemon that answers, and gives the cause of a refusal.
                await self.request("GET", path)
        raise Unreachable(self.url, "it takes no WebSocket; a proxy must pass `Upgrade` on")

    def _open_session(self) -> aiohttp.ClientSession:
        if self._session is None:
            connector = aiohttp.TCPConnector(limit=0)
            self._session = aiohttp.ClientSession(connector=connector)
        return self._session

    async def _trust(self, url: str) -> ssl.SSLContext | bool:
        pin, ca_file = self.credentials.pin, self.credentials.ca_file
        if not (pin and url.startswith("https")):
            return self._tls
        if url not in self._pinned:
            try:
                self._pinned[url] = pins.trust(pin, await _authority_at(url), ca_file)
            except pins.WrongAuthority as error:
                raise Unreachable(url, str(error), sent=False, lasting=True) from None
        return self._pinned[url]

    @asynccontextmanager
    async def _watching(self, url: str, wait: float) -> AsyncIterator[None]:
        """Leave a daemon that is frozen."""

        async def watch() -> None:
            await asyncio.sleep(wait)
            try:
                while True:
                    await asyncio.sleep(DOUBT_SECONDS)
                    async with asyncio.timeout(PROBE_SECONDS):
                        await self._exchange("GET", url, "/healthz", None, 0)
            except TimeoutError:
                limit.reschedule(0)
            except Unreachable:
                pass  # It is closing. The request has its own answer, or failure, on the way.

        try:
            async with asyncio.timeout(None) as limit:
                watcher = asyncio.create_task(watch())
                try:
                    yield
                finally:
                    watcher.cancel()
        except TimeoutError:
            raise Unreachable(url, "it has stopped answering") from None

    async def _exchange(
        self,
        method: str,
        url: str,
        target: str,
        body: bytes | None,
        wait: float,
        headers: Mapping[str, str] | None = None,
    ) -> Answer:
        seconds = self.timeout + wait
        try:
            async with self._open_session().request(
                method,
                URL(url + target, encoded=True),
                data=aiohttp.BytesPayload(body) if body else None,
                headers={**self.headers(body), **(headers or {})},
                timeout=aiohttp.ClientTimeout(total=seconds, sock_connect=CONNECT_SECONDS),
                allow_redirects=False,
                ssl=await self._trust(url),
            ) as response:
                retry_after = response.headers.get("Retry-After", "")
                return Answer(response.status, response.reason, retry_after, await response.read())
        except aiohttp.ClientConnectorCertificateError as error:
            self._pinned.pop(url, None)  # The daemon may have changed how it serves.
            raise not_trusted(url, error.certificate_error) from error
        except (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError) as error:
            raise not_connected(url, error.__cause__ or error) from error
        except TimeoutError as error:
            raise Unreachable(url, f"it was silent for {seconds:g}s") from error
        except aiohttp.ClientError as error:
            raise Unreachable(url, str(error) or type(error).__name__) from error


async def _authority_at(url: str) -> bytes | None:
    """The daemon is not trusted yet, so it is sent no token, and little is read."""
    limit = aiohttp.ClientTimeout(total=3 * CONNECT_SECONDS, sock_connect=CONNECT_SECONDS)
    try:
        async with (
            aiohttp.ClientSession(timeout=limit, auto_decompress=False) as session,
            session.get(url + pins.AUTHORITY_PATH, ssl=False, allow_redirects=False) as response,
        ):
            fits = 0 < (response.content_length or 0) <= pins.AUTHORITY_BYTES
            return await response.read() if response.status == 200 and fits else None
    except (aiohttp.ClientError, TimeoutError) as error:
        raise not_connected(url, error.__cause__ or error) from error
