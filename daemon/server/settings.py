"""How a daemon is told to run."""

from dataclasses import dataclass
from pathlib import Path

from allotd.daemon.common.addresses import DEFAULT_ADDRESS
from allotd.events.errors import Invalid

DEFAULT_LEASE_SECONDS = 4.0


@dataclass(frozen=True, kw_only=True)
class Settings:
    data: Path
    listen: str = DEFAULT_ADDRESS
    config: Path | None = None
    store: str | None = None
    tls_cert: Path | None = None
    tls_key: Path | None = None
    tls: bool = False
    plain_http: bool = False
    new_admin_token: bool = False
    bridge_token_file: Path | None = None
    access_log: bool = False
    advertise: str | None = None
    lease: float = DEFAULT_LEASE_SECONDS
    peer_ca: Path | None = None

    def __post_init__(self) -> None:
        if self.plain_http and (self.tls or self.tls_cert):
            raise Invalid("--plain-http can't be given with --tls or --tls-cert")
