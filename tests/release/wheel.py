"""Builds the wheel."""

import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

from tests.support.outside import CHECKOUT

FOLDERS = ("api", "daemon", "events", "migrations", "projections")
UV = Path(sys.executable).with_name("uv")


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def build(source):
    """From a copy, where nothing that an earlier build left can stand in for a missing file."""
    for folder in FOLDERS:
        shutil.copytree(CHECKOUT / folder, source / folder, ignore=lambda *_: ["__pycache__"])
    files = {f"allotd/{each.relative_to(source)}" for each in source.rglob("*") if each.is_file()}
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(CHECKOUT / name, source)
    run(UV, "build", "--wheel", "--python", sys.executable, cwd=source)
    [wheel] = source.glob("dist/*.whl")
    with zipfile.ZipFile(wheel) as archive:
        assert {name for name in archive.namelist() if ".dist-info/" not in name} == files
    return wheel
