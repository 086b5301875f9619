"""`allotd log`: getting the log out of a daemon, and back into one."""

import asyncio
import os
import sys
from base64 import b64encode
from collections.abc import AsyncIterator
from pathlib import Path
from typing import Annotated

from cyclopts import App, Parameter

from allotd.api.client import Client
from allotd.api.client.transport import route
from allotd.daemon.clients.cli.display.output import note, progress_bars, say
from allotd.daemon.clients.cli.errors import Failure
from allotd.daemon.clients.cli.options.connection import LOCAL, Connection
from allotd.daemon.common.local import default_data_folder
from allotd.daemon.entry.log_audit import read_checkpoint, read_key, replay, verify
from allotd.events.log import backups, open_store
from allotd.events.log.cache import CACHE_FOLDER
from allotd.events.log.checkpoint import PRIVATE_KEY_FILE, Checkpoint
from allotd.events.log.merkle import is_consistent
from allotd.events.log.proofs import ConsistencyProof
from allotd.events.log.reading import pages
from allotd.events.log.store import closing_store

StoreUrl = Annotated[str | None, Parameter(env_var="ALLOTD_STORE")]

_REQUEST_RECORDS = 10_000

app = App(
    name="log", help="Export, verify, replay, back up and restore the log, or prepare an upgrade."
)
app.command(verify)
app.command(replay)


@app.command
async def export(
    *,
    checkpoint: Path | None = None,
    data: Path | None = None,
    store: str | None = None,
    connection: Connection = LOCAL,
) -> None:
    """Write the stored records to standard output, one on a line, byte for byte.

    Parameters
    ----------
    checkpoint
        Also save the daemon's signed checkpoint of exactly these records to this file.
    data
        Read this data folder, in place of asking a daemon.
    store
        Read the store at this URL, in place of asking a daemon.
    """
    if data or store:
        if checkpoint:
            raise Failure("only a daemon signs checkpoints", "Leave out --data and --store.")
        log = await open_store(data or default_data_folder(), store, read_only=True)
        async with closing_store(log):
            await _write(b"\n".join([*page, b""]) async for page in pages(log, 0, await log.head()))
        return
    async with connection.open() as client:
        signed = await client.checkpoint() if checkpoint else ""
        size = Checkpoint.unverified(signed).size if signed else (await client.cluster()).seq
        await _write(_download(client, size))
    if checkpoint:
        await asyncio.to_thread(checkpoint.write_bytes, signed.encode())


@app.command(name="checkpoint")
async def fetch_checkpoint(
    *, key: Path | None = None, since: Path | None = None, connection: Connection = LOCAL
) -> None:
    """Print a signed checkpoint of the log. Keep it where the daemon's operators can't change it.

    Parameters
    ----------
    key
        Check the signature with this copy of the daemon's checkpoint.pub.
    since
        An earlier checkpoint. Fail unless the daemon proves that the log has only grown since.
    """
    if since and not key:
        raise Failure("--since needs --key, to check both signatures")
    verifier = read_key(key) if key else None
    earlier = read_checkpoint(since, verifier) if since and verifier else None
    async with connection.open() as client:
        signed = await client.checkpoint()
        latest = verifier.open(signed) if verifier else Checkpoint.unverified(signed)
        if earlier:
            await _check_growth(client, earlier, latest)
    sys.stdout.buffer.write(signed.encode())


@app.command
async def backup(file: Path, /, *, data: Path | None = None, store: StoreUrl = None) -> None:
    """Copy the log into a new SQLite file. Its daemon may go on running.

    Parameters
    ----------
    file
        The file to make.
    data
        The data folder. By default, that of the daemon on this machine.
    store
        The store's URL, if the log is not in the data folder.
    """
    log = await open_store(data or default_data_folder(), store, read_only=True)
    async with closing_store(log):
        copied = await backups.back_up(log, file)
    say(f"Copied {_describe(copied)} to {file}.")


