"""A real daemon in this process, on loopback, and short ways to talk to it."""

import contextlib
import time

import aiohttp
import msgspec

from allotd.daemon.common.local import ADMIN_TOKEN_FILE
from allotd.daemon.server.serve import running
from allotd.daemon.server.settings import Settings
from allotd.projections.state.validate import validate
from tests.support.waits import until


class Clock:
    """The real time, until a test moves it on or freezes it."""

    def __init__(self, frozen_at=None):
        self._offset = 0.0
        self._frozen = frozen_at

    def __call__(self):
        return (self._frozen or time.time()) + self._offset

    def freeze(self):
        self._frozen = time.time()

    def advance(self, seconds):
        self._offset += seconds


class Answer(msgspec.Struct):
    status: int
    headers: object
    body: bytes

    @property
    def json(self):
        return msgspec.json.decode(self.body)


class Remote:
    """Talks to the daemon at `url`, as its admin unless a `token` is given."""

    url = token = session = None

    async def request(self, method, route, *, token=None, headers=None, **options):
        """Any answer, refusals too. `options` are aiohttp's: `json`, `data`, `params`."""
        async with self.open(method, route, token=token, headers=headers, **options) as response:
            return Answer(response.status, response.headers, await response.read())

    def open(self, method, route, *, token=None, headers=None, **options):
        """The response as a context manager, to be read bit by bit. `token=""` sends none."""
        token = self.token if token is None else token
        headers = {**({"Authorization": f"Bearer {token}"} if token else {}), **(headers or {})}
        return self.session.request(method, self.url + route, headers=headers, **options)

    async def get(self, route, *, token=None, **query):
        """The JSON of an answer that must be a 200."""
        params = {name: str(v).lower() if isinstance(v, bool) else v for name, v in query.items()}
        return _succeeded(await self.request("GET", route, token=token, params=params))

    async def items(self, route, **query):
        """A whole list, over all its pages."""
        page = await self.get(route, **query)
        items = page["items"]
        while page["next"] is not None:
            page = await self.get(route, **{**query, "after": page["next"]})
            items += page["items"]
        return items

    async def try_post(self, *events, token=None):
        return await self.request(
            "POST", "/v1/events", token=token, data=msgspec.json.encode(events)
        )

    async def post(self, *events, token=None):
        """The receipt of a batch that must be taken."""
        return _succeeded(await self.try_post(*events, token=token))

    async def issue(self, name, role, **fields):
        """A new token's secret."""
        body = {"name": name, "role": role, **fields}
        return _succeeded(await self.request("POST", "/v1/tokens", json=body))["token"]

    async def settle(self, timeout=20):
        """Wait until the scheduler has nothing to do. Gives `/v1/cluster`."""

        return await until(self._settled, timeout)

    async def _settled(self):
        cluster = await self.get("/v1/cluster")
        return cluster["settled"] and cluster


def _succeeded(answer):
    assert answer.status == 200, (answer.status, answer.body)
    return answer.json


class Cluster(Remote):
    """Use it with `async with`. `settings` are those of `Settings`."""

    def __init__(self, data, **settings):
        self.data = data
        self.clock = Clock()
        self.daemon = None
        self._settings = {"listen": "127.0.0.1:0", **settings}
        self._stack = contextlib.AsyncExitStack()

    async def __aenter__(self):
        await self.start()
        return self

    async def __aexit__(self, *_):
        await self.stop()

    @property
    def writer(self):
        return self.daemon.writer

    @property
    def state(self):
        return self.daemon.writer.state

    async def start(self, **settings):
        """A daemon that has run before comes back on the same port."""
        chosen = Settings(data=self.data, **{**self._settings, **settings})
        self.daemon = await self._stack.enter_async_context(running(chosen, self.clock))
        self.url = self.daemon.url
        self._settings["listen"] = self.url.partition("//")[2]
        if (self.data / ADMIN_TOKEN_FILE).exists():  # A follower has none.
            self.token = (self.data / ADMIN_TOKEN_FILE).read_text().strip()
        session = aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0))
        self.session = await self._stack.enter_async_context(session)

    async def stop(self):
        await self._stack.aclose()
        self._check_scheduler()

    async def restart(self, **settings):
        await self.stop()
        await self.start(**settings)

    async def settle(self, timeout=20):
        """Wait until the scheduler has nothing to do, and recount its totals."""
        cluster = await super().settle(timeout)
        validate(self.state)
        return cluster

    async def _settled(self):
        self._check_scheduler()
        return await super()._settled()

    def _check_scheduler(self):
        """The writer only logs what the scheduler raises."""
        failure = self.daemon and self.writer.scheduler_failure
        assert not failure, f"the scheduler raised:\n{failure}"

    async def step(self, *events, token=None):
        """Post, then settle. Gives the events' outcomes."""
        receipt = await self.post(*events, token=token)
        await self.settle()
        return [result["outcome"] for result in receipt["results"]]

    async def advance(self, seconds):
        """Move the daemon's clock on, and let it act on what is now due."""
        self.clock.advance(seconds)
        return await self.settle()
