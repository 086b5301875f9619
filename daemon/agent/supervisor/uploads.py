"""Unpacks a task's `upload`, at a bounded cost and in a process that a stop can kill."""

import gzip
import os
import resource
import select
import signal
import sys
from itertools import takewhile
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO, cast

from allotd.daemon.agent.linux import processes
from allotd.daemon.agent.supervisor.account import Account, CannotStart
from allotd.events import limits

if TYPE_CHECKING or sys.version_info >= (3, 11, 4):
    import tarfile
else:  # Debian 12's Python has no filters.
    from backports import tarfile

_HEADER_BYTES = 32 * 2**10
_CPU_SECONDS = 300
_MESSAGE_CHARACTERS = 500


class Withdrawn(Exception):
    """The task was stopped before it had started."""


def unpack(archive: Path, into: Path, account: Account, stops: int) -> None:
    """It writes with the user's rights alone, and gives up as soon as `stops` can be read."""
    reading, writing = os.pipe()
    with os.fdopen(reading, "rb") as answer:
        with os.fdopen(writing, "wb", buffering=0) as complaint, archive.open("rb") as file:
            if not (child := os.fork()):
                _be_unpacker(file, into, account, complaint)
        if withdrawn := stops in select.select([reading, stops], [], [])[0]:
            os.kill(child, signal.SIGKILL)
        cause, failed = answer.read().decode(), os.waitpid(child, 0)[1]
    if withdrawn:
        raise Withdrawn
    if failed:
        cause = cause or f"it was killed, or took over {_CPU_SECONDS} s of CPU"
        raise CannotStart(f"the `upload` can't be unpacked: {cause}")


def _be_unpacker(file: BinaryIO, into: Path, account: Account, complaint: BinaryIO) -> None:
    try:
        hard = resource.getrlimit(resource.RLIMIT_CPU)[1]
        most = _CPU_SECONDS if hard == resource.RLIM_INFINITY else min(hard, _CPU_SECONDS)
        resource.setrlimit(resource.RLIMIT_CPU, (most, most))
        with account.acting():
            processes.die_with_parent()
            into.mkdir()
            _extract(file, into)
            _check_links(into)
        os._exit(0)
    except Exception as error:
        complaint.write(str(error)[:_MESSAGE_CHARACTERS].encode(errors="replace"))
    finally:
        os._exit(1)


class _Rationed:
    """It gives only so much, as `tarfile` reads a header of any size into memory."""

    def __init__(self, file: BinaryIO) -> None:
        if file.read(2) != b"\x1f\x8b":
            raise ValueError("it is not a tar.gz")
        file.seek(0)
        self._stream = gzip.GzipFile(fileobj=file)
        self.left = _HEADER_BYTES

    def read(self, size: int) -> bytes:
        self.left -= size
        if self.left < 0:
            raise ValueError("a file's header is too long")
        return self._stream.read(size)


def _extract(file: BinaryIO, into: Path) -> None:
    stream, size, files, folders = _Rationed(file), 0, 0, 0
    with tarfile.open(fileobj=cast(BinaryIO, stream), mode="r|") as tar:
        while member := tar.next():
            # The filter would quietly make such a path relative.
            if member.name.startswith("/"):
                raise ValueError(f"{member.name[:200]!r} leaves its folder")
            if member.issparse() or member.size < 0 or (member.size and not member.isreg()):
                raise ValueError(f"{member.name[:200]!r} is sparse, or has a false size")
            size, files = size + member.size, files + 1
            implied = takewhile(lambda each: not each.exists(), (into / member.name).parents)
            folders += len(list(implied))
            if size > limits.UNPACKED_BYTES or max(files, folders) > limits.UNPACKED_FILES:
                most = f"{limits.UNPACKED_BYTES // 2**30} GiB or {limits.UNPACKED_FILES:,} files"
                raise ValueError(f"it holds over {most}")
            stream.left = member.size + _HEADER_BYTES
            tar.extract(member, into, filter="data")
            # `tarfile` would keep every header that it has read.
            tar.members, tar.pax_headers = [], {}  # type: ignore[attr-defined]


def _check_links(folder: Path) -> None:
    """A later link can change where an earlier one leads."""
    root = folder.resolve()
    for parent, folders, files in os.walk(root):
        for path in (Path(parent, name) for name in (*folders, *files)):
            if path.is_symlink() and not Path(os.path.realpath(path)).is_relative_to(root):
                name = str(path.relative_to(root))[:200]
                raise ValueError(f"the link {name!r} leaves its folder")