@app.command
async def prepare(*, data: Path | None = None, store: StoreUrl = None) -> None:
    """Build this version's caches while an older daemon serves, so that its restart is quick.

    Run it as the daemon's user. Run again, it goes on from where it was.

    Parameters
    ----------
    data
        The data folder. By default, that of the daemon on this machine.
    store
        The store's URL, if the log is not in the data folder.
    """
    # Imported late, as it brings the whole daemon with it.
    from allotd.daemon.server.past import preparing

    folder = data or default_data_folder()
    if not folder.is_dir():
        raise Failure(f"there is no data folder at {folder}", "Name the daemon's with --data.")
    if (owner := folder.stat().st_uid) != os.geteuid():
        hint = f"Run it as that user: sudo -u '#{owner}' allotd log prepare ..."
        raise Failure(f"{folder} is another user's, who could not read what this writes", hint)
    log = await open_store(folder, store, read_only=True)
    async with closing_store(log):
        with progress_bars() as tell:
            seq = await preparing.prepare(log, folder / CACHE_FOLDER, tell)
    say(f"Prepared up to seq {seq}. A daemon of this version now replays only what follows.")


@app.command
async def restore(
    file: Path,
    /,
    *,
    data: Path | None = None,
    store: StoreUrl = None,
    newer: Path | None = None,
) -> None:
    """Make a new log from a backup or an export. An existing log is never overwritten.

    Parameters
    ----------
    file
        A backup, an export (- for standard input) or another data folder.
    data
        The data folder to make. By default, that of the daemon on this machine.
    store
        The URL of an empty store to hold the log, in place of the data folder.
    newer
        What is left of the log that went further, or its data folder. Its revocations are kept.
    """
    folder = data or default_data_folder()
    told: list[backups.Tokens] = []
    copied = await backups.restore(file, folder, store, newer, told.append)
    say(f"Restored {_describe(copied)} into {'the store' if store else folder}.")
    for working, revoked in told:
        if revoked:
            say(f"These tokens were revoked since, and stay so: {', '.join(revoked)}")
        if working:
            say(f"These tokens work. Revoke any that should not: {', '.join(working)}")
    if not backups.sqlite_file(file):
        note("An export has no attachments, so jobs that need one fail unless the folder kept it.")
    note("If you have no admin's token, start with --new-admin-token.")
    if not (folder / PRIVATE_KEY_FILE).exists():
        note(
            f"If no record was lost, copy the old {PRIVATE_KEY_FILE} into {folder} before the "
            "first start. Otherwise the daemon makes a new key."
        )


async def _download(client: Client, size: int) -> AsyncIterator[bytes]:
    """In parts, so that memory is bounded and a part that fails can be asked for again."""
    for after in range(0, size, _REQUEST_RECORDS):
        until = min(after + _REQUEST_RECORDS, size)
        yield await client.transport.request(
            "GET", route("export"), {"after": after, "until": until}
        )


async def _write(parts: AsyncIterator[bytes]) -> None:
    async for part in parts:
        sys.stdout.buffer.write(part)
    sys.stdout.buffer.flush()


async def _check_growth(client: Client, earlier: Checkpoint, latest: Checkpoint) -> None:
    if latest.size < earlier.size:
        raise Failure(f"the log has shrunk from {earlier.size} records to {latest.size}")
    path = route("proofs", "consistency")
    proof = await client.get(ConsistencyProof, path, old=earlier.size, size=latest.size)
    if not is_consistent(earlier.size, earlier.root, latest.size, latest.root, proof.hashes):
        raise Failure(f"the log was rewritten: its first {earlier.size} records have changed")
    note(f"The log has only grown, from {earlier.size} records to {latest.size}.")


def _describe(copied: backups.Copied) -> str:
    return f"{copied.size:,} records, with Merkle root {b64encode(copied.root).decode()},"
