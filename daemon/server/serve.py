"""Starting and stopping the daemon: the store, the writer and the HTTP server."""

import asyncio
import resource
import time
from collections.abc import AsyncIterator, Callable
from contextlib import (
    AbstractAsyncContextManager,
    AsyncExitStack,
    asynccontextmanager,
    nullcontext,
    suppress,
)
from dataclasses import dataclass
from typing import TYPE_CHECKING

import structlog

from allotd.api.app import Api
from allotd.api.call import Services
from allotd.api.queries.index.follower import Index
from allotd.daemon.common.local import LISTEN_FILE, URL_FILE
from allotd.daemon.common.signals import until_signalled
from allotd.daemon.server import bootstrap
from allotd.daemon.server.garbage_collection import Collector
from allotd.daemon.server.listening import listening, load_certificate
from allotd.daemon.server.past.keeper import Past
from allotd.daemon.server.past.losses import Tracer, find_loss
from allotd.daemon.server.settings import Settings
from allotd.daemon.server.tls import choice
from allotd.daemon.server.tls.authority import Authority
from allotd.daemon.server.writer import Writer
from allotd.daemon.server.writer.clock import Seconds, uptime
from allotd.events.log import Store, open_store
from allotd.events.log.cache import CACHE_FOLDER
from allotd.events.log.folder import warn_if_on_network, write_whole
from allotd.events.log.sidecar import open_database
from allotd.events.parser import read_config

if TYPE_CHECKING:
    from allotd.daemon.server.replication.member import Member

log = structlog.get_logger()


@dataclass(frozen=True)
class Daemon:
    url: str
    writer: Writer
    services: Services
    pin: str | None
    _writing: asyncio.Task[None]

    async def wait(self) -> None:
        """Wait until cancelled, or raise what stopped the writer."""
        await asyncio.shield(self._writing)


@asynccontextmanager
async def running(settings: Settings, clock: Seconds | None = None) -> AsyncIterator[Daemon]:
    """A daemon that is ready. Leaving finishes the commit in flight, and answers its callers.

    Whatever a `clock` that is given gains is taken for time that has passed.
    """
    config = read_config(settings.config, log.warning) if settings.config else None
    bridge = bootstrap.read_token(file) if (file := settings.bridge_token_file) else None
    tls = load_certificate(settings.tls_cert, settings.tls_key)
    async with AsyncExitStack() as stack:
        store = await open_store(settings.data, settings.store)
        warn_if_on_network(settings.data)
        stack.push_async_callback(store.close)

        api = Api()
        member = await stack.enter_async_context(_membership(settings, store, api))
        authority = await _authority(settings, store, member)
        pin = authority.pin if authority else None
        server = listening(api.app, settings, authority or tls)
        url, advertised = await stack.enter_async_context(server)
        write_whole(settings.data / LISTEN_FILE, f"{settings.listen}\n".encode())
        write_whole(settings.data / URL_FILE, f"{url}\n".encode())
        log.info("listening", url=url, advertised=advertised, data=str(settings.data))

        past = Past(
            store, settings.data, lambda: writer.now(), member.public_key if member else None
        )
        stack.push_async_callback(past.close)
        writer = Writer(store, await past.recover(), clock or time.time, None if clock else uptime)
        await past.follow(writer)
        sidecar = await stack.enter_async_context(open_database(store))
        writer.loss = await find_loss(store, sidecar, writer.state, settings.data)
        writer.listeners.append(tracer := Tracer(writer.state, settings.data))
        stack.callback(tracer.save)
        runner = await member.join(writer, advertised) if member else writer
        writing = asyncio.create_task(runner.run(), name="writer")
        stack.push_async_callback(_stop, runner.stop, writing)
        start = bootstrap.Start(
            writer, settings.data, config, settings.new_admin_token, pin, bridge
        )
        await (start.write() if isinstance(runner, Writer) else runner.start_up(start))

        index = await stack.enter_async_context(Index(writer, settings.data / CACHE_FOLDER))
        api.open(services := Services(writer, past, sidecar, index))
        stack.callback(api.close)
        log.info("ready", url=url, seq=writer.state.seq)
        yield Daemon(url, writer, services, pin, writing)


def _membership(
    settings: Settings, store: Store, api: Api
) -> AbstractAsyncContextManager["Member | None"]:
    """A database may be shared with other daemons. Its driver is an extra, so it loads late."""
    if settings.store is None:
        return nullcontext()
    from allotd.daemon.server.replication.member import Member

    return Member(settings, store, api.app)


async def _authority(settings: Settings, store: Store, member: "Member | None") -> Authority | None:
    """None unless this daemon serves under the cluster's own."""
    is_new = not await store.head()
    shares_one = member is not None and await member.finds_authority()
    if not choice.wants_authority(settings, is_new=is_new, shares_one=shares_one):
        return None
    if member:
        authority = await member.obtain_authority()
    else:
        authority = Authority.load(settings.data) or Authority.generate()
    authority.save(settings.data)
    choice.note_switch(settings.data)
    return authority


async def _stop(stop: Callable[[], None], writing: asyncio.Task[None]) -> None:
    stop()
    await writing


async def serve(settings: Settings) -> None:
    """Be this process's daemon, until SIGTERM or SIGINT."""

    async def run() -> None:
        async with running(settings) as daemon:
            collecting = asyncio.create_task(Collector().run())
            await daemon.wait()
            collecting.cancel()

    # Each agent holds connections, and the usual soft limit is 1,024 of them.
    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError):  # macOS refuses its own "unlimited".
        resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
    await until_signalled(run())
    log.info("stopped")
