"""A token may end in a pin: a dot, and the SHA-256 of its cluster's authority in PEM.

The pin is no part of the secret. With it, a client can take the authority from a daemon that it
does not trust yet.
"""

import ipaddress
import re
import ssl
from contextlib import suppress
from hashlib import sha256
from pathlib import Path
from urllib.parse import urlsplit

from allotd.events.errors import Invalid

AUTHORITY_PATH = "/authority.pem"
AUTHORITY_BYTES = 2**14

_PINNED = re.compile(r"(.*)\.([0-9a-f]{64})")


class WrongAuthority(Exception):
    """The daemon is another cluster's, or an impostor."""


def pin_of(authority: bytes) -> str:
    return sha256(authority).hexdigest()


def join(secret: str, pin: str | None) -> str:
    return f"{secret}.{pin}" if pin else secret


def split(token: str) -> tuple[str, str | None]:
    """The secret, and the pin."""
    match = _PINNED.fullmatch(token)
    return (match[1], match[2]) if match else (token, None)


def check_encrypted(url: str, token: str) -> None:
    """A daemon that gives pins would refuse plain HTTP, but only once the token had crossed."""
    parts = urlsplit(url)
    if parts.scheme == "http" and split(token)[1] and not _is_this_machine(parts.hostname or ""):
        raise Invalid(f"this token crosses the network only over TLS: use https://{parts.netloc}")


def is_private(url: str) -> bool:
    """Whether nobody on the network could read what is sent there, or answer in its place."""
    with suppress(ValueError):
        parts = urlsplit(url)
        is_local = parts.scheme == "http" and _is_this_machine(parts.hostname or "")
        return bool(parts.hostname) and (parts.scheme == "https" or is_local)
    return False


def trust(pin: str | None, offered: bytes | None, ca_file: Path | str | None) -> ssl.SSLContext:
    """What to check a daemon by, given the authority that it `offered` at AUTHORITY_PATH.

    A daemon with `--tls-cert`, or behind a proxy, offers none, and is checked as any site is.
    """
    if offered and pin_of(offered) == pin:
        context = ssl.create_default_context(cadata=offered.decode())
        # The authority signs only for its cluster's daemons, so any name for one of them will do.
        context.check_hostname = False
        return context
    if offered and not ca_file:
        raise WrongAuthority("its authority is not the one that the token pins")
    return ssl.create_default_context(cafile=ca_file)


def _is_this_machine(host: str) -> bool:
    with suppress(ValueError):
        address = ipaddress.ip_address(host)
        return address.is_loopback or address.is_unspecified
    return host == "localhost"
