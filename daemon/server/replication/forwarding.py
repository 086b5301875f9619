"""Passing a request to the leader as it is. The leader checks the caller's own token."""

import asyncio
import ssl
from typing import Any

import aiohttp
from aiohttp import hdrs, web
from multidict import CIMultiDict, CIMultiDictProxy
from yarl import URL

from allotd.api.client.streams import FRAME_BYTES, HEARTBEAT_SECONDS, relay
from allotd.api.http.callers_sockets import callers_socket
from allotd.events.errors import Unavailable

FORWARDED = "Allotd-Forwarded"

_CONNECT_SECONDS = 3
_HOP_BY_HOP = (hdrs.CONNECTION, hdrs.KEEP_ALIVE, hdrs.TRANSFER_ENCODING, hdrs.UPGRADE, hdrs.TE)


class Forwarder:
    def __init__(self, tls: ssl.SSLContext) -> None:
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, ssl=tls),
            cookie_jar=aiohttp.DummyCookieJar(),
            timeout=aiohttp.ClientTimeout(sock_connect=_CONNECT_SECONDS),
            auto_decompress=False,
            skip_auto_headers=(hdrs.CONTENT_TYPE, hdrs.ACCEPT_ENCODING),
        )
        self._in_flight: set[asyncio.Timeout] = set()

    async def forward(self, request: web.Request, leader: str) -> web.StreamResponse:
        if FORWARDED in request.headers:
            raise Unavailable(
                "this daemon was taken for the leader. If that lasts, check each one's --advertise"
            )
        response = web.StreamResponse()
        try:
            async with asyncio.timeout(None) as limit:
                self._in_flight.add(limit)
                try:
                    return await self._relay(request, leader, response)
                finally:
                    self._in_flight.discard(limit)
        except aiohttp.ClientConnectorCertificateError as error:
            raise Unavailable(
                f"this daemon does not trust the leader at {leader} ({error.certificate_error}). "
                "Check its --peer-ca, and that the leader's certificate names its --advertise"
            ) from None
        except (aiohttp.ClientError, TimeoutError) as error:
            if response.prepared or request.writer.output_size:
                if request.transport:
                    # Abort the response, or the part that was sent would look complete.
                    request.transport.abort()
                return response
            cause = str(error) or "it lost the lead"
            raise Unavailable(f"the leader at {leader} did not answer: {cause}") from None

    def abandon(self) -> None:
        """End the requests in flight, which a frozen leader would hold for ever."""
        while self._in_flight:
            self._in_flight.pop().reschedule(0)

    async def close(self) -> None:
        self.abandon()
        await self._session.close()

    async def _relay(
        self, request: web.Request, leader: str, response: web.StreamResponse
    ) -> web.StreamResponse:
        headers = _without(request.headers, hdrs.HOST, hdrs.EXPECT)
        headers[FORWARDED] = "1"
        url = URL(leader + request.rel_url.raw_path_qs, encoded=True)
        if socket := await self._relay_socket(request, url, headers):
            return socket
        body = request.content
        async with self._session.request(
            request.method,
            url,
            headers=headers,
            data=(body.read_nowait() or None) if body.is_eof() else body,
            allow_redirects=False,
        ) as answer:
            headers = _without(answer.headers)
            if answer.content.is_eof():
                return web.Response(status=answer.status, headers=headers, body=await answer.read())
            response.set_status(answer.status)
            response.headers.update(headers)
            await response.prepare(request)
            async for chunk in answer.content.iter_any():
                await response.write(chunk)
            return response

    async def _relay_socket(
        self, request: web.Request, url: URL, headers: CIMultiDict[str]
    ) -> web.WebSocketResponse | None:
        """None unless both sides take a WebSocket. A plain request then gives the cause."""
        limits: dict[str, Any] = {"heartbeat": HEARTBEAT_SECONDS, "max_msg_size": FRAME_BYTES}
        if hdrs.UPGRADE not in request.headers:
            return None
        if not (socket := callers_socket(request)).can_prepare(request):
            return None
        own = {k: v for k, v in headers.items() if not k.lower().startswith("sec-websocket")}
        try:
            leaders = await self._session.ws_connect(url, headers=own, **limits)
        except aiohttp.WSServerHandshakeError:
            return None
        async with leaders:
            await socket.prepare(request)
            await relay(socket, leaders)
        return socket


def _without(headers: CIMultiDictProxy[str], *names: str) -> CIMultiDict[str]:
    kept = headers.copy()
    for name in (*_HOP_BY_HOP, *names):
        kept.popall(name, None)
    return kept
