"""A task's own folder, with its script and its uploaded code. It is deleted when the task ends."""

import os
import shutil
import stat
import tarfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from pathlib import Path

from allotd.daemon.agent.account import Account, CannotStart
from allotd.daemon.agent.folder import Plan
from allotd.events import limits

SCRIPT, WORK, CA_FILE = "script", "work", "ca.pem"


def fill(scratch: Path, plan: Plan, account: Account) -> None:
    """It is written with the user's rights alone, whatever an archive holds."""
    sources = {SCRIPT: plan.attachments.get("script"), CA_FILE: plan.ca_file}
    with ExitStack() as stack:
        files = {name: stack.enter_context(Path(p).open("rb")) for name, p in sources.items() if p}
        upload = plan.attachments.get("upload")
        archive = stack.enter_context(Path(upload).open("rb")) if upload else None
        with account.acting():
            scratch.mkdir(0o700)
            for name, file in files.items():
                (scratch / name).write_bytes(file.read())
                (scratch / name).chmod(0o700)
            if archive is None:
                return
            (scratch / WORK).mkdir()
            try:
                with tarfile.open(fileobj=archive, mode="r|*") as tar:
                    tar.extractall(scratch / WORK, _bounded(tar), filter="data")
            except (tarfile.TarError, zlib.error, EOFError, KeyError, OSError, ValueError) as error:
                raise CannotStart(f"the `upload` can't be unpacked: {error}"[:500]) from None
            _check_links(scratch / WORK)


def remove(scratch: Path) -> None:
    """Tools such as Go leave folders that even their owner may not write to."""
    shutil.rmtree(scratch, ignore_errors=True)
    if os.getuid() and scratch.is_dir() and not scratch.is_symlink():
        for parent, folders, _ in os.walk(scratch):
            for each in (Path(parent, name) for name in folders):
                with suppress(OSError):
                    if not each.is_symlink():
                        each.chmod(stat.S_IRWXU)
        shutil.rmtree(scratch, ignore_errors=True)


def _bounded(tar: tarfile.TarFile) -> Iterator[tarfile.TarInfo]:
    size = 0
    for count, member in enumerate(tar, 1):
        size += member.size
        # The filter would quietly make such a path relative.
        if member.name.startswith("/"):
            raise CannotStart(f"the `upload` holds {member.name[:200]!r}, which leaves its folder")
        if size > limits.UNPACKED_BYTES or count > limits.UNPACKED_FILES:
            most = f"{limits.UNPACKED_BYTES // 2**30} GiB and {limits.UNPACKED_FILES:,} files"
            raise CannotStart(f"the `upload` unpacks to more than {most}")
        yield member


def _check_links(folder: Path) -> None:
    """A later link can change where an earlier one leads."""
    root = folder.resolve()
    for parent, folders, files in os.walk(root):
        for path in (Path(parent, name) for name in (*folders, *files)):
            if path.is_symlink() and not Path(os.path.realpath(path)).is_relative_to(root):
                name = str(path.relative_to(root))[:200]
                raise CannotStart(f"the `upload` holds the link {name!r}, which leaves its folder")
