"""What a start logs before it serves: a way in for an admin, and the config file."""

import re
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
from allotd.events.errors import Invalid
from allotd.events.log.folder import write_whole
from allotd.events.pods import DEFAULT_CLUSTER

log = structlog.get_logger()

ADMIN, BRIDGE = "admin", "bridge"


@dataclass(frozen=True)
class Start:
    writer: Writer
    folder: Path
    config: Config | None
    new_admin_token: bool
    pin: str | None
    bridge_token: str | None = None

    @property
    def needed(self) -> bool:
        new_config = self.config is not None and _is_new(self.writer, self.config)
        is_lacking = self.writer.owes_restore or not _has_admin(self.writer)
        return new_config or self.new_admin_token or is_lacking or bool(self._bridge_events())

    async def write(self) -> None:
        if self.writer.owes_restore:  # No revoked token may work, even for a moment.
            await self.writer.submit([], DAEMON)
        await ensure_admin(self.writer, self.folder, self.pin, replace=self.new_admin_token)
        if self.config is not None:
            await log_config(self.writer, self.config)
        if events := self._bridge_events():
            await self.writer.submit(events, DAEMON, 0)

    def _bridge_events(self) -> list[Event]:
        """What makes the secret that was given that of the token `bridge`."""
        known = self.writer.state.tokens.get(BRIDGE)
        if not self.bridge_token or (known and known.data.sha256 == digest(self.bridge_token)):
            return []
        issued = TokenIssued("bridge", digest(self.bridge_token), cluster=DEFAULT_CLUSTER)
        changes = (TokenRevoked(), issued) if known else (issued,)
        return [Event(BRIDGE, each, source=DAEMON) for each in changes]


def read_token(file: Path) -> str:
    try:
        secret = file.read_text().strip()
    except (OSError, UnicodeError) as error:
        raise Invalid(f"can't read the token in {file}: {error}") from None
    if not re.fullmatch(r"[\w-]{32,200}", secret, re.ASCII):
        raise Invalid(f"the token in {file} must be 32 to 200 letters, digits, - and _")
    return secret


def _is_new(writer: Writer, config: Config) -> bool:
    last = writer.state.file_config
    if last is None or config.queues_from not in (None, last.queues_from):
        return True
    handed_over = {queue.name for queue in config.queues if queue.managed_by}
    return last.unmanaged != config.unmanaged or not handed_over <= {q.name for q in last.queues}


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
    if _is_new(writer, config):
        await writer.submit([Event(CLUSTER, config, source=DAEMON)], DAEMON, 0)
        log.info("logged the config file")
