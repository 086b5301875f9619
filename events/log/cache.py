"""Cache files. Each carries a checksum that ties it to its input, so a file that is damaged, stale
or from another log is ignored.
"""

import shutil
from contextlib import suppress
from hashlib import sha256
from pathlib import Path

from allotd.events.log.folder import DRAFT_SUFFIX, write_whole
from allotd.events.log.merkle import HASH_BYTES

CACHE_FOLDER = "cache"


def write_sealed(path: Path, content: bytes, basis: bytes) -> None:
    path.parent.mkdir(mode=0o700, exist_ok=True)
    write_whole(path, _seal(content, basis) + content)


def read_sealed(path: Path, basis: bytes) -> bytes | None:
    try:
        whole = path.read_bytes()
    except OSError:
        return None
    seal, content = whole[:HASH_BYTES], whole[HASH_BYTES:]
    return content if seal == _seal(content, basis) else None


def clear_cache(data: Path) -> None:
    with suppress(FileNotFoundError):
        shutil.rmtree(data / CACHE_FOLDER)


def clear_drafts(folder: Path) -> None:
    """Remove what a crash left half written."""
    for path in folder.glob(f"*{DRAFT_SUFFIX}"):
        path.unlink()


def _seal(content: bytes, basis: bytes) -> bytes:
    return sha256(sha256(basis).digest() + sha256(content).digest()).digest()
