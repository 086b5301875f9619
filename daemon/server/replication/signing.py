"""One log has one checkpoint key. The database has only its public half, so a dump can't sign."""

from pathlib import Path

import structlog

from allotd.events.log.checkpoint import PRIVATE_KEY_FILE, PUBLIC_KEY_FILE, load_signer
from allotd.events.log.folder import write_whole
from allotd.events.log.postgres import PostgresStore

log = structlog.get_logger()


async def settle_key(store: PostgresStore, folder: Path) -> str:
    """Gives the log's public key. The first daemon makes the private one, unless it brings one."""
    file = folder / PRIVATE_KEY_FILE
    public, private = await store.key()
    if public is None:
        brought = file.exists()
        offered = str(load_signer(folder).verifier)
        public = await store.agree_on_key(offered)
        if public != offered and not brought:  # Another daemon was first.
            file.unlink()
            (folder / PUBLIC_KEY_FILE).unlink()
    elif private:
        # It leaves the database only once it is safe on this disk.
        if not file.exists():
            write_whole(file, f"{private}\n".encode())
        if str(load_signer(folder).verifier) == public:
            await store.forget_private_key()
            log.warning("the signing key has left the database; back it up", file=str(file))
    return public
