"""Folders that are not part of the project. Whatever needs one says so if it is missing."""

import os
from pathlib import Path

IN_CI = bool(os.environ.get("CI"))
"""CI installs every program, so there a test that lacks one fails, and is not skipped."""

CHECKOUT = Path(__file__).parents[2]
_BESIDE = CHECKOUT.parent / "shared"
TRACES = Path(os.environ.get("ALLOTD_TRACES") or _BESIDE / "traces")
"""Alibaba's public GPU cluster traces."""
PEERS = Path(os.environ.get("ALLOTD_PEERS") or "/var/tmp/allotd-peers")
"""What `make peers` installs: Nomad and HyperQueue."""
SLURM = Path(os.environ.get("ALLOTD_SLURM") or "/var/tmp/allotd-slurm")
"""Where `make peers` and `make test-slurm` unpack Slurm."""
CLIENTS = Path(os.environ.get("ALLOTD_CLIENTS") or "/var/tmp/allotd-clients")
"""What `make clients` installs: PyTorch and the tools that call Slurm, for any user to run."""
KUBERNETES = Path(os.environ.get("ALLOTD_KUBERNETES") or "/var/tmp/allotd-kubernetes")
"""What `make kubernetes` installs: etcd and Kubernetes' own programs."""
