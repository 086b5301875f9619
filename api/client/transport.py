"""What both ways of speaking HTTP share: which daemon to ask, and when to try again."""

import json
import random
import time
from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import TYPE_CHECKING, NamedTuple
from urllib.parse import quote, urlencode

from allotd.api.client import sessions
from allotd.api.client.credentials import Credentials
from allotd.events.errors import Overloaded, Unauthenticated, Unavailable, refusal_for
from allotd.events.headers import WRITTEN

if TYPE_CHECKING:
    from allotd.api.client.streams import Socket

CONNECT_SECONDS = 3
# A daemon that is frozen, unlike one that is slow, does not answer /healthz either.
DOUBT_SECONDS, PROBE_SECONDS = 1, 2
_FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 0.1, 2


class Unreachable(ConnectionError):
    """No daemon answered. Unless `sent` is false, a write may have taken effect."""

    def __init__(self, url: str, cause: str, *, sent: bool = True, lasting: bool = False) -> None:
        super().__init__(f"no answer from {url}: {cause}")
        self.sent = sent
        self.lasting = lasting


def route(*segments: str) -> str:
    """A path under /v1 in which each id stays one segment."""
    return "/v1/" + "/".join(quote(segment, safe="") for segment in segments)


def not_connected(url: str, cause: BaseException) -> Unreachable:
    refused = isinstance(cause, ConnectionRefusedError)
    text = "nothing listens there" if refused else f"can't connect ({str(cause) or 'it is silent'})"
    return Unreachable(url, text, sent=False)


def not_trusted(url: str, cause: object) -> Unreachable:
    return Unreachable(url, f"its certificate is not trusted ({cause})", sent=False, lasting=True)


class Answer(NamedTuple):
    status: int
    reason: str | None
    retry_after: str
    body: bytes


class Transport(ABC):
    """`url` is the daemon that it asks first, and `written` the `seq` of its latest write."""

    def __init__(self, credentials: Credentials, timeout: float, patience: float) -> None:
        self.credentials, self.timeout, self.patience = credentials, timeout, patience
        self.url = credentials.urls[0]
        self.written = credentials.seq

    @abstractmethod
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

    @abstractmethod
    async def close(self) -> None: ...

    def renew(self) -> bool:
        """Get a new session, if the last came from a login service."""
        if path := self.credentials.socket:
            renewed = sessions.ask(path, sessions.RENEW)
            self.credentials = self.credentials._replace(token=renewed.token)
            self.written = max(self.written, renewed.seq)
        return bool(path)

    async def connect(self, path: str) -> "Socket":
        raise NotImplementedError("a WebSocket needs an event loop")

    def headers(self, body: bytes | None = None) -> dict[str, str]:
        headers = {"Authorization": f"Bearer {self.credentials.token}"}
        if self.written:
            headers[WRITTEN] = str(self.written)
        if body:
            headers["Content-Type"] = "application/json"
        return headers


class Attempts:
    """One request's attempts. It has no I/O but the clock, so both transports can follow it."""

    ERRORS = Unreachable, Unavailable, Overloaded, Unauthenticated

    def __init__(
        self, transport: Transport, path: str, query: Mapping[str, object] | None, repeatable: bool
    ) -> None:
        given = {name: _plain(value) for name, value in (query or {}).items() if value is not None}
        self.target = f"{path}?{urlencode(given, quote_via=quote)}" if given else path
        self.url = transport.url
        self._transport, self._urls = transport, transport.credentials.urls
        self._repeatable = repeatable
        self.may_leave = repeatable and len(self._urls) > 1
        """Whether a daemon that has frozen is left before the request's time is up."""
        self._deadline = time.monotonic() + transport.patience
        self._failures = self._asked_pause = 0
        self._has_renewed = False

    def body_of(self, answer: Answer) -> bytes:
        if answer.status < 300:
            return answer.body
        self._asked_pause = int(answer.retry_after) if answer.retry_after.isdecimal() else 0
        try:
            problem = json.loads(answer.body)
            refusal = refusal_for(answer.status)(str(problem["detail"]), problem.get("index"))
        except (ValueError, LookupError, TypeError):
            cause = f"{answer.status} {answer.reason} came from something that is not allotd"
            lasting = answer.status < 500 and answer.status != 429
            raise Unreachable(self.url, cause, lasting=lasting) from None
        raise refusal

    def pause_after(self, error: Exception) -> float:
        """The seconds until the next attempt. If there is to be none, it raises the error."""
        if isinstance(error, Unauthenticated):
            if self._has_renewed or not self._transport.renew():
                raise error
            self._has_renewed = True
            return 0
        self._failures += 1
        if not isinstance(error, Overloaded):
            self._transport.url = self._urls[(self._urls.index(self.url) + 1) % len(self._urls)]
        self.url, pause, self._asked_pause = self._transport.url, float(self._asked_pause), 0
        has_tried_all = self._failures >= len(self._urls)
        if has_tried_all:
            longest = _FIRST_PAUSE_SECONDS * 2 ** min(self._failures - 1, 16)
            pause += random.uniform(0, min(longest, _LONGEST_PAUSE_SECONDS))
        is_late = has_tried_all and time.monotonic() + pause >= self._deadline
        if is_late or not self._is_worth_repeating(error):
            raise error
        return pause

    def _is_worth_repeating(self, error: Exception) -> bool:
        if isinstance(error, Unreachable):
            is_hopeless = error.lasting and len(self._urls) == 1
            return (self._repeatable or not error.sent) and not is_hopeless
        return self._repeatable or isinstance(error, Overloaded)


def _plain(value: object) -> object:
    return str(value).lower() if isinstance(value, bool) else value
