"""HTTP to a cluster's daemons: finding one that answers, and trying again where that is safe."""

import asyncio
import ssl
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager, nullcontext
from pathlib import Path
from urllib.parse import quote, urlencode

import aiohttp
import msgspec
import tenacity
from yarl import URL

from allotd.api.client.streams import FRAME_BYTES, HEARTBEAT_SECONDS, Socket
from allotd.events import pins
from allotd.events.errors import Invalid, Overloaded, Unavailable, refusal_for
from allotd.events.headers import WRITTEN

_CONNECT_SECONDS = 3
_DOUBT_SECONDS = 1
_PROBE_SECONDS = 2
_backoff = tenacity.wait_random_exponential(multiplier=0.1, max=2)


class Unreachable(ConnectionError):
    """No daemon answered. Unless `sent` is false, a write may have taken effect."""

    def __init__(self, url: str, cause: str, *, sent: bool = True, lasting: bool = False) -> None:
        super().__init__(f"no answer from {url}: {cause}")
        self.sent = sent
        self.lasting = lasting


class _Problem(msgspec.Struct):
    detail: str
    index: int | None = None


def route(*segments: str) -> str:
    """A path under /v1 in which each id stays one segment."""
    return "/v1/" + "/".join(quote(segment, safe="") for segment in segments)


def parse_urls(urls: str | Sequence[str]) -> list[str]:
    """One or more URLs, or one string of them with commas. `host:port` means HTTP."""
    given = [url.strip() for url in (urls.split(",") if isinstance(urls, str) else urls)]
    parsed = []
    for text in filter(None, given):
        try:
            url = URL(text if "://" in text else f"http://{text}")
        except ValueError:
            url = URL()
        if url.scheme not in ("http", "https") or not url.host or url.user:
            raise Invalid(f"{text!r} is not a daemon's URL, such as http://127.0.0.1:7480")
        parsed.append(str(url.with_query(None).with_fragment(None)).rstrip("/"))
    if not parsed:
        raise Invalid("no daemon's URL is given: set ALLOTD_URL")
    return parsed


