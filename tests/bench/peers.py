"""Kubernetes, Nomad and etcd, measured by scripts that each print one line of JSON."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

from tests.bench.figures import show
from tests.outside import PEERS

_INSTALLED = Path(__file__).parents[2] / ".peers"
PROGRAMS = Path(os.environ.get("ALLOTD_PEER_PROGRAMS") or _INSTALLED / "bin")


def are_available():
    """Installs their programs first, if micromamba is at hand."""
    if not PEERS.is_dir():
        show("peers", skipped="set ALLOTD_PEERS to the folder of their scripts")
        return False
    if not PROGRAMS.is_dir() and shutil.which("micromamba"):
        create = ["micromamba", "create", "--quiet", "--yes", "--prefix", PROGRAMS.parent]
        packages = ["--channel", "conda-forge", "kubernetes-server", "etcd", "nomad"]
        subprocess.run([*create, *packages], check=True, stdout=sys.stderr)
    if not PROGRAMS.is_dir():
        show("peers", skipped="install micromamba, or set ALLOTD_PEER_PROGRAMS")
    return PROGRAMS.is_dir()


def measure(script, *flags):
    command = [sys.executable, PEERS / script, "--bin", PROGRAMS, *flags]
    figures = json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)
    show("peer", **figures)
    return figures
