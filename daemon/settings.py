"""How a daemon is told to run."""

from dataclasses import dataclass
from pathlib import Path

from allotd.daemon.addresses import DEFAULT_ADDRESS

DEFAULT_LEASE_SECONDS = 4.0


@dataclass(frozen=True, kw_only=True)
class Settings:
    data: Path
    listen: str = DEFAULT_ADDRESS
    config: Path | None = None
    store: str | None = None
    tls_cert: Path | None = None
    tls_key: Path | None = None
    new_admin_token: bool = False
    access_log: bool = False
    advertise: str | None = None
    lease: float = DEFAULT_LEASE_SECONDS
    peer_ca: Path | None = None
