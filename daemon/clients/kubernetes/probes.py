"""Answers a kubelet's probes."""

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

from aiohttp import web

from allotd.daemon.common.addresses import parse_address
from allotd.events.errors import Invalid


@asynccontextmanager
async def probes(address: str | None, problem: Callable[[], str | None]) -> AsyncIterator[None]:
    """`/healthz` fails only if the program hangs, as a restart mends nothing else."""

    async def answer(request: web.Request) -> web.Response:
        cause = problem() if request.path == "/readyz" else None
        return web.Response(status=503 if cause else 200, text=f"{cause or 'ok'}\n")

    app = web.Application()
    app.add_routes(web.get(path, answer) for path in ("/healthz", "/readyz"))
    await (runner := web.AppRunner(app, access_log=None)).setup()
    try:
        try:
            if address:
                await web.TCPSite(runner, *parse_address(address)).start()
        except OSError as error:
            raise Invalid(f"can't listen on {address}: {error.strerror}") from None
        yield
    finally:
        await runner.cleanup()
