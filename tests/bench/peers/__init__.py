"""Other systems, each started on loopback and given the same work as allotd.

A peer is a module with `NEEDS`, the program that `make peers` installs for it, and `measure`.
"""

import csv
import tempfile
from pathlib import Path

from tests.bench.figures import show
from tests.support.outside import TRACES

NODES, TASKS = "openb_node_list_all_node.csv", "openb_pod_list_default.csv"


def rows(name):
    with (TRACES / name).open() as file:
        return list(csv.DictReader(file))


async def rate_of(peer, *work):
    """None if the peer is not installed."""
    name = peer.__name__.rpartition(".")[2]
    if not peer.NEEDS.exists():
        return show(name, skipped="run `make peers`")
    with tempfile.TemporaryDirectory() as folder:
        figures = await peer.measure(Path(folder), *work)
    show(name, **figures)
    return figures["per_second"]
