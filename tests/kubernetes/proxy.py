"""Stands between a bridge and the real API server, to lose answers and watch events."""

import asyncio
import time

import aiohttp
from aiohttp import web

_EXPIRED = b"""{"type":"ERROR","object":{"code":410,"reason":"Expired","message":"too old"}}\n"""


class Proxy:
    def __init__(self, plane):
        self._plane, self._watches = plane, {}
        self.is_deaf = self.hangs = False
        self.answers_to_lose = 0
        """Of binds, which take effect all the same."""
        self.binds_until_throttled, self.throttled = None, []
        """After so many real binds it answers 429 to the next two tries of each, at these times."""

    async def __aenter__(self):
        app = web.Application()
        app.router.add_route("*", "/{path:.*}", self._pass_on)
        self._http = aiohttp.ClientSession(connector=aiohttp.TCPConnector(ssl=False))
        self._runner = web.AppRunner(app, handler_cancellation=True, shutdown_timeout=0.1)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0).start()
        self.url = f"http://127.0.0.1:{self._runner.addresses[0][1]}"
        return self

    async def __aexit__(self, *_):
        await self._runner.cleanup()
        await self._http.close()

    async def expire_watches(self):
        """As after a compaction: a watch that resumes where it was is refused too."""
        self.is_deaf = False
        for path, response in self._watches.items():
            self._watches[path] = None
            if response and not response.task.done():
                await response.write(_EXPIRED)

    def _throttles(self, request):
        if self.binds_until_throttled is None:
            return False
        self.binds_until_throttled -= 1
        if self.binds_until_throttled >= 0:
            return False
        self.throttled.append((request.path, time.monotonic()))
        return sum(path == request.path for path, _ in self.throttled) <= 2

    async def _pass_on(self, request):
        is_watch, response = "watch" in request.query, web.StreamResponse()
        if is_watch and self._watches.get(request.path, True) is None:
            return web.Response(body=_EXPIRED)
        self._watches.pop(request.path, None)
        if (
            request.path.endswith("/binding")
            and "dryRun" not in request.query
            and self._throttles(request)
        ):
            return web.json_response(
                {"message": "slow down"}, status=429, headers={"Retry-After": "3"}
            )
        headers = {name: request.headers[name] for name in ("Authorization", "Content-Type")}
        url, body = self._plane.url + request.path_qs, await request.read()
        async with self._http.request(request.method, url, data=body, headers=headers) as answer:
            if request.path.endswith("/binding") and self.answers_to_lose:
                self.answers_to_lose -= 1
                request.transport.abort()
                return response
            response.set_status(answer.status)
            await response.prepare(request)
            if is_watch:
                self._watches[request.path] = response
            async for piece in answer.content.iter_any():
                if not (is_watch and self.is_deaf):
                    await response.write(piece)
        if is_watch and self.hangs:  # Not even its end arrives.
            await asyncio.Event().wait()
        return response
