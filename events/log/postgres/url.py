"""A store's URL, as libpq reads it. Each of libpq's parameters is honoured, or refused by name.

The driver knows only some of them, and would send the rest to the server as settings.
"""

import re
import socket
import ssl
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import parse_qsl, quote, unquote, urlencode

from allotd.events.errors import StoreError

# Stricter than the driver, which would read part of an unescaped password as the host, and say so.
_URL = re.compile(
    r"postgres(?:ql)?://(?P<login>(?P<user>[^:@/?#]*)(?::(?P<password>[^@/?#]*))?@)?"
    r"(?P<hosts>[^@/?#]*)(?P<path>/(?P<dbname>[^@?#]*))?(?:\?(?P<query>[^@#]*))?",
    re.IGNORECASE,
)
_TLS_VERSIONS = ("TLSv1", "TLSv1.1", "TLSv1.2", "TLSv1.3")
_CHOICES = {
    "sslmode": ("disable", "allow", "prefer", "require", "verify-ca", "verify-full"),
    "sslnegotiation": ("postgres", "direct"),
    "ssl_min_protocol_version": _TLS_VERSIONS,
    "ssl_max_protocol_version": _TLS_VERSIONS,
    "gsslib": ("gssapi", "sspi"),
    "ssl": ("true",),
    "requiressl": ("0", "1"),
}
_FILES = ("sslcert", "sslkey", "sslrootcert", "sslcrl")
_NO_OAUTH = "The driver can't sign in with OAuth"
_NO_SCRAM_KEYS = "Give a password"
# The values that ask for no more than the driver does anyway, and what to say of any other.
_FIXED: dict[str, tuple[tuple[str, ...], str]] = {
    "channel_binding": (
        ("disable", "prefer"),
        "The driver can't bind a channel; `sslmode=verify-full` also proves who the server is",
    ),
    "gssdelegation": (("0",), "The driver delegates no credentials"),
    "gssencmode": (("disable", "prefer"), "The driver encrypts only with TLS; see `sslmode`"),
    "hostaddr": ((), "Give the address as the host"),
    "load_balance_hosts": (("disable", "random"), "All hosts are asked at once"),
    "max_protocol_version": (("3.0", "3.2", "latest"), "The driver speaks 3.0"),
    "min_protocol_version": (("3.0",), "The driver speaks 3.0"),
    "oauth_client_id": ((), _NO_OAUTH),
    "oauth_client_secret": ((), _NO_OAUTH),
    "oauth_issuer": ((), _NO_OAUTH),
    "oauth_scope": ((), _NO_OAUTH),
    "replication": (("0", "false", "off", "no"), "The log needs an ordinary connection"),
    "require_auth": ((), "The driver signs in as the server asks; use `sslmode=verify-full`"),
    "requirepeer": ((), "Keep the socket in a folder that only the server can write to"),
    "scram_client_key": ((), _NO_SCRAM_KEYS),
    "scram_server_key": ((), _NO_SCRAM_KEYS),
    "sslcertmode": (("allow",), "A certificate is sent if there is one"),
    "sslcompression": (("0",), "PostgreSQL 14 and later do not compress"),
    "sslcrldir": ((), "Put the lists in one file, and name it in `sslcrl`"),
    "sslkeylogfile": ((), "Set the variable SSLKEYLOGFILE"),
    "sslsni": (("1",), "The driver always names the host"),
    "target_session_attrs": (
        ("any", "primary", "read-write", "prefer-standby"),
        "Only the primary is used",
    ),
}
_TCP_OPTIONS = {
    "keepalives_idle": "TCP_KEEPIDLE",
    "keepalives_interval": "TCP_KEEPINTVL",
    "keepalives_count": "TCP_KEEPCNT",
    "tcp_user_timeout": "TCP_USER_TIMEOUT",
}
_MOST_TCP = {"keepalives_idle": 32_767, "keepalives_interval": 32_767, "keepalives_count": 127}


@dataclass(frozen=True, repr=False)
class Address:
    name: str
    """The URL without its user, password and options."""
    urls: tuple[str, ...]
    """One for each host, with only what the driver or the server understands."""
    connect_seconds: int | None
    socket_options: tuple[tuple[int, int, int], ...]
    """Arguments of `setsockopt`."""


