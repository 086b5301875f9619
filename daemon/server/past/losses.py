"""Notices at a start that the log has lost records, by the trace that the last run left."""

import math
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec

from allotd.events.log import Store
from allotd.events.log.folder import write_whole
from allotd.events.log.sidecar import Database
from allotd.events.log.sidecar.database import holds_backup, take_in_backup
from allotd.events.log.sidecar.losses import read_loss, write_loss
from allotd.events.log.trace import TRACE_FILE, Loss, Mark, Trace
from allotd.events.record import Record
from allotd.projections.state.cluster import State

_SAVE_SECONDS = 10


async def find_loss(store: Store, sidecar: Database, state: State, folder: Path) -> Loss | None:
    """`log restore` leaves word of it. A backup that was copied into place, or a database that was
    restored by its own tools, is found out here.
    """
    loss, trace, end = await read_loss(sidecar), Trace.left_in(folder), _end_of(state)
    if loss and state.numbering.latest.seq > loss.after:
        loss = None
    is_backup = await holds_backup(store)
    if is_backup or (state.seq and trace.last.number > end.number):
        loss = (loss or Loss(state.seq, (end,))).knowing(trace)
        await write_loss(sidecar, loss)
    if is_backup:
        await take_in_backup(store, sidecar)
    return loss


class Tracer:
    """A listener of the writer. It saves at once when a token is revoked, and else now and then."""

    def __init__(self, state: State, folder: Path) -> None:
        working = {name: token.data.sha256 for name, token in state.tokens.items()}
        self._trace = Trace(_end_of(state), working, Trace.left_in(folder).revoked)
        self._file, self._saved_at = folder / TRACE_FILE, -math.inf

    def __call__(self, records: Sequence[Record[Any]], _: object) -> None:
        revoked = len(self._trace.revoked)
        self._trace.follow(records)
        if len(self._trace.revoked) != revoked or time.monotonic() > self._saved_at + _SAVE_SECONDS:
            self.save()

    def save(self) -> None:
        self._saved_at = time.monotonic()
        with suppress(OSError):  # The log's own write reports a disk that fails.
            write_whole(self._file, msgspec.json.encode(self._trace))


def _end_of(state: State) -> Mark:
    return Mark(state.seq, state.numbering.of(state.seq), state.recorded)
