"""The data folder, which one process at a time may write."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import filelock
import psutil
import structlog

from allotd.events.errors import StoreError

DRAFT_SUFFIX = ".draft"


_NETWORK_FILE_SYSTEMS = {
    *("nfs", "nfs4", "cifs", "smb3", "smbfs", "afs", "9p", "sshfs"),
    *("lustre", "gpfs", "beegfs", "ceph", "glusterfs", "wekafs"),
}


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


def warn_if_on_network(folder: Path) -> None:
    """SQLite's write-ahead log needs shared memory and locks, which these may not give."""
    path, mounts = folder.resolve(), psutil.disk_partitions(all=True)
    holding = [each for each in mounts if path.is_relative_to(each.mountpoint)]
    mount = max(reversed(holding), key=lambda each: len(each.mountpoint), default=None)
    if mount and mount.fstype.removeprefix("fuse.") in _NETWORK_FILE_SYSTEMS:
        structlog.get_logger().warning(
            "the data folder is on a network file system, where SQLite can lose or corrupt "
            "records; name a local one with --data",
            folder=str(path),
            file_system=mount.fstype,
        )


def write_whole(path: Path, content: bytes, mode: int = 0o600) -> None:
    with drafting(path) as draft:
        draft.chmod(mode)
        draft.write_bytes(content)


@contextmanager
def drafting(path: Path) -> Iterator[Path]:
    """An empty, private file that becomes `path` once it is finished and on disk, or not at all."""
    draft = path.with_name(f"{path.name}.{os.getpid()}{DRAFT_SUFFIX}")
    draft.unlink(missing_ok=True)
    draft.touch(0o600)
    try:
        yield draft
        _sync(draft)
        draft.replace(path)
        _sync(path.parent)
    finally:
        draft.unlink(missing_ok=True)


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
