"""The socket that the API is served on."""

import ipaddress
import logging
import os
import ssl
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

import structlog
from aiohttp import web
from aiohttp.http import HttpProcessingError
from yarl import URL

from allotd.api.app import SERVER_OPTIONS
from allotd.daemon.addresses import LOOPBACK_OF, parse_address
from allotd.events.errors import Invalid

log = structlog.get_logger()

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


@asynccontextmanager
async def listening(
    app: web.Application, address: str, tls: ssl.SSLContext | None, *, access_log: bool
) -> AsyncIterator[str]:
    """Gives the URL by which this machine reaches the app. Port 0 takes any free one."""
    host, port = parse_address(address)
    runner = web.AppRunner(
        app,
        access_log=logging.getLogger("allotd.access") if access_log else None,
        access_log_format='%a "%r" %s %b %Tf',
        logger=_server_log,
        shutdown_timeout=_FAREWELL_SECONDS,
        **SERVER_OPTIONS,
    )
    await runner.setup()
    try:
        try:
            await web.TCPSite(runner, host, port, ssl_context=tls, backlog=_BACKLOG).start()
        except OSError as error:
            cause = os.strerror(error.errno) if error.errno and error.errno > 0 else error.strerror
            raise Invalid(f"can't listen on {address}: {cause}. Choose another --listen") from None
        bound, port = runner.addresses[0][:2]
        if tls is None and not ipaddress.ip_address(bound).is_loopback:
            log.warning("tokens will cross the network unencrypted; give --tls-cert and --tls-key")
        host = LOOPBACK_OF.get(host, host)
        yield str(URL.build(scheme="https" if tls else "http", host=host, port=port))
    finally:
        await runner.cleanup()
