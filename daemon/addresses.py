"""The HOST:PORT that a daemon listens on."""

from allotd.events.errors import Invalid

DEFAULT_ADDRESS = "127.0.0.1:7480"
LOOPBACK_OF = {"0.0.0.0": "127.0.0.1", "::": "::1"}
"""The hosts that mean every interface, and how this machine reaches each."""


def parse_address(address: str) -> tuple[str, int]:
    host, _, port = address.rpartition(":")
    if not (host and "/" not in host and port.isdecimal() and int(port) < 2**16):
        raise Invalid(f"can't listen on {address!r}: write HOST:PORT, such as {DEFAULT_ADDRESS}")
    return host.strip("[]"), int(port)


def is_everywhere(address: str) -> bool:
    return parse_address(address)[0] in LOOPBACK_OF
