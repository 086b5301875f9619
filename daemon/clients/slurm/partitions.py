"""A partition is a pool, or else a queue, which has all the nodes that are not dedicated.

Once one pool is the default, only pools are partitions.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

from allotd.daemon.clients.slurm.answers import Node, QueueConfig
from allotd.daemon.clients.slurm.api import Daemon
from allotd.events import hostlists

DEFAULT_PARTITION = "default"


class Partition(NamedTuple):
    name: str
    nodes: list[Node]
    default_time: float | None
    max_time: float
    accounts: list[str] | None = None
    is_default: bool = False


def leaves(daemon: Daemon) -> list[str]:
    """The queues that are partitions."""
    queues = [] if daemon.default_pool else list(daemon.queues())
    parents = {queue["parent"] for queue in queues}
    return [queue["name"] for queue in queues if queue["name"] not in parents]


def all_nodes(daemon: Daemon) -> list[Node]:
    return sorted(daemon.nodes(), key=lambda node: hostlists.natural(node["id"]))


def labelled(node: Node, start: str) -> list[str]:
    marks = (label for label, value in node["labels"].items() if value == "true")
    return sorted(label.removeprefix(start) for label in marks if label.startswith(start))


def all_partitions(daemon: Daemon, nodes: list[Node]) -> list[Partition]:
    pools, queues, config = list(daemon.pools()), leaves(daemon), daemon.config()
    dedicated = {id for pool in pools if pool["dedicated"] for id in pool["nodes"]}
    shared = [node for node in nodes if node["id"] not in dedicated]
    found = {name: Partition(name, shared, *time_limits(config, name)) for name in queues}
    defaults = {pool["name"]: pool.get("default_time_limit") for pool in daemon.configured_pools()}
    for pool in pools:
        name, ids = pool["name"], set(pool["nodes"])
        default, most = time_limits(config, name if name in queues else DEFAULT_PARTITION)
        members = [node for node in (nodes if pool["dedicated"] else shared) if node["id"] in ids]
        most = min(most, pool["max_time_limit"] or math.inf)
        accounts = pool["queues"] and [account_of(path) for path in pool["queues"]]
        found[name] = Partition(
            name, members, _seconds(defaults.get(name)) or default, most, accounts
        )
    if (first := daemon.default_pool or DEFAULT_PARTITION) in found:
        found[first] = found[first]._replace(is_default=True)
    return sorted(found.values(), key=lambda each: (not each.is_default, each.name))


def account_of(queue: str) -> str:
    return queue.rpartition(".")[2]


def listed_in(queue: QueueConfig) -> list[str] | None:
    return queue.get("submitters", queue.get("members"))


def walk(config: QueueConfig, above: str = "") -> Iterator[tuple[str, QueueConfig]]:
    for queue in config.get("queues", ()):
        yield above + queue["name"], queue
        yield from walk(queue, f"{above}{queue['name']}.")


def time_limits(config: QueueConfig, path: str) -> tuple[float | None, float]:
    default, most, level = None, math.inf, config
    for name in path.split("."):
        level = next((q for q in level.get("queues", ()) if q["name"] == name), QueueConfig())
        default = _seconds(level.get("default_time_limit")) or default
        most = min(most, _seconds(level.get("max_time_limit")) or math.inf)
    return default, most


def _seconds(limit: float | str | None) -> float | None:
    return math.inf if isinstance(limit, str) else limit
