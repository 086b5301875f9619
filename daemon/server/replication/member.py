"""What a daemon sets up to take its place among the others on its database."""

import ssl
from pathlib import Path
from typing import Self

from aiohttp import web

from allotd.daemon.server.replication.authority import KEY_PATH, SharedAuthority
from allotd.daemon.server.replication.forwarding import Forwarder
from allotd.daemon.server.replication.gateway import Gateway
from allotd.daemon.server.replication.replica import Replica
from allotd.daemon.server.replication.signing import settle_key
from allotd.daemon.server.settings import Settings
from allotd.daemon.server.tls.authority import Authority
from allotd.daemon.server.writer import Writer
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
        self._authority = SharedAuthority(store, settings.data)

    async def __aenter__(self) -> Self:
        self.public_key = await settle_key(self._store, self._settings.data)
        self._trust = _peer_trust(self._settings.peer_ca, self._settings.tls_cert)
        self._forwarder = Forwarder(self._trust)
        self._gateway = Gateway(self._forwarder)
        self._app.middlewares.append(self._gateway.route)
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._forwarder.close()

    async def finds_authority(self) -> bool:
        """A leader may serve under it though this daemon does not, so it is trusted at once."""
        if certificate := await self._authority.table.certificate():
            self._trust.load_verify_locations(cadata=certificate.decode())
        return certificate is not None

    async def obtain_authority(self) -> Authority:
        authority = await self._authority.obtain()
        self._trust.load_verify_locations(cadata=authority.certificate.decode())
        self._app.router.add_post(KEY_PATH, self._authority.give)
        return authority

    async def join(self, writer: Writer, url: str) -> Replica:
        """`url` is where the other daemons reach this one."""
        await self._authority.offer_at(url)
        replica = self._gateway.replica = Replica(writer, self._store, url, self._settings.lease)
        replica.on_new_term = self._forwarder.abandon
        return replica


def _peer_trust(*files: Path | None) -> ssl.SSLContext:
    """The system's authorities, and those in these files."""
    context = ssl.create_default_context()
    for file in filter(None, files):
        try:
            context.load_verify_locations(file)
        except OSError as error:
            raise Invalid(f"can't load PEM certificates from {file}: {error}") from None
    return context
