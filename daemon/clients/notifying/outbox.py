"""The messages for one URL of the admin's file. A server that hangs holds up only its own."""

import asyncio
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import NamedTuple

import apprise
import structlog

_LOOK_SECONDS = 0.2
_SAVE_SECONDS = 1
_LONGEST_PAUSE_SECONDS = 600
_TRIES_IN_ORDER = 10
_MOST_UNSENT = 10_000
# With a deadline of its own, Apprise would use a shared pool. Each request still has its timeout.
_IN_THIS_THREAD = apprise.AppriseAsset(async_mode=False, service_timeout=0)

log = structlog.get_logger()


class Message(NamedTuple):
    """`position` is that of its destination among those of `user`, where None is the admins."""

    user: str | None
    position: int
    title: str
    body: str
    tries: int = 0


class Outbox:
    """Users take turns, and one whose message fails is tried again later."""

    def __init__(
        self, urls_of: Callable[[str | None], tuple[str, ...]], save: Callable[[], None]
    ) -> None:
        self._urls_of, self._save = urls_of, save
        self._unsent: dict[str | None, deque[Message]] = {}
        self._retry_at: dict[str | None, float] = {}
        # A shared pool could be filled by the servers that hang.
        self._thread = ThreadPoolExecutor(1, "notify")

    def __iter__(self) -> Iterator[Message]:
        return (message for messages in self._unsent.values() for message in messages)

    def add(self, message: Message) -> None:
        messages = self._unsent.setdefault(message.user, deque())
        if len(messages) < _MOST_UNSENT:
            messages.append(message)
        else:
            log.error("a message is dropped, as too many wait", title=message.title)

    async def run(self) -> None:
        now = asyncio.get_running_loop().time
        saved_at, is_saved = now(), True
        while True:
            due = [user for user in self._unsent if self._retry_at.get(user, 0) <= now()]
            if not is_saved and (not due or now() - saved_at > _SAVE_SECONDS):
                self._save()
                saved_at, is_saved = now(), True
            for user in due:
                await self._send_next(user)
                is_saved = False
            await asyncio.sleep(0 if due else _LOOK_SECONDS)

    async def _send_next(self, user: str | None) -> None:
        messages, urls = self._unsent[user], self._urls_of(user)
        message = messages[0]
        if message.position >= len(urls) or await self._deliver(urls[message.position], message):
            messages.popleft()
            if not messages:
                del self._unsent[user]
            return
        log.warning("a message was not sent, and will be tried again", title=message.title)
        pause = min(2 ** min(message.tries, _TRIES_IN_ORDER), _LONGEST_PAUSE_SECONDS)
        self._retry_at[user] = asyncio.get_running_loop().time() + pause
        messages[0] = message._replace(tries=message.tries + 1)
        # The server may be refusing just this one.
        if message.tries >= _TRIES_IN_ORDER:
            messages.rotate(-1)

    async def _deliver(self, url: str, message: Message) -> bool:
        # As text, so that Apprise escapes it for a destination that takes HTML.
        notify = partial(
            apprise.Apprise(url, _IN_THIS_THREAD).notify, body_format=apprise.NotifyFormat.TEXT
        )
        loop = asyncio.get_running_loop()
        return bool(await loop.run_in_executor(self._thread, notify, message.body, message.title))
