"""A real daemon in this process, on loopback, and short ways to talk to it."""

import asyncio
import contextlib
import inspect
import time
from datetime import UTC, datetime
from urllib.parse import quote

import aiohttp
import msgspec

from allotd.daemon.local import ADMIN_TOKEN_FILE
from allotd.daemon.serve import running
from allotd.daemon.settings import Settings
from allotd.projections.state.validate import validate

EVERY_RULE = ["guarantee", "priority", "fair_share"]


def event(type, subject, data=None, **envelope):
    """`event("node.registered", "n1", {"capacity": {"cpu": 8}}, time=..., id=...)`."""
    return {"type": type, "subject": subject, "data": data or {}, **envelope}


def node(name, labels=None, **capacity):
    """`node("n1", cpu=8)`."""
    return event("node.registered", name, {"capacity": capacity, "labels": labels or {}})


def job(name, resources, count=1, **spec):
    """`job("j1", {"cpu": 1}, count=4, queue="research")`."""
    return event(
        "job.submitted", name, {"tasks": [{"resources": resources, "count": count}], **spec}
    )


def report(name, node, resources, **data):
    """`report("n1/backup", "n1", {"cpu": 1})`."""
    return event("allocation.reported", name, {"node": node, "resources": resources, **data})


def config(**keys):
    return event("config.changed", "cluster", keys)


def eager(**keys):
    """A config that evicts at once, for every reason."""
    return config(**{"preemption_delay": 0, "evict_for": EVERY_RULE, **keys})


def path(*parts):
    """`path("allocations", "n1/backup")` is `/v1/allocations/n1%2Fbackup`."""
    return "/v1/" + "/".join(quote(part, safe="") for part in parts)


def stamp(instant):
    """Seconds since 1970 as an event's `time`."""
    return datetime.fromtimestamp(instant, UTC).isoformat()


async def until(condition, timeout=20):
    """What the function, plain or async, returns once that is true."""
    deadline, pause = time.monotonic() + timeout, 0.001
    while True:
        value = condition()
        if value := (await value if inspect.isawaitable(value) else value):
            return value
        assert time.monotonic() < deadline, f"still false after {timeout} s: {condition}"
        await asyncio.sleep(pause)
        pause = min(pause * 1.5, 0.05)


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


def pods(name, resources, count=1, task=(), cluster="k", namespace="default", **spec):
    """A job as a bridge submits it."""
    uids = [[f"{name}-{number}" for number in range(count)]]
    spec = {
        "tasks": [{"resources": resources, "count": count, **dict(task)}],
        "min_available": count,
        "user": f"namespace:{namespace}",
        "pods": {"cluster": cluster, "namespace": namespace, "uids": uids, "names": uids},
        **spec,
    }
    return event("job.submitted", name, spec)


def bridged(name, cluster="k", **capacity):
    return node(name, {"bridge.cluster": cluster}, **capacity)
