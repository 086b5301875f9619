"""The host's folders in a container.

An engine takes a path, and follows it later with root's rights. So a root agent opens each folder,
checks what it has opened, and binds that to a path which no user can change.
"""

import ctypes
import errno
import os
import re
from contextlib import suppress
from pathlib import Path

from allotd.daemon.agent.runs.folder import Container
from allotd.daemon.agent.supervisor.account import Account, CannotStart

# They are kept apart from the agent's folder, so that deleting that can't reach users' files.
_BOUND = Path("/run/allotd-mounts")
_MS_BIND, _MS_REC, _MS_PRIVATE = 1 << 12, 1 << 14, 1 << 18
_MNT_DETACH = 2

_libc = ctypes.CDLL(None, use_errno=True)


def options(container: Container, account: Account, scratch: Path | None) -> list[str]:
    """A job mounts only what the agent allows, and what its user could open anyway."""
    volumes = [(scratch.parent.resolve() / scratch.name, str(scratch))] if scratch else []
    for mount in container.mounts:
        if not re.fullmatch(r"/[^:,\0]*", mount.target or mount.source):
            raise CannotStart(
                f"{mount.target or mount.source!r} is not an absolute path without : and ,"
            )
        source = account.resolve("mount", mount.source)
        allowing = [each for each in container.allowed_mounts if source.is_relative_to(each.source)]
        if not allowing or not set(str(source)).isdisjoint(":,"):
            allowed = ", ".join(each.source for each in container.allowed_mounts) or "no folder"
            raise CannotStart(f"{mount.source} may not be mounted: this node allows {allowed}")
        nearest = max(allowing, key=lambda each: len(each.source))
        # A folder that holds a read-only one would make that writable.
        inner = (
            each for each in container.allowed_mounts if Path(each.source).is_relative_to(source)
        )
        read_only = mount.read_only or nearest.read_only or any(each.read_only for each in inner)
        volumes.append((source, f"{mount.target or mount.source}{':ro' * read_only}"))
    return [
        f"--volume={_hold(source, _BOUND / container.name / str(number), account)}:{target}"
        for number, (source, target) in enumerate(volumes)
    ]


def release(name: str) -> None:
    """Undo the binds of a container. Nothing here deletes a folder that is not empty."""
    with suppress(OSError):
        for point in list((_BOUND / name).iterdir()):
            _libc.umount2(bytes(point), _MNT_DETACH)
            point.rmdir() if point.is_dir() else point.unlink()
        (_BOUND / name).rmdir()


def _hold(source: Path, point: Path, account: Account) -> Path:
    """The path to give the engine for `source`, which had no link in it when it was checked."""
    if os.getuid():  # It can't bind, and its tasks have all of its rights as it is.
        return source
    swapped = CannotStart(f"{source} changed while it was being mounted")
    descriptor = account.locate("mount", source)
    try:
        if (opened := Path(f"/proc/self/fd/{descriptor}")).readlink() != source:
            raise swapped
        _BOUND.mkdir(0o700, exist_ok=True)
        point.parent.mkdir(0o700, exist_ok=True)
        point.mkdir() if opened.is_dir() else point.touch()
        # Unless it is private, undoing the bind would also unmount what is below the source.
        for flags in (_MS_BIND | _MS_REC, _MS_PRIVATE | _MS_REC):
            if _libc.mount(bytes(opened), bytes(point), None, ctypes.c_ulong(flags), None):
                if (code := ctypes.get_errno()) in (errno.ENOENT, errno.EINVAL):
                    raise swapped
                raise OSError(code, f"can't bind {source}: {os.strerror(code)}")
    finally:
        os.close(descriptor)
    return point
