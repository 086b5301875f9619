"""A small blocking client. The full one takes longer to import than these commands take to run."""

import getpass
import http.client
import json
import os
import ssl
import time
from collections.abc import Iterator
from contextlib import closing, suppress
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import SplitResult, quote, urlencode, urlsplit

from allotd.daemon.clients.slurm.messages import Failure
from allotd.events import pins
from allotd.events.errors import Invalid, NotFound, Overloaded, Unavailable, refusal_for
from allotd.events.headers import WRITTEN

if TYPE_CHECKING:
    from allotd.api.client.transport import Transport

Json = dict[str, Any]
Event = tuple[str, str, Json]
"""Its type, subject and data."""

_PATIENCE_SECONDS = 15
_CONNECT_SECONDS = 3
_ANSWER_SECONDS = 60


class Daemon:
    """Every request is safe to repeat, so it outlasts a restart or a failover."""

    def __init__(self, like: "Transport | None" = None) -> None:
        """It is found by the environment, unless it is to be reached `like` the full client."""
        urls, self.token = (like.urls, like.token) if like else _credentials()
        self.urls = list(map(_checked, urls))
        for url in self.urls:
            pins.check_encrypted(url, self.token)
        self.ca_file = (like.ca_file if like else os.environ.get("ALLOTD_CA_FILE")) or None
        self._headers = {"Authorization": f"Bearer {self.token}"}
        self._connection: http.client.HTTPConnection | None = None

    @cached_property
    def caller(self) -> Json:
        return dict(self.get("whoami"))

    @property
    def account(self) -> str:
        """Whom the caller's jobs are listed under."""
        return str(self.caller["user"] or self.caller["name"])

    @cached_property
    def aliases(self) -> dict[str, str]:
        """Tools ask for jobs by login name. That stands for the token, if it names no user."""
        with suppress(KeyError, OSError):
            return {} if self.caller["user"] else {self.caller["name"]: getpass.getuser()}
        return {}

    def get(self, *segments: str, **query: object) -> Any:
        path = "/".join(quote(segment, safe="") for segment in segments)
        given = {name: _plain(value) for name, value in query.items() if value is not None}
        return self._request("GET", f"{path}?{urlencode(given, quote_via=quote)}")

    def find(self, *segments: str) -> Json | None:
        with suppress(NotFound):
            return dict(self.get(*segments))
        return None

    def items(self, kind: str, **query: object) -> Iterator[Json]:
        page = self.get(kind, limit=1000, **query)
        yield from page["items"]
        while page["next"] is not None:
            page = self.get(kind, limit=1000, after=page["next"], **query)
            yield from page["items"]

    def post(self, events: list[Event]) -> list[Json]:
        """All or none. Returns a result for each."""
        batch = [
            {"id": os.urandom(16).hex(), "type": type, "subject": subject, "data": data}
            for type, subject, data in events
        ]
        try:
            body = json.dumps(batch, ensure_ascii=False).encode()
        except UnicodeEncodeError:
            raise Invalid("a name, a path or an argument is not UTF-8") from None
        receipt = self._request("POST", "events", body, "application/json")
        self._headers[WRITTEN] = str(receipt["seq"])
        return list(receipt["results"])

    def upload(self, content: bytes) -> str:
        return str(self._request("POST", "attachments", content)["digest"])

    def _request(
        self, method: str, target: str, body: bytes = b"", media: str = "application/octet-stream"
    ) -> Any:
        deadline, attempt = time.monotonic() + _PATIENCE_SECONDS, 0
        while True:
            attempt += 1
            try:
                return self._exchange(method, target, body, media)
            except ssl.SSLCertVerificationError as error:
                cause = f"the certificate of {self.urls[0]} is not trusted"
                raise Failure(f"{cause}: {error.verify_message}") from None
            except pins.WrongAuthority as error:
                raise Failure(f"{self.urls[0]} is not trusted: {error}") from None
            except (OSError, http.client.HTTPException, Overloaded, Unavailable) as error:
                if time.monotonic() > deadline and attempt >= len(self.urls):
                    raise Failure(f"Unable to contact {self.urls[0]}: {error}") from None
                # A connection that lay idle may only have been closed.
                self._connection, self.urls = None, [*self.urls[1:], self.urls[0]]
                time.sleep(min(0.1 * (attempt - 1), 1))

    def _exchange(self, method: str, target: str, body: bytes, media: str) -> Any:
        connection = self._connection = self._connection or self._connect()
        path = f"{urlsplit(self.urls[0]).path}/v1/{target}"
        headers = self._headers | ({"Content-Type": media} if method == "POST" else {})
        connection.request(method, path, body or None, headers)
        response = connection.getresponse()
        try:
            answer = json.loads(response.read())
            if response.status < 300:
                return answer
            detail, index = answer["detail"], answer.get("index")
        except (ValueError, LookupError, TypeError):
            cause = f"{response.status} {response.reason} came from something that is not allotd"
            raise Unavailable(cause) from None
        raise refusal_for(response.status)(detail, index)

    def _connect(self) -> http.client.HTTPConnection:
        url = urlsplit(self.urls[0])
        connection = http.client.HTTPConnection(url.netloc, timeout=_CONNECT_SECONDS)
        if url.scheme == "https":
            pin = pins.split(self.token)[1]
            offered = _authority_at(url) if pin else None
            try:
                tls = pins.trust(pin, offered, self.ca_file)
            except OSError as error:
                raise Failure(f"can't use the CA file {self.ca_file}: {error.strerror}") from None
            connection = http.client.HTTPSConnection(
                url.netloc, timeout=_CONNECT_SECONDS, context=tls
            )
        connection.connect()
        connection.sock.settimeout(_ANSWER_SECONDS)
        return connection


def _authority_at(url: SplitResult) -> bytes | None:
    """The daemon is not trusted yet, so it is sent no token, and little is read."""
    anyone = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    anyone.check_hostname, anyone.verify_mode = False, ssl.CERT_NONE
    connection = http.client.HTTPSConnection(url.netloc, timeout=_CONNECT_SECONDS, context=anyone)
    with closing(connection):
        connection.request("GET", url.path + pins.AUTHORITY_PATH)
        response = connection.getresponse()
        return response.read(pins.AUTHORITY_BYTES) if response.status == 200 else None


def _plain(value: object) -> object:
    return str(value).lower() if isinstance(value, bool) else value


def _checked(text: str) -> str:
    url = text if "://" in text else f"http://{text}"
    with suppress(ValueError):
        parts = urlsplit(url)
        if parts.scheme in ("http", "https") and parts.hostname and parts.port != 0:
            return url
    raise Failure(f"{text!r} is not a daemon's URL, such as http://127.0.0.1:7480")


def _credentials() -> tuple[list[str], str]:
    urls = [url.strip().rstrip("/") for url in os.environ.get("ALLOTD_URL", "").split(",") if url]
    token = os.environ.get("ALLOTD_TOKEN", "")
    if file := os.environ.get("ALLOTD_TOKEN_FILE"):
        token = Path(file).read_text("utf-8-sig").strip().partition("\n")[0]
    if not (urls and token):
        from allotd.daemon.common.local import find_local_daemon

        # The local admin token is never sent to another daemon.
        if (local := find_local_daemon()) and urls in ([], [local.url]):
            urls, token = [local.url], token or local.token
    if not (urls and (token := token.strip())):
        raise Failure("set ALLOTD_URL and ALLOTD_TOKEN, or start a daemon here with `allotd up`")
    if not (token.isascii() and token.isprintable()):
        raise Failure("the token holds characters that no token has; copy it again")
    return urls, token