class Transport:
    def __init__(
        self,
        urls: str | Sequence[str],
        token: str,
        ca_file: Path | str | None,
        timeout: float,
        patience: float,
    ) -> None:
        if not (token.isascii() and token.isprintable()):
            raise Invalid("the token holds characters that no token has; copy it again")
        self.urls = parse_urls(urls)
        self.url = self.urls[0]
        self._headers = {"Authorization": f"Bearer {token}"}
        self.token, self.ca_file = token, ca_file
        self.pin = pins.split(token)[1]
        for url in self.urls:
            pins.check_encrypted(url, token)
        self._tls = ssl.create_default_context(cafile=ca_file) if ca_file else True
        self._pinned: dict[str, ssl.SSLContext] = {}
        self._timeout = timeout
        self.patience = patience
        self.written = 0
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
        """The answer's body. `wait` is how long the daemon may rightly hold the request."""
        given = {name: value for name, value in (query or {}).items() if value is not None}
        target = f"{path}?{urlencode(given, quote_via=quote)}" if given else path
        asked_pause = 0.0
        may_leave = repeatable and len(self.urls) > 1

        async def attempt() -> bytes:
            nonlocal asked_pause
            url, asked_pause = self.url, 0
            try:
                async with self._watching(url, wait) if may_leave else nullcontext():
                    response, answer = await self._exchange(
                        method, url, target, body, wait, headers
                    )
                if response.status < 300:
                    return answer
                if (retry_after := response.headers.get("Retry-After", "")).isdecimal():
                    asked_pause = int(retry_after)
                raise _failure(url, response, answer)
            except (Unreachable, Unavailable):
                self.url = self.urls[(self.urls.index(url) + 1) % len(self.urls)]
                raise

        def may_retry(error: BaseException) -> bool:
            if isinstance(error, Unreachable):
                permanent = error.lasting and len(self.urls) == 1
                return (repeatable or not error.sent) and not permanent
            return isinstance(error, Overloaded) or (repeatable and isinstance(error, Unavailable))

        def pause(state: tenacity.RetryCallState) -> float:
            others_untried = state.attempt_number < len(self.urls)
            return asked_pause + (0 if others_untried else _backoff(state))

        def give_up(state: tenacity.RetryCallState) -> bool:
            late = tenacity.stop_before_delay(self.patience)(state)
            return late and state.attempt_number >= len(self.urls)

        retrying = tenacity.AsyncRetrying(
            retry=tenacity.retry_if_exception(may_retry), wait=pause, stop=give_up, reraise=True
        )
        return await retrying(attempt)

    async def connect(self, path: str) -> Socket:
        """A WebSocket."""
        for _ in range(2):
            try:
                async with asyncio.timeout(self._timeout):
                    return await self._open_session().ws_connect(
                        URL(self.url + path, encoded=True),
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
            self._session = aiohttp.ClientSession(connector=connector, headers=self._headers)
        return self._session

    async def _trust(self, url: str) -> ssl.SSLContext | bool:
        if not (self.pin and url.startswith("https")):
            return self._tls
        if url not in self._pinned:
            try:
                self._pinned[url] = pins.trust(self.pin, await _authority_at(url), self.ca_file)
            except pins.WrongAuthority as error:
                raise Unreachable(url, str(error), sent=False, lasting=True) from None
        return self._pinned[url]

    @asynccontextmanager
    async def _watching(self, url: str, wait: float) -> AsyncIterator[None]:
        """Leave a daemon that is frozen, which unlike a slow one does not answer /healthz."""

        async def watch() -> None:
            await asyncio.sleep(wait)
            try:
                while True:
                    await asyncio.sleep(_DOUBT_SECONDS)
                    async with asyncio.timeout(_PROBE_SECONDS):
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
    ) -> tuple[aiohttp.ClientResponse, bytes]:
        seconds = self._timeout + wait
        written = {WRITTEN: str(self.written)} if self.written else {}
        try:
            async with self._open_session().request(
                method,
                URL(url + target, encoded=True),
                data=aiohttp.BytesPayload(body, content_type="application/json") if body else None,
                headers={**written, **(headers or {})},
                timeout=aiohttp.ClientTimeout(total=seconds, sock_connect=_CONNECT_SECONDS),
                allow_redirects=False,
                ssl=await self._trust(url),
            ) as response:
                return response, await response.read()
        except aiohttp.ClientConnectorCertificateError as error:
            self._pinned.pop(url, None)  # The daemon may have changed how it serves.
            cause = f"its certificate is not trusted ({error.certificate_error})"
            raise Unreachable(url, cause, sent=False, lasting=True) from error
        except (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError) as error:
            raise _not_connected(url, error) from error
        except TimeoutError as error:
            raise Unreachable(url, f"it was silent for {seconds:g}s") from error
        except aiohttp.ClientError as error:
            raise Unreachable(url, str(error) or type(error).__name__) from error


async def _authority_at(url: str) -> bytes | None:
    """The daemon is not trusted yet, so it is sent no token, and little is read."""
    limit = aiohttp.ClientTimeout(total=3 * _CONNECT_SECONDS, sock_connect=_CONNECT_SECONDS)
    try:
        async with (
            aiohttp.ClientSession(timeout=limit, auto_decompress=False) as session,
            session.get(url + pins.AUTHORITY_PATH, ssl=False, allow_redirects=False) as response,
        ):
            fits = 0 < (response.content_length or 0) <= pins.AUTHORITY_BYTES
            return await response.read() if response.status == 200 and fits else None
    except (aiohttp.ClientError, TimeoutError) as error:
        raise _not_connected(url, error) from error


def _not_connected(url: str, error: Exception) -> Unreachable:
    refused = isinstance(error.__cause__, ConnectionRefusedError)
    detail = str(error.__cause__ or error) or "it is silent"
    cause = "nothing listens there" if refused else f"can't connect ({detail})"
    return Unreachable(url, cause, sent=False)


def _failure(url: str, response: aiohttp.ClientResponse, answer: bytes) -> Exception:
    try:
        problem = msgspec.json.decode(answer, type=_Problem)
    except msgspec.DecodeError:
        cause = f"{response.status} {response.reason} came from something that is not allotd"
        return Unreachable(url, cause, lasting=response.status < 500 and response.status != 429)
    return refusal_for(response.status)(problem.detail, problem.index)
