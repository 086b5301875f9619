"""The latest loss of records. It is in the store, since any daemon may be the next to lead."""

import msgspec

from allotd.events.log.sidecar.database import Database
from allotd.events.log.trace import Loss


async def read_loss(database: Database) -> Loss | None:
    if not await database.has("allotd_loss"):
        return None
    rows = await database.run("SELECT loss FROM allotd_loss")
    return msgspec.json.decode(rows[0][0], type=Loss) if rows else None


async def write_loss(database: Database, loss: Loss | None) -> None:
    if loss is None:
        await database.run("DELETE FROM allotd_loss")
        return
    replace = """INSERT INTO allotd_loss VALUES (true, $1)
        ON CONFLICT (only_row) DO UPDATE SET loss = excluded.loss"""
    await database.run(replace, msgspec.json.encode(loss).decode())