def parse_url(url: str) -> Address:
    """No error holds a parameter's value, which may be part of a password."""
    if not (parts := _URL.fullmatch(url)):
        raise malformed()
    try:
        given = dict(parse_qsl(parts["query"] or "", strict_parsing=True))
    except ValueError:
        raise malformed() from None
    for name in ("user", "password", "dbname"):
        if parts[name] and given.get(name, unquote(parts[name])) != unquote(parts[name]):
            raise _twice(name)
    _check_values(given)
    _settle_tls(given)
    hosts = _hosts(parts["hosts"], given)
    seconds, options = _number(given, "connect_timeout"), tuple(_socket_options(given))
    given.setdefault("application_name", given.pop("fallback_application_name", "allotd"))
    given.pop("client_encoding", None)  # The driver decodes the text, and asks for UTF-8.
    query = urlencode({name: value for name, value in given.items() if name not in _FIXED})
    login, path = parts["login"] or "", parts["path"] or ""
    return Address(
        f"postgresql://{','.join(hosts)}{path}",
        tuple(f"postgresql://{login}{host}{path}?{query}" for host in hosts),
        seconds or None,
        options,
    )


def malformed() -> StoreError:
    return StoreError(
        "the store's URL is not of the form postgresql://USER:PASSWORD@HOST:PORT/DATABASE?OPTIONS, "
        "or has a wrong option. Percent-encode @ / ? # in a password, or put it in PGPASSWORD."
    )


def _check_values(given: dict[str, str]) -> None:
    for name, value in given.items():
        if name in _CHOICES and value not in _CHOICES[name]:
            raise _refused(name, f"takes {', '.join(_CHOICES[name])}")
        if name in _FIXED and value not in _FIXED[name][0]:
            allowed, advice = _FIXED[name]
            fault = f"can only be {' or '.join(allowed)}" if allowed else "is not supported"
            raise _refused(name, f"{fault}. {advice}.")


def _settle_tls(given: dict[str, str]) -> None:
    older = given.pop("ssl", None), given.pop("requiressl", None)
    if given.get("sslrootcert") == "system":
        if given.setdefault("sslmode", "verify-full") != "verify-full":
            raise _refused("sslrootcert", "can be `system` only with `sslmode=verify-full`")
        paths = ssl.get_default_verify_paths()
        given["sslrootcert"] = paths.cafile or paths.openssl_cafile
    if "true" in older or "1" in older:
        given.setdefault("sslmode", "require")
    mode = given.get("sslmode")
    if given.get("sslnegotiation") == "direct" and mode in ("disable", "allow", "prefer"):
        raise _refused("sslnegotiation", "can be `direct` only with `sslmode=require` or stricter")
    if mode in ("require", "verify-ca", "verify-full"):
        for name in _FILES:
            if name in given and not Path(given[name]).is_file():
                raise _refused(name, "names no file")


def _hosts(listed: str, given: dict[str, str]) -> list[str]:
    """Each as HOST or HOST:PORT, wherever in the URL they are."""
    hosts = listed.split(",")
    if "host" in given:
        named = [_as_host(host) for host in given.pop("host").split(",")]
        if listed and named != [re.sub(r":\d+$", "", host) for host in hosts]:
            raise _twice("host")
        hosts = hosts if listed else named
    if "port" not in given:
        return hosts
    ports = given["port"].split(",")
    if len(ports) not in (1, len(hosts)) or not all(re.fullmatch("[0-9]{1,5}", p) for p in ports):
        raise _refused("port", "takes one number, or one for each host")
    if hosts == [""]:
        return hosts
    del given["port"]
    placed = []
    for host, port in zip(hosts, ports * len(hosts), strict=False):
        if (own := re.search(r":(\d+)$", host)) and own[1] != port:
            raise _twice("port")
        placed.append(host if own else f"{host}:{port}")
    return placed


def _as_host(host: str) -> str:
    if host.startswith("/"):
        return quote(host, safe="")
    is_ipv6 = host.count(":") > 1 and not host.startswith("[")
    return f"[{host}]" if is_ipv6 else host


def _socket_options(given: dict[str, str]) -> Iterator[tuple[int, int, int]]:
    """As in libpq, 0 leaves the system's default, and what the system lacks has no effect."""
    yield socket.SOL_SOCKET, socket.SO_KEEPALIVE, int(_number(given, "keepalives") != 0)
    for name, option in _TCP_OPTIONS.items():
        value = _number(given, name)
        if value and value > _MOST_TCP.get(name, value):
            raise _refused(name, f"is at most {_MOST_TCP[name]:,}")
        if value and hasattr(socket, option):
            yield socket.IPPROTO_TCP, getattr(socket, option), value


def _number(given: dict[str, str], name: str) -> int | None:
    if (text := given.pop(name, None)) is None:
        return None
    if not re.fullmatch("-?[0-9]{1,9}", text):
        raise _refused(name, "takes a whole number")
    return max(int(text), 0)


def _twice(name: str) -> StoreError:
    return _refused(name, "differs from what the URL says before the `?`; give it once")


def _refused(name: str, fault: str) -> StoreError:
    return StoreError(f"`{name}` in the store's URL {fault}")
