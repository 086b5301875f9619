"""A task's own folder, with its script, its uploaded code and its TMPDIR. It goes with the task."""

import os
import shutil
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from allotd.daemon.agent.runs.folder import Plan
from allotd.daemon.agent.supervisor import uploads
from allotd.daemon.agent.supervisor.account import Account

PREFIX = "allotd-"
SCRIPT, WORK, CA_FILE, TEMPORARY = "script", "work", "ca.pem", "tmp"
CHECKPOINT = "checkpointed"
"""A task makes this file to say that it has saved its work."""


def fill(scratch: Path, plan: Plan, account: Account, stops: int) -> None:
    """The folder is written with the user's rights alone."""
    sources = {SCRIPT: plan.attachments.get("script"), CA_FILE: plan.ca_file}
    contents = {name: Path(path).read_bytes() for name, path in sources.items() if path}
    with account.acting():
        scratch.mkdir(0o700)
        (scratch / TEMPORARY).mkdir(0o700)
        for name, content in contents.items():
            (scratch / name).write_bytes(content)
            (scratch / name).chmod(0o700)
    if upload := plan.attachments.get("upload"):
        uploads.unpack(Path(upload), scratch / WORK, account, stops)


def take_checkpoint(scratch: Path) -> float | None:
    """When the task last said that it had saved, if that is news."""
    with suppress(OSError):
        made = os.lstat(f"{scratch}/{CHECKPOINT}").st_ctime
        with _opened(scratch) as folder:
            os.unlink(CHECKPOINT, dir_fd=folder)
        return made
    return None


def is_temporary(folder: str | None) -> bool:
    """Whether this value of TMPDIR is missing, or is that of some task."""
    return not folder or Path(folder).match(f"{PREFIX}*/{TEMPORARY}")


def remove(scratch: Path) -> None:
    """A task may leave folders that are too deep for Python, or that it may not write to."""
    with suppress(OSError):  # Most tasks leave nothing.
        with _opened(scratch) as folder:
            os.rmdir(TEMPORARY, dir_fd=folder)
        scratch.rmdir()
        return
    with suppress(RecursionError):
        shutil.rmtree(scratch, ignore_errors=True)
    if os.path.lexists(scratch):
        if os.getuid() and not scratch.is_symlink():
            subprocess.run(["chmod", "-Rf", "u+rwX", "--", scratch], check=False)
        subprocess.run(["rm", "-rf", "--", scratch], check=False)


@contextmanager
def _opened(scratch: Path) -> Iterator[int]:
    """The folder is the user's, so no link is followed."""
    folder = os.open(scratch, os.O_PATH | os.O_DIRECTORY | os.O_NOFOLLOW)
    try:
        yield folder
    finally:
        os.close(folder)
