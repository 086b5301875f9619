"""Writes Slurm's commands into a folder."""

import re
import sys
from pathlib import Path

from allotd.daemon.slurm.main import COMMANDS
from allotd.events.errors import Conflict, Invalid

_IMPORT = b"from allotd.daemon.slurm.main import main\n"
_LONGEST_FIRST_LINE = 255


def link(folder: Path) -> list[Path]:
    """Only files that allotd made are replaced."""
    # A job's PYTHONPATH is for its own Python. No shell runs first, as that would drop variables.
    first = f"#!{sys.executable} -EP\n".encode()
    if re.search(r"\s", sys.executable) or len(first) > _LONGEST_FIRST_LINE:
        cause = "has a space or is too long for a script's first line"
        raise Invalid(f"the path of allotd's Python, {sys.executable}, {cause}")
    paths = [folder / command for command in COMMANDS]
    for path in paths:
        if path.is_symlink() or (path.exists() and not _is_ours(path)):
            raise Conflict(f"{path} is another program; choose a folder without Slurm's commands")
    folder.mkdir(parents=True, exist_ok=True)
    for path in paths:
        draft = path.with_name(f".{path.name}.new")
        draft.write_bytes(first + _IMPORT + f'main("{path.name}")\n'.encode())
        draft.chmod(0o755)
        draft.replace(path)
    return paths


def _is_ours(path: Path) -> bool:
    with path.open("rb") as file:
        return _IMPORT in file.read(1024)
