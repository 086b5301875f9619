"""The socket that the API is served on."""

import logging
import os
import socket
import ssl
from collections.abc import AsyncIterator, Iterator
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path
from typing import NamedTuple

import psutil
from aiohttp import web
from aiohttp.http import HttpProcessingError
from yarl import URL

from allotd.api.app import SERVER_OPTIONS
from allotd.api.client.credentials import parse_urls
from allotd.api.routes.tokens import PIN
from allotd.daemon.common.addresses import LOOPBACK_OF, parse_address
from allotd.daemon.server.settings import Settings
from allotd.daemon.server.tls.authority import Authority
from allotd.daemon.server.tls.port import SharedPort
from allotd.events import pins
from allotd.events.errors import Invalid

_BACKLOG = 4096  # After a restart, every agent comes back at once.
_FAREWELL_SECONDS = 0.2


def _not_about_malformed_http(record: logging.LogRecord) -> bool:
    """Its sender has had a 400, and the traceback would quote a header, perhaps with a token."""
    return not (record.exc_info and isinstance(record.exc_info[1], HttpProcessingError))


_server_log = logging.getLogger("allotd.http")
_server_log.addFilter(_not_about_malformed_http)


def load_certificate(certificate: Path | None, key: Path | None) -> ssl.SSLContext | None:
    """The key may be left out if the certificate's file holds it too."""
    if certificate is None:
        if key is not None:
            raise Invalid("--tls-key needs --tls-cert")
        return None
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    try:
        context.load_cert_chain(certificate, key)
    except OSError as error:
        files = f"{certificate} and {key}" if key else certificate
        raise Invalid(f"can't load a PEM certificate and its key from {files}: {error}") from None
    return context


class Urls(NamedTuple):
    """How this machine reaches a daemon, and how others do."""

    local: str
    advertised: str


@asynccontextmanager
async def listening(
    app: web.Application, settings: Settings, tls: ssl.SSLContext | Authority | None
) -> AsyncIterator[Urls]:
    """Port 0 takes any free one."""
    host, port = parse_address(settings.listen)
    advertised = _advertised(settings, tls)
    if isinstance(tls, Authority):
        _offer(app, tls)
    runner = web.AppRunner(
        app,
        access_log=logging.getLogger("allotd.access") if settings.access_log else None,
        access_log_format='%a "%r" %s %b %Tf',
        logger=_server_log,
        shutdown_timeout=_FAREWELL_SECONDS,
        **SERVER_OPTIONS,
    )
    await runner.setup()
    assert runner.server is not None
    async with AsyncExitStack() as stack:
        stack.push_async_callback(runner.cleanup)
        scheme = "https" if tls else "http"
        try:
            if isinstance(tls, Authority):
                context = tls.server_context(_own_hosts(host, advertised), settings.data)
                shared = SharedPort(runner.server, context)
                stack.push_async_callback(shared.close)
                port, loopback = shared.open(host, port, _BACKLOG)
                local = _url("http", *loopback)
            else:
                await web.TCPSite(runner, host, port, ssl_context=tls, backlog=_BACKLOG).start()
                port = runner.addresses[0][1]
                local = _url(scheme, LOOPBACK_OF.get(host, host), port)
        except OSError as error:
            cause = os.strerror(error.errno) if error.errno and error.errno > 0 else error.strerror
            hint = "Choose another --listen"
            raise Invalid(f"can't listen on {settings.listen}: {cause}. {hint}") from None
        name = socket.gethostname() if host in LOOPBACK_OF else host
        yield Urls(local, advertised or _url(scheme, name, port))


def _url(scheme: str, host: str, port: int) -> str:
    return str(URL.build(scheme=scheme, host=host, port=port))


def _advertised(settings: Settings, tls: object) -> str | None:
    if not settings.advertise:
        return None
    url, *others = parse_urls(settings.advertise)
    if others:
        raise Invalid("--advertise takes one URL")
    if tls and not url.startswith("https"):
        raise Invalid("this daemon serves TLS, so --advertise takes an https:// URL")
    return url


def _offer(app: web.Application, authority: Authority) -> None:
    async def certificate(_: web.Request) -> web.Response:
        return web.Response(body=authority.certificate, content_type="application/x-pem-file")

    app.router.add_get(pins.AUTHORITY_PATH, certificate)
    app[PIN] = authority.pin


def _own_hosts(host: str, advertised: str | None) -> Iterator[str]:
    yield from ("localhost", socket.gethostname(), host)
    if advertised:
        yield URL(advertised).host or host
    for addresses in psutil.net_if_addrs().values():
        internet = socket.AF_INET, socket.AF_INET6
        yield from (each.address for each in addresses if each.family in internet)
