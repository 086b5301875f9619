"""This folder's files, as an attachment."""

import gzip
import io
import os
import subprocess
import tarfile
from collections.abc import Iterator
from pathlib import Path

from allotd.events import limits
from allotd.events.errors import Invalid, TooLarge

_HINT = "Have git ignore what the job does not need, and read large data from the node"


def pack(folder: Path) -> bytes:
    """A tar.gz, which is the same for the same files so that the daemon stores it once."""
    names, packed = _checked(folder), io.BytesIO()
    with (
        gzip.GzipFile(fileobj=packed, mode="wb", compresslevel=1, mtime=0) as compressed,
        tarfile.open(fileobj=compressed, mode="w") as tar,
    ):
        for name in names:
            tar.add(folder / name, name, recursive=False, filter=_anonymous)
            if packed.tell() > limits.ATTACHMENT_BYTES:
                most = limits.ATTACHMENT_BYTES // 2**20
                raise TooLarge(f"{folder} packs to over {most} MiB, at {name}. {_HINT}")
    return packed.getvalue()


def _checked(folder: Path) -> list[str]:
    names, size = [], 0
    for name in _files(folder):
        path = folder / name
        if path.is_symlink():
            target = path.readlink()
            inside = Path(os.path.realpath(path)).is_relative_to(folder.resolve())
            if target.is_absolute() or not inside:
                hint = "Have git ignore it, or make it a relative link within the folder"
                raise Invalid(f"the link {name} leads out of the folder, to {target}. {hint}")
        elif path.is_file():
            size += path.stat().st_size
        elif not path.is_dir():
            continue
        names.append(name)
        if size > limits.UNPACKED_BYTES or len(names) > limits.UNPACKED_FILES:
            most = f"{limits.UNPACKED_BYTES // 2**30} GiB or {limits.UNPACKED_FILES:,} files"
            raise TooLarge(f"{folder} holds over {most}, at {name}. {_HINT}")
    return names


def _files(folder: Path) -> Iterator[str]:
    if not any((each / ".git").exists() for each in (folder, *folder.parents)):
        for parent, folders, files in os.walk(folder):
            folders.sort()
            for name in (*folders, *sorted(files)):
                yield str(Path(parent, name).relative_to(folder))
        return
    command = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard"]
    listed = subprocess.run(command, cwd=folder, capture_output=True, check=False)
    if listed.returncode:
        raise Invalid(f"git can't list the files of {folder}: {os.fsdecode(listed.stderr).strip()}")
    for name in sorted(set(os.fsdecode(listed.stdout).split("\0")) - {""}):
        # A submodule is listed as one entry.
        if (folder / name).is_dir() and not (folder / name).is_symlink():
            nested = _files(folder / name) if (folder / name / ".git").exists() else ()
            yield from (str(Path(name, inner)) for inner in nested)
        else:
            yield name


def _anonymous(member: tarfile.TarInfo) -> tarfile.TarInfo:
    member.uid, member.gid, member.uname, member.gname = 0, 0, "", ""
    return member
