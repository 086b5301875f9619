"""A partition is a queue, which has all the nodes, or else the nodes that have its label."""

import math
from typing import NamedTuple

from allotd.daemon.clients.slurm.answers import Node, QueueConfig
from allotd.daemon.clients.slurm.api import Daemon
from allotd.events import hostlists
from allotd.events.slurm.labels import PARTITION

DEFAULT_PARTITION = "default"


class Partition(NamedTuple):
    name: str
    nodes: list[Node]
    default_time: float | None
    max_time: float


def leaves(daemon: Daemon) -> list[str]:
    """The queues that take jobs."""
    queues = list(daemon.queues())
    parents = {queue["parent"] for queue in queues}
    return [queue["name"] for queue in queues if queue["name"] not in parents]


def all_nodes(daemon: Daemon) -> list[Node]:
    return sorted(daemon.nodes(), key=lambda node: hostlists.natural(node["id"]))


def labelled(node: Node, start: str) -> list[str]:
    marks = (label for label, value in node["labels"].items() if value == "true")
    return sorted(label.removeprefix(start) for label in marks if label.startswith(start))


def all_partitions(daemon: Daemon, nodes: list[Node]) -> list[Partition]:
    members: dict[str, list[Node]] = {}
    for node in nodes:
        for name in labelled(node, PARTITION):
            members.setdefault(name, []).append(node)
    queues, config = dict.fromkeys(leaves(daemon), nodes), daemon.config()
    return [
        Partition(name, some, *_time_limits(config, name if name in queues else DEFAULT_PARTITION))
        for name, some in sorted(
            (members | queues).items(), key=lambda each: (each[0] != DEFAULT_PARTITION, each[0])
        )
    ]


def _time_limits(config: QueueConfig, path: str) -> tuple[float | None, float]:
    default, most, level = None, math.inf, config
    for name in path.split("."):
        level = next((q for q in level.get("queues", ()) if q["name"] == name), QueueConfig())
        default = _seconds(level.get("default_time_limit")) or default
        most = min(most, _seconds(level.get("max_time_limit")) or math.inf)
    return default, most


def _seconds(limit: float | str | None) -> float | None:
    return math.inf if isinstance(limit, str) else limit
