"""The dashboard's files. They hold no data, so they are open to all."""

import hashlib
from collections.abc import Iterator
from importlib.resources import files
from importlib.resources.abc import Traversable

from aiohttp import web
from aiohttp.typedefs import Handler

_MEDIA = {"html": "text/html", "css": "text/css", "js": "text/javascript", "svg": "image/svg+xml"}
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
        "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
        "require-trusted-types-for 'script'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-cache",
}


def handlers() -> dict[str, Handler]:
    """A handler for each file's path."""
    found = dict(_walk(files(__name__) / "static", "/dashboard"))
    found["/"] = found.pop("/dashboard/index.html")
    return found


def _walk(folder: Traversable, prefix: str) -> Iterator[tuple[str, Handler]]:
    for entry in folder.iterdir():
        if entry.is_dir():
            yield from _walk(entry, f"{prefix}/{entry.name}")
        elif media := _MEDIA.get(entry.name.rpartition(".")[2]):
            yield f"{prefix}/{entry.name}", _serving(entry.read_bytes(), media)


def _serving(content: bytes, media: str) -> Handler:
    headers = {**_HEADERS, "ETag": f'"{hashlib.sha256(content).hexdigest()[:20]}"'}

    async def serve(request: web.Request) -> web.Response:
        if request.headers.get("If-None-Match") == headers["ETag"]:
            return web.Response(status=304, headers=headers)
        return web.Response(body=content, content_type=media, charset="utf-8", headers=headers)

    return serve
