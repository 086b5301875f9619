"""Errors as RFC 9457 problem JSON."""

from http import HTTPStatus

import msgspec
from aiohttp import web

from allotd.events.errors import Refusal

PROBLEM_JSON = "application/problem+json"

_HEADERS = {
    401: {"WWW-Authenticate": "Bearer"},
    429: {"Retry-After": "1"},
    503: {"Retry-After": "1"},
}


class TooSlow(Refusal):
    status = 408


class UnsupportedEncoding(Refusal):
    status = 415


class Problem(msgspec.Struct, omit_defaults=True):
    """`detail` names the cause, and `index` is the position in its batch of the event at fault."""

    type: str
    title: str
    status: int
    detail: str
    index: int | None = None


def problem(status: int, detail: str, index: int | None = None) -> web.Response:
    # A detail may quote bytes of the request that are not UTF-8.
    detail = detail.encode(errors="replace").decode()
    body = Problem("about:blank", HTTPStatus(status).phrase, status, detail, index)
    return web.Response(
        status=status,
        body=msgspec.json.encode(body),
        content_type=PROBLEM_JSON,
        headers=_HEADERS.get(status),
    )
