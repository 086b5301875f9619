"""One log has one checkpoint key, whichever daemon signs."""

from pathlib import Path

from allotd.events.log import StoreError
from allotd.events.log.checkpoint import PRIVATE_KEY_FILE, PUBLIC_KEY_FILE, Signer, load_signer
from allotd.events.log.folder import write_whole
from allotd.events.log.postgres import PostgresStore


async def share_key(store: PostgresStore, folder: Path) -> None:
    """Leave the log's key in the folder. One that was there first stays out of the database."""
    file = folder / PRIVATE_KEY_FILE
    brought = file.exists()
    signer = load_signer(folder) if brought else Signer.generate()
    offered = str(signer.verifier)
    public, private = await store.agree_on_key(offered, None if brought else signer.secret())
    if not brought and private:
        write_whole(file, f"{private}\n".encode())
        load_signer(folder)
    elif public != offered:
        remedy = (
            f"Delete {file} and {PUBLIC_KEY_FILE}"
            if private
            else f"Copy {PRIVATE_KEY_FILE} from another daemon's data folder to {file}"
        )
        raise StoreError(f"this daemon lacks the key of the log, {public}. {remedy}.")
