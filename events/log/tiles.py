"""A summary of each run of 1,024 records: its Merkle hash, and the range of its events' times.

That is small enough to keep in memory for any log. What is finer is computed from the records.
"""

import asyncio
import struct
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

import msgspec

from allotd.events.log import merkle
from allotd.events.log.cache import read_sealed, write_sealed
from allotd.events.log.merkle import HASH_BYTES, Span
from allotd.events.log.reading import line_at, pages
from allotd.events.log.store import Damaged, Store

TILE_RECORDS = 1024
FILE_TILES = 32
"""Tiles are cached in files of this many, so a restart hashes no more than that again."""

_TILE = struct.Struct("<32sdd")
_SUFFIX = ".tiles"


class Tile(NamedTuple):
    hash: bytes
    earliest: float
    latest: float


class _Timed(msgspec.Struct, gc=False):
    time: datetime


_decode_time = msgspec.json.Decoder(_Timed).decode


class Tiles:
    """The whole tiles of a log, cached in `folder` if there is one."""

    def __init__(self, store: Store, folder: Path | None = None) -> None:
        self._store = store
        self._folder = folder
        self._packed = bytearray()
        self._levels: list[bytearray] = []  # Level n has the hash of each whole run of 2**n tiles.
        self._extending = asyncio.Lock()

    def __len__(self) -> int:
        return len(self._packed) // _TILE.size

    def lags(self, size: int) -> bool:
        return len(self) < size // TILE_RECORDS

    async def extend(self, size: int) -> None:
        """Cover every whole tile among the first `size` records."""
        wanted = size // TILE_RECORDS
        while len(self) < wanted:
            async with self._extending:
                if len(self) < wanted and not await self._load_file():
                    await self._read_tiles(min(wanted, (len(self) // FILE_TILES + 1) * FILE_TILES))

    async def hash(self, span: Span) -> bytes:
        """The hash of a subtree, or of the whole tree at some size."""
        start, end = span
        await self.extend(end)
        tiles, loose = divmod(end - start, TILE_RECORDS)
        if not tiles:
            lines = [line async for page in pages(self._store, start, end) for line in page]
            return merkle.root_of(list(map(merkle.leaf_hash, lines)))
        if not loose and tiles.bit_count() == 1:
            offset = start // (end - start) * HASH_BYTES
            return bytes(self._levels[tiles.bit_length() - 1][offset : offset + HASH_BYTES])
        middle = merkle.split(start, end)
        return merkle.node_hash(await self.hash((start, middle)), await self.hash((middle, end)))

    def all_by(self, instant: float, size: int) -> int:
        """A `seq`, up to `size`, by which no record is dated after `instant`."""
        tiles = enumerate(_TILE.iter_unpack(self._packed))
        first = next((position for position, (*_, last) in tiles if last > instant), len(self))
        return min(first * TILE_RECORDS, size)

    def any_by(self, instant: float, after: int, until: int) -> list[Span]:
        """The parts of a span that may hold a record dated `instant` or earlier."""
        first = after // TILE_RECORDS
        spans = [
            (position * TILE_RECORDS, (position + 1) * TILE_RECORDS)
            for position, (_, earliest, _) in enumerate(_TILE.iter_unpack(self._packed))
            if position >= first and earliest <= instant
        ]
        spans.append((len(self) * TILE_RECORDS, until))
        return [(max(start, after), min(end, until)) for start, end in spans if start < until]

    async def _read_tiles(self, count: int) -> None:
        hashes: list[bytes] = []
        times: list[datetime] = []
        async for lines in pages(self._store, len(self) * TILE_RECORDS, count * TILE_RECORDS):
            hashes += map(merkle.leaf_hash, lines)
            try:
                times += [_decode_time(line).time for line in lines]
            except msgspec.DecodeError as error:
                after = len(self) * TILE_RECORDS
                raise Damaged(f"a record soon after seq {after} is unreadable ({error})") from None
            while len(hashes) >= TILE_RECORDS:
                spread = (bound(times[:TILE_RECORDS]).timestamp() for bound in (min, max))
                self._add(Tile(merkle.root_of(hashes[:TILE_RECORDS]), *spread))
                del hashes[:TILE_RECORDS], times[:TILE_RECORDS]
        if self._folder and count % FILE_TILES == 0:
            content = bytes(self._packed[-FILE_TILES * _TILE.size :])
            path, basis = await self._file(self._folder, count)
            with suppress(OSError):  # A full disk must not stop proofs.
                await asyncio.to_thread(write_sealed, path, content, basis)

    async def _load_file(self) -> bool:
        if not self._folder or len(self) % FILE_TILES:
            return False
        content = read_sealed(*await self._file(self._folder, len(self) + FILE_TILES))
        for fields in _TILE.iter_unpack(content or b""):
            self._add(Tile(*fields))
        return content is not None

    async def _file(self, folder: Path, tiles: int) -> tuple[Path, bytes]:
        """The file that ends with this many tiles, and the record that ties it to this log."""
        seq = tiles * TILE_RECORDS
        return folder / f"{seq}{_SUFFIX}", await line_at(self._store, seq)

    def _add(self, tile: Tile) -> None:
        self._packed += _TILE.pack(*tile)
        subtree = tile.hash
        for level in self._levels:
            level += subtree
            if len(level) // HASH_BYTES % 2:
                return
            subtree = merkle.node_hash(bytes(level[-2 * HASH_BYTES : -HASH_BYTES]), subtree)
        self._levels.append(bytearray(subtree))
