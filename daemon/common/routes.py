"""The address by which other machines reach this one."""

import ipaddress
import socket
from contextlib import suppress
from pathlib import Path

import psutil
from yarl import URL


def find_address(daemon_url: str) -> str:
    """The address that reaches the daemon, or the default route's if it runs right here."""
    with suppress(OSError):
        host = URL(daemon_url).host
        family, kind, _, _, target = socket.getaddrinfo(host, 9, type=socket.SOCK_DGRAM)[0]
        with socket.socket(family, kind) as probe:
            probe.connect(target)  # This only picks a route. Nothing is sent.
            address: str = probe.getsockname()[0]
        if not ipaddress.ip_address(address).is_loopback:
            return address
    with suppress(OSError):
        routes = (line.split() for line in Path("/proc/net/route").read_text().splitlines())
        for interface in (fields[0] for fields in routes if fields[1] == "00000000"):
            for each in psutil.net_if_addrs().get(interface, ()):
                if each.family == socket.AF_INET:
                    return each.address
    return "127.0.0.1"
