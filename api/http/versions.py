"""Which edition of the API a caller reads."""

import re

from aiohttp import web

from allotd.events.errors import Invalid
from allotd.events.versions import API_VERSION, VERSION_HEADER


def caller_version(request: web.Request) -> int:
    said = request.headers.get(VERSION_HEADER, "1")
    if not re.fullmatch("[1-9][0-9]{0,5}", said):
        raise Invalid(f"the header {VERSION_HEADER} takes a whole number, such as {API_VERSION}")
    return int(said)
