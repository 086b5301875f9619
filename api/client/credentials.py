"""Which daemons to ask, and as whom."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, Self
from urllib.parse import urlsplit

from allotd.events import pins
from allotd.events.errors import Invalid

DEFAULT_URL = "http://127.0.0.1:7480"


class Credentials(NamedTuple):
    urls: list[str]
    token: str
    ca_file: Path | str | None
    socket: str | None = None
    """The login service that gave the token, and that gives another once it has expired."""
    seq: int = 0
    """A daemon knows the token once it has read the log this far."""

    @classmethod
    def of(cls, urls: str | Sequence[str], token: str, ca_file: Path | str | None) -> Self:
        """Refuses what could never work, or would leak the token."""
        made = cls(parse_urls(urls), token.strip(), ca_file or None)
        if not (made.token.isascii() and made.token.isprintable()):
            raise Invalid("the token holds characters that no token has; copy it again")
        for url in made.urls:
            pins.check_encrypted(url, made.token)
        return made

    @property
    def pin(self) -> str | None:
        return pins.split(self.token)[1]


def parse_urls(urls: str | Sequence[str]) -> list[str]:
    """One or more URLs, or one string of them with commas. `host:port` means HTTP."""
    given = [url.strip() for url in (urls.split(",") if isinstance(urls, str) else urls)]
    if parsed := [_parse_url(url) for url in given if url]:
        return parsed
    raise Invalid("no daemon's URL is given: set ALLOTD_URL")


def _parse_url(text: str) -> str:
    with suppress(ValueError):
        url = urlsplit(text if "://" in text else f"http://{text}")
        is_plain = url.hostname and url.port != 0 and not url.username and " " not in text
        if url.scheme in ("http", "https") and is_plain:
            return f"{url.scheme}://{url.netloc.lower()}{url.path}".rstrip("/")
    raise Invalid(f"{text!r} is not a daemon's URL, such as {DEFAULT_URL}")
