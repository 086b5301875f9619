"""HTTP through the standard library, for commands that would end before aiohttp had loaded."""

import http.client
import select
import ssl
import time
from collections.abc import Mapping
from contextlib import closing, suppress
from urllib.parse import urlsplit

from allotd.api.client.credentials import Credentials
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
from allotd.events.errors import Invalid

_ERRORS = OSError, http.client.HTTPException


class BlockingTransport(Transport):
    """Its coroutines never yield, so they need no event loop."""

    def __init__(self, credentials: Credentials, timeout: float, patience: float) -> None:
        super().__init__(credentials, timeout, patience)
        self._idle: dict[str, http.client.HTTPConnection] = {}

    async def close(self) -> None:
        while self._idle:
            self._idle.popitem()[1].close()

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
        return self.fetch(Attempts(self, path, query, repeatable), method, body, wait, headers)

    def fetch(
        self,
        attempts: Attempts,
        method: str,
        body: bytes | None = None,
        wait: float = 0,
        headers: Mapping[str, str] | None = None,
    ) -> bytes:
        while True:
            sent = {**self.headers(body), **(headers or {})}
            try:
                return attempts.body_of(self._exchange(attempts, method, body, wait, sent))
            except Attempts.ERRORS as error:
                time.sleep(attempts.pause_after(error))

    def _exchange(
        self,
        attempts: Attempts,
        method: str,
        body: bytes | None,
        wait: float,
        headers: Mapping[str, str],
    ) -> Answer:
        url, seconds = attempts.url, self.timeout + wait
        connection = self._idle.pop(url, None)
        # One that can be read while it is idle has been closed by the daemon.
        if connection is None or connection.sock is None or _can_read(connection, 0):
            connection = self._connect(url, CONNECT_SECONDS)
        try:
            connection.sock.settimeout(seconds)
            connection.request(method, urlsplit(url).path + attempts.target, body, headers)
            if attempts.may_leave:
                self._watch(url, connection, wait)
            response = connection.getresponse()
            retry_after = response.headers.get("Retry-After", "")
            answer = Answer(response.status, response.reason, retry_after, response.read())
        except _ERRORS as error:
            connection.close()
            is_silent = isinstance(error, TimeoutError)
            raise Unreachable(
                url, "it has stopped answering" if is_silent else str(error)
            ) from None
        self._idle[url] = connection
        return answer

    def _watch(self, url: str, connection: http.client.HTTPConnection, wait: float) -> None:
        """Returns when the answer begins, and raises if the daemon freezes first."""
        deadline = time.monotonic() + self.timeout + wait
        while not _can_read(connection, wait + DOUBT_SECONDS):
            if time.monotonic() > deadline:
                raise TimeoutError
            wait = 0
            with suppress(ConnectionError), closing(self._connect(url, PROBE_SECONDS)) as probe:
                probe.request("GET", f"{urlsplit(url).path}/healthz")
                probe.getresponse()

    def _connect(self, url: str, seconds: float) -> http.client.HTTPConnection:
        try:
            return _connect(url, seconds, self._trust(url) if url.startswith("https") else None)
        except ssl.SSLCertVerificationError as error:
            raise not_trusted(url, error.verify_message) from None
        except pins.WrongAuthority as error:
            raise Unreachable(url, str(error), sent=False, lasting=True) from None
        except _ERRORS as error:
            raise not_connected(url, error) from None

    def _trust(self, url: str) -> ssl.SSLContext:
        pin, ca_file = self.credentials.pin, self.credentials.ca_file
        offered = _authority_at(url) if pin else None
        try:
            return pins.trust(pin, offered, ca_file)
        except OSError as error:
            raise Invalid(f"can't use the CA file {ca_file}: {error.strerror}") from None


def _connect(url: str, seconds: float, tls: ssl.SSLContext | None) -> http.client.HTTPConnection:
    host = urlsplit(url).netloc
    connection = (
        http.client.HTTPSConnection(host, timeout=seconds, context=tls)
        if tls
        else http.client.HTTPConnection(host, timeout=seconds)
    )
    connection.connect()
    return connection


def _can_read(connection: http.client.HTTPConnection, seconds: float) -> bool:
    return bool(select.select([connection.sock], [], [], seconds)[0])


def _authority_at(url: str) -> bytes | None:
    """The daemon is not trusted yet, so it is sent no token, and little is read."""
    anyone = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    anyone.check_hostname, anyone.verify_mode = False, ssl.CERT_NONE
    with closing(_connect(url, CONNECT_SECONDS, anyone)) as connection:
        connection.request("GET", urlsplit(url).path + pins.AUTHORITY_PATH)
        response = connection.getresponse()
        return response.read(pins.AUTHORITY_BYTES) if response.status == 200 else None
