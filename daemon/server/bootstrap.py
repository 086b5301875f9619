"""What a start logs before it serves: a way in for an admin, and the config file."""

from dataclasses import dataclass
from pathlib import Path

import structlog

from allotd.api.auth.callers import digest, new_secret
from allotd.daemon.common.local import ADMIN_TOKEN_FILE
from allotd.daemon.server.writer import Writer
from allotd.events import pins
from allotd.events.config import CLUSTER, Config
from allotd.events.data import DAEMON
from allotd.events.decisions import TokenIssued, TokenRevoked
from allotd.events.envelope import Event
from allotd.events.log.folder import write_whole

log = structlog.get_logger()

ADMIN = "admin"


@dataclass(frozen=True)
class Start:
    writer: Writer
    folder: Path
    config: Config | None
    new_admin_token: bool
    pin: str | None

    @property
    def needed(self) -> bool:
        new_config = self.config not in (None, self.writer.state.file_config)
        is_lacking = self.writer.owes_restore or not _has_admin(self.writer)
        return new_config or self.new_admin_token or is_lacking

    async def write(self) -> None:
        if self.writer.owes_restore:  # No revoked token may work, even for a moment.
            await self.writer.submit([], DAEMON)
        await ensure_admin(self.writer, self.folder, self.pin, replace=self.new_admin_token)
        if self.config is not None:
            await log_config(self.writer, self.config)


def _has_admin(writer: Writer) -> bool:
    return any(token.data.role == "admin" for token in writer.state.tokens.values())


async def ensure_admin(writer: Writer, folder: Path, pin: str | None, *, replace: bool) -> None:
    """Issue the token `admin` if no admin is left, or to replace one that is lost."""
    tokens = writer.state.tokens
    if not replace and _has_admin(writer):
        return
    secret = new_secret()
    # The file is written first, so that a crash can't leave an admin token that nobody has.
    write_whole(folder / ADMIN_TOKEN_FILE, f"{pins.join(secret, pin)}\n".encode())
    events = [Event(ADMIN, TokenRevoked(), source=DAEMON)] if ADMIN in tokens else []
    events.append(Event(ADMIN, TokenIssued("admin", digest(secret)), source=DAEMON))
    await writer.submit(events, DAEMON, 0)
    log.info("issued the admin token", file=str(folder / ADMIN_TOKEN_FILE))


async def log_config(writer: Writer, config: Config) -> None:
    """A file that has not changed is not logged, so a restart undoes no change made over HTTP."""
    if writer.state.file_config != config:
        await writer.submit([Event(CLUSTER, config, source=DAEMON)], DAEMON, 0)
        log.info("logged the config file")
