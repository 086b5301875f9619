"""The data folder, which one process at a time may write."""

import os
from pathlib import Path

import filelock

from allotd.events.log.store import StoreError


def lock_folder(folder: Path) -> filelock.BaseFileLock:
    """Make the folder if need be, and hold it. The system lets go when the process dies."""
    lock = filelock.FileLock(folder / "lock", blocking=False, thread_local=False)
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        lock.acquire()
    except filelock.Timeout:
        raise StoreError(
            f"{folder} is in use: another allotd holds its lock. Stop that one, or name another "
            "folder with --data."
        ) from None
    except OSError as error:
        raise StoreError(f"can't use {folder} as the data folder: {error.strerror}") from None
    return lock


def write_whole(path: Path, content: bytes, mode: int = 0o600) -> None:
    draft = path.with_name(f"{path.name}.new")
    draft.touch(mode)
    draft.write_bytes(content)
    publish(draft, path)


def publish(draft: Path, path: Path) -> None:
    """Give a finished file its name, so that a crash leaves all of it there or none."""
    _sync(draft)
    draft.replace(path)
    _sync(path.parent)


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
