"""Where a daemon on this machine keeps its files, and how its own user's commands find it."""

import os
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import platformdirs

from allotd.daemon.common.addresses import parse_address
from allotd.events.errors import Invalid

URL_FILE = "url"
LISTEN_FILE = "listen"
ADMIN_TOKEN_FILE = "admin.token"


class LocalDaemon(NamedTuple):
    url: str
    token: str


def default_data_folder() -> Path:
    return Path(os.environ.get("ALLOTD_DATA") or platformdirs.user_data_path("allotd"))


def find_local_daemon(data: Path | None = None) -> LocalDaemon | None:
    """The daemon that last served from this folder, if its files can be read."""
    folder = data or default_data_folder()
    try:
        url, token = ((folder / name).read_text().strip() for name in (URL_FILE, ADMIN_TOKEN_FILE))
    except OSError:
        return None
    return LocalDaemon(url, token)


def listens_on(url: str) -> tuple[str, int] | None:
    """The host and port of its --listen, if this is the local daemon's URL."""
    with suppress(OSError, Invalid):
        own, listen = ((default_data_folder() / f).read_text() for f in (URL_FILE, LISTEN_FILE))
        return parse_address(listen.strip()) if own.strip() == url else None
    return None
