"""Where a daemon on this machine keeps its files, and how its own user's commands find it."""

import os
from pathlib import Path
from typing import NamedTuple

import platformdirs

URL_FILE = "url"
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
