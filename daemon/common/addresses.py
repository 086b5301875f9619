"""The HOST:PORT that a daemon listens on."""

import ipaddress
import socket

from allotd.events.errors import Invalid

DEFAULT_ADDRESS = "127.0.0.1:7480"
LOOPBACK_OF = {"0.0.0.0": "127.0.0.1", "::": "::1"}
"""The hosts that mean every interface, and how this machine reaches each."""


def parse_address(address: str) -> tuple[str, int]:
    host, _, port = address.rpartition(":")
    if not (host and "/" not in host and port.isdecimal() and int(port) < 2**16):
        raise Invalid(f"can't listen on {address!r}: write HOST:PORT, such as {DEFAULT_ADDRESS}")
    return host.strip("[]"), int(port)


def is_loopback(address: str) -> bool:
    """Whether only this machine can reach it."""
    try:
        found = socket.getaddrinfo(*parse_address(address))
    except (OSError, UnicodeError):
        return False
    return all(ipaddress.ip_address(each[4][0]).is_loopback for each in found)
