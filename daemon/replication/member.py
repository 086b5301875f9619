"""What a daemon sets up to take its place among the others on its database."""

import socket
import ssl
from pathlib import Path
from typing import Self

from aiohttp import web
from yarl import URL

from allotd.api.client.transport import parse_urls
from allotd.daemon.addresses import is_everywhere
from allotd.daemon.replication.forwarding import Forwarder
from allotd.daemon.replication.gateway import Gateway
from allotd.daemon.replication.replica import Replica
from allotd.daemon.replication.signing import settle_key
from allotd.daemon.settings import Settings
from allotd.daemon.writer import Writer
from allotd.events.errors import Invalid
from allotd.events.log import Store
from allotd.events.log.postgres import PostgresStore

_SHORTEST_LEASE, _LONGEST_LEASE = 0.1, 3600


class Member:
    """Enter it before the app listens, and `join` once the state is rebuilt."""

    def __init__(self, settings: Settings, store: Store, app: web.Application) -> None:
        if not _SHORTEST_LEASE <= settings.lease <= _LONGEST_LEASE:
            raise Invalid(f"--lease takes {_SHORTEST_LEASE} to {_LONGEST_LEASE} seconds")
        assert isinstance(store, PostgresStore)
        self._settings, self._store, self._app = settings, store, app

    async def __aenter__(self) -> Self:
        self.public_key = await settle_key(self._store, self._settings.data)
        self._forwarder = Forwarder(_peer_trust(self._settings.peer_ca, self._settings.tls_cert))
        self._gateway = Gateway(self._forwarder)
        self._app.middlewares.append(self._gateway.route)
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._forwarder.close()

    def join(self, writer: Writer, local_url: str) -> Replica:
        url = _advertised_url(self._settings.advertise, self._settings.listen, local_url)
        replica = self._gateway.replica = Replica(writer, self._store, url, self._settings.lease)
        replica.on_new_term = self._forwarder.abandon
        return replica


def _advertised_url(given: str | None, listen: str, local_url: str) -> str:
    """Where the other daemons reach this one."""
    if given:
        url, *others = parse_urls(given)
        if others:
            raise Invalid("--advertise takes one URL")
        return url
    everywhere = is_everywhere(listen)
    return str(URL(local_url).with_host(socket.gethostname())) if everywhere else local_url


def _peer_trust(*files: Path | None) -> ssl.SSLContext:
    """The system's authorities, and those in these files."""
    context = ssl.create_default_context()
    for file in filter(None, files):
        try:
            context.load_verify_locations(file)
        except OSError as error:
            raise Invalid(f"can't load PEM certificates from {file}: {error}") from None
    return context
