"""States saved along the log, so that no replay has to start from its beginning.

They are a cache. One that is damaged, or from other code or another log, is deleted unread.
"""

import asyncio
import gc
import gzip
import io
import pickle
import sys
from bisect import bisect_right, insort
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from hashlib import sha256
from pathlib import Path

import msgspec
import structlog

from allotd import events, projections
from allotd.api.forking import in_fork
from allotd.daemon.server.writer import Writer
from allotd.events.errors import StoreError
from allotd.events.log import Store
from allotd.events.log.cache import read_sealed, write_sealed
from allotd.events.log.reading import line_at
from allotd.projections.projection import Projection

INTERVAL_RECORDS = 25_000

_SUFFIX = ".state"
_REPLAY_GC_THRESHOLD = 200_000

log = structlog.get_logger()


class Snapshots:
    def __init__(self, store: Store, folder: Path) -> None:
        self._store = store
        self._folder = folder
        self._seqs = _seqs_in(folder)
        self._saving: asyncio.Task[None] | None = None

    async def load(self, until: int) -> Projection:
        """The latest saved state that is no later than `until`, or else the empty one."""
        while seq := self._latest(until):
            path = _path(self._folder, seq)
            if state := await asyncio.to_thread(_read, path, await self._basis(seq)):
                return state
            with suppress(ValueError, OSError):
                self._seqs.remove(seq)
                path.unlink()
        return Projection()

    @staticmethod
    def move(source: Path, target: Path) -> None:
        """They replace those of the target that are no later."""
        moving = _seqs_in(source)
        for seq in _seqs_in(target):
            if moving and seq <= moving[-1]:
                _path(target, seq).unlink()
        for seq in moving:
            _path(source, seq).replace(_path(target, seq))

    def follow(self, writer: Writer) -> None:
        def offer(*_: object) -> None:
            self.offer(writer.state)

        writer.listeners.append(offer)

    def offer(self, state: Projection) -> asyncio.Task[None] | None:
        """Start saving this state, if it is far enough past the last one that was saved."""
        distance = state.seq - self._latest(state.seq)
        if self._saving or distance < INTERVAL_RECORDS:
            return None
        # A large state is saved less often, so snapshots never cost more than the log does.
        entities = len(state.nodes) + len(state.allocations) + len(state.jobs)
        if distance >= entities + state.parking.by_principal.total():
            self._saving = asyncio.create_task(self._try_to_save(state))
        return self._saving

    async def save(self, state: Projection) -> None:
        """Now, however near the last one is. The state must not change meanwhile."""
        if self._saving:
            await self._saving
        if state.seq:
            await self._write(state)

    async def close(self) -> None:
        if self._saving:
            self._saving.cancel()
            await asyncio.wait([self._saving])

    async def _write(self, state: Projection) -> None:
        seq = state.seq
        content = await in_fork(lambda: gzip.compress(pickle.dumps(state, protocol=5), 1))
        path = _path(self._folder, seq)
        await asyncio.to_thread(write_sealed, path, content, await self._basis(seq))

    async def _try_to_save(self, state: Projection) -> None:
        seq = state.seq
        try:
            await self._write(state)
        except (OSError, StoreError) as error:
            log.warning("a snapshot was not saved", seq=seq, cause=str(error))
        finally:
            insort(self._seqs, seq)  # After a failure too, or every commit would try again.
            self._saving = None

    def _latest(self, until: int) -> int:
        position = bisect_right(self._seqs, until)
        return self._seqs[position - 1] if position else 0

    async def _basis(self, seq: int) -> bytes:
        return code_fingerprint() + await line_at(self._store, seq)


@cache
def code_fingerprint() -> bytes:
    """A hash of all code that could change what a log folds into, or how that is pickled."""
    digest = sha256(f"{sys.version} {msgspec.__version__}".encode())
    vocabulary, folds = Path(events.__file__).parent, Path(projections.__file__).parent
    for path in sorted([*vocabulary.glob("*.py"), *folds.rglob("*.py")]):
        digest.update(sha256(path.read_bytes()).digest())
    return digest.digest()


@contextmanager
def few_collections() -> Iterator[None]:
    """Folding makes no cycles, so a replay need not stop to look for them every few records."""
    thresholds = gc.get_threshold()
    gc.set_threshold(_REPLAY_GC_THRESHOLD)
    try:
        yield
    finally:
        gc.set_threshold(*thresholds)


def _seqs_in(folder: Path) -> list[int]:
    return sorted(int(path.stem) for path in folder.glob(f"*{_SUFFIX}") if path.stem.isdecimal())


def _path(folder: Path, seq: int) -> Path:
    return folder / f"{seq}{_SUFFIX}"


def _read(path: Path, basis: bytes) -> Projection | None:
    content = read_sealed(path, basis)
    if content is None:
        return None
    # Unlike `loads`, reading from a stream lets the event loop's thread run between frames.
    state: Projection = pickle.load(gzip.GzipFile(fileobj=io.BytesIO(content)))
    return state
