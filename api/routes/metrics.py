"""The route that Prometheus scrapes."""

from aiohttp import web

from allotd.api.auth.callers import READERS
from allotd.api.call import Call
from allotd.api.http.routing import Routes

routes = Routes()


@routes.get("/metrics", READERS, media="text/plain")
async def get_metrics(call: Call) -> web.Response:
    """Metrics in Prometheus's text format."""
    media = "text/plain; version=0.0.4; charset=utf-8"
    return web.Response(body=call.services.metrics.text(), headers={"Content-Type": media})
