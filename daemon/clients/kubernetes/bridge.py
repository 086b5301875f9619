"""The bridge's main loop: read the daemon's changes, compare, post, and carry out its decisions."""

import asyncio
from contextlib import suppress

import structlog

from allotd.api.client import Client, Unreachable, route
from allotd.daemon.clients.kubernetes import watching
from allotd.daemon.clients.kubernetes.admitting import Admitter
from allotd.daemon.clients.kubernetes.announcing import Announcer
from allotd.daemon.clients.kubernetes.api import Api
from allotd.daemon.clients.kubernetes.binding import Binder
from allotd.daemon.clients.kubernetes.cluster import Cluster
from allotd.daemon.clients.kubernetes.conditions import Conditions
from allotd.daemon.clients.kubernetes.evicting import Evictor
from allotd.daemon.clients.kubernetes.facts import Change
from allotd.daemon.clients.kubernetes.gangs.reading import follow_owners
from allotd.daemon.clients.kubernetes.lease import Lease
from allotd.daemon.clients.kubernetes.probes import probes
from allotd.daemon.clients.kubernetes.queues.syncing import QueueObjects
from allotd.daemon.clients.kubernetes.reconciler import Reconciler
from allotd.events.errors import Overloaded, Refusal, Unauthenticated, Unavailable
from allotd.events.facts import AllocationReported
from allotd.projections.views.bridges import BridgeChanges

log = structlog.get_logger()

_AWAY = (Unreachable, Unavailable, Overloaded)
_NEWS_SECONDS = 30
# After a busy pass, changes gather for this long, so that a burst takes few commits.
_GATHER_SECONDS = 0.05


async def serve(
    api: Api, client: Client, lease: Lease, scheduler: str, cluster: str, listen: str | None
) -> None:
    """Each turn as the leader starts from nothing, so no stale cache is ever acted on."""
    bridge: Bridge | None = None
    try:
        async with probes(listen, lambda: bridge.problem if bridge else lease.problem):
            while True:
                await lease.acquire()
                async with asyncio.TaskGroup() as tasks:
                    bridge = Bridge(api, client, scheduler, cluster)
                    leading = tasks.create_task(bridge.run())
                    await lease.keep()
                    leading.cancel()
                bridge = None
    finally:
        await lease.release()


class Bridge:
    def __init__(self, api: Api, client: Client, scheduler: str, name: str) -> None:
        self._api, self._client, self._name = api, client, name
        self._woken, self._tasks = asyncio.Event(), asyncio.TaskGroup()
        self._cluster = Cluster(scheduler, self._woken)
        self._reconciler = Reconciler(self._cluster, name)
        self._announcer = Announcer(api, scheduler)
        self._binder = Binder(api, self._reconciler, self._announcer, self._tasks)
        self._evictor = Evictor(api, self._reconciler, self._announcer, self._tasks)
        self._news: asyncio.Task[None] | None = None

    @property
    def problem(self) -> str | None:
        is_behind = self._cluster.was_interrupted or not self._cluster.is_listed
        return "it is not in step with Kubernetes and the daemon" if is_behind else None

    async def run(self) -> None:
        api, cluster, is_away = self._api, self._cluster, False
        conditions = Conditions(api, self._client, self._reconciler, self._announcer, self._name)
        queues = QueueObjects(api, self._client, self._name)
        async with self._tasks as tasks:
            tasks.create_task(queues.run())
            tasks.create_task(follow_owners(api, cluster.owners))
            tasks.create_task(Admitter(api, self._client, self._reconciler, self._name).run())
            for kind in (*cluster.kinds, queues.kind):
                tasks.create_task(watching.follow(api, cluster, kind))
            tasks.create_task(conditions.run())
            tasks.create_task(self._announcer.run())
            while True:
                try:
                    await self._pass()
                    is_away = False
                except _AWAY as error:
                    if not is_away:
                        log.warning("can't reach the daemon", cause=str(error))
                    is_away = cluster.was_interrupted = True
                    await asyncio.sleep(0.5)

    async def _pass(self) -> None:
        reconciler, cluster = self._reconciler, self._cluster
        await self._read()
        self._woken.clear()
        if not (cluster.is_listed and reconciler.has_work):
            await self._idle()
            return
        was_behind, plan = cluster.was_interrupted, reconciler.plan()
        for job, targets in plan.binds.items():
            self._binder.start(job, targets)
        for targets in plan.evictions.values():
            self._evictor.start(targets)
        try:
            await self._post(plan.changes)
        except _AWAY:
            reconciler.start_over()
            raise
        if was_behind and not cluster.was_interrupted:
            log.info("in step", nodes=len(cluster.nodes.items), pods=len(cluster.pods.items))
        if plan.changes and not cluster.was_interrupted:
            await asyncio.sleep(_GATHER_SECONDS)

    async def _read(self) -> None:
        """Until the ledger shows the daemon's state, with all that this bridge has posted."""
        path, more = route("bridges", self._name, "changes"), True
        while more:
            cursor = self._reconciler.ledger.cursor
            changes = await self._client.get(BridgeChanges, path, cursor=cursor)
            self._reconciler.follow(changes)
            more = changes.more

    async def _idle(self) -> None:
        async def wait_for_news() -> None:
            path, query = route("bridges", self._name, "news"), {"wait": _NEWS_SECONDS}
            with suppress(Refusal, Unreachable):  # The next read meets the same error.
                await self._client.transport.request("GET", path, query, wait=_NEWS_SECONDS)
            self._woken.set()

        if self._news is None or self._news.done():
            self._news = self._tasks.create_task(wait_for_news())
        await self._woken.wait()

    async def _post(self, changes: list[Change]) -> None:
        """A batch is all or nothing, so one that is refused is halved until the cause is alone."""
        if not changes:
            return
        try:
            receipt = await self._client.post([e for change in changes for e in change.events])
        except (*_AWAY, Unauthenticated):
            raise
        except Refusal as refusal:
            if len(changes) == 1:
                self._reconciler.refused(changes[0], refusal.detail)
            else:
                await self._post(changes[: len(changes) // 2])
                await self._post(changes[len(changes) // 2 :])
            return
        results = iter(receipt.results)
        for change in changes:
            for event, result in zip(change.events, results, strict=False):
                if isinstance(event.data, AllocationReported) and result.outcome == "superseded":
                    self._reconciler.had_no_effect(change)
