"""The fields of sinfo, and the texts that scontrol shares with it."""

import math
from collections.abc import Callable
from typing import NamedTuple

from allotd.daemon.clients.slurm import amounts, times
from allotd.daemon.clients.slurm.amounts import MIB
from allotd.daemon.clients.slurm.answers import Node
from allotd.daemon.clients.slurm.arguments import CLUSTER
from allotd.daemon.clients.slurm.display.formats import Field, Fields
from allotd.daemon.clients.slurm.partitions import Partition, labelled
from allotd.events import hostlists
from allotd.events.selectors import GPU_MODEL_LABEL
from allotd.events.slurm.labels import FEATURE

SHORT_STATES = {"idle": "idle", "mixed": "mix", "allocated": "alloc", "drained": "drain"}
SHORT_STATES |= {"draining": "drng", "down*": "down*"}


class NodeLine(NamedTuple):
    """Nodes of a partition that share a line."""

    partition: Partition
    nodes: list[Node]


def cpus_of(node: Node) -> int:
    return int(node["capacity"].get("cpu", 0))


def used(node: Node) -> dict[str, float]:
    return {name: amount - node["available"][name] for name, amount in node["capacity"].items()}


def used_cpus(node: Node) -> int:
    return min(math.ceil(used(node).get("cpu", 0)), cpus_of(node))


def load_of(node: Node) -> str:
    """The node's state by its load alone, as if it were in service."""
    if not any(used(node).values()):
        return "idle"
    return "allocated" if used_cpus(node) == cpus_of(node) else "mixed"


def state_of(node: Node) -> str:
    """A taint keeps Slurm's jobs off a node as a drain does."""
    if node["status"] == "lost":
        return "down*"
    if node["status"] == "ready" and not node["taints"]:
        return load_of(node)
    return "drained" if load_of(node) == "idle" else "draining"


def reason_of(node: Node) -> str:
    taints = node["taints"] and f"tainted {','.join(node['taints'])}"
    return "Not responding" if node["status"] == "lost" else node["reason"] or taints or "none"


def features_of(node: Node) -> str:
    return ",".join(labelled(node, FEATURE)) or "(null)"


def gres_of(node: Node, counts: dict[str, float] | None = None) -> str:
    model = node["labels"].get(GPU_MODEL_LABEL, "").replace(" ", "_")
    names = {name: f"gpu:{model}" if name == "gpu" and model else name for name in node["capacity"]}
    found = amounts.generic(node["capacity"])
    if counts is not None:
        found = {name: math.ceil(counts[name]) for name in found}
    return ",".join(f"{names[name]}:{count}" for name, count in found.items()) or "(null)"


def mebibytes(amount: float) -> int:
    return int(amount // MIB)


def free_memory(node: Node) -> int:
    """What is not in use, if its agent measures that, or else what is not allocated."""
    taken = node["usage"].get("memory", used(node).get("memory", 0))
    return mebibytes(max(node["capacity"].get("memory", 0) - taken, 0))


def _alike(names: str, title: str, value: Callable[[Node], object]) -> Field[NodeLine]:
    return Field(names, title, lambda row: value(row.nodes[0]))


def _least(names: str, title: str, value: Callable[[Node], float]) -> Field[NodeLine]:
    def text(row: NodeLine) -> str:
        found = set(map(value, row.nodes))
        return f"{min(found)}{'+' * (len(found) > 1)}"

    return Field(names, title, text, lambda row: min(map(value, row.nodes)))


def _counted(row: NodeLine, size: Callable[[Node], int], busy: Callable[[Node], int]) -> list[int]:
    """Allocated, idle, other and total."""
    total, taken = sum(map(size, row.nodes)), sum(map(busy, row.nodes))
    usable = (node for node in row.nodes if state_of(node) in ("idle", "mixed", "allocated"))
    idle = sum(size(node) - busy(node) for node in usable)
    return [taken, idle, total - taken - idle, total]


def _node_counts(row: NodeLine) -> list[str]:
    return list(map(str, _counted(row, lambda _: 1, lambda node: load_of(node) != "idle")))


def _limit(seconds: float | None) -> str:
    text = "n/a" if seconds is None else times.duration(seconds, short=True)
    return text.replace("UNLIMITED", "infinite")


def _partition(row: NodeLine) -> str:
    return row.partition.name + "*" * row.partition.is_default


def _first_name(row: NodeLine) -> tuple[tuple[int, str], ...]:
    return tuple(hostlists.natural(row.nodes[0]["id"]))


SEPARATING = (
    _alike("T statelong", "STATE", state_of),
    _alike("t statecompact", "STATE", lambda node: SHORT_STATES[state_of(node)]),
    _alike("E reason", "REASON", reason_of),
    _alike("f features", "AVAIL_FEATURES", features_of),
    _alike("b features_act", "ACTIVE_FEATURES", features_of),
    _alike("G gres", "GRES", gres_of),
    _alike("gresused", "GRES_USED", lambda node: gres_of(node, used(node))),
    _alike("n nodehost", "HOSTNAMES", lambda node: node["id"]),
    _alike("o nodeaddr", "NODE_ADDR", lambda node: node["address"] or node["id"]),
    _alike("allocmem", "ALLOCMEM", lambda node: mebibytes(used(node).get("memory", 0))),
)
"""Nodes that differ in one of these never share a line."""
SIZES = (
    _least("c cpus", "CPUS", cpus_of),
    _least("m memory", "MEMORY", lambda node: mebibytes(node["capacity"].get("memory", 0))),
    _least("d disk", "TMP_DISK", lambda node: mebibytes(node["capacity"].get("disk", 0))),
    _least("e freemem", "FREE_MEM", free_memory),
    _least("O cpusload", "CPU_LOAD", lambda node: round(node["usage"].get("cpu", 0.0), 2)),
    _least("X sockets", "SOCKETS", lambda _: 1),
    _least("Y cores", "CORES", cpus_of),
    _least("Z threads", "THREADS", lambda _: 1),
    _alike("z socketcorethread", "S:C:T", lambda node: f"1:{cpus_of(node)}:1"),
)
OF_PARTITION = (
    Field[NodeLine]("P partition", "PARTITION", _partition),
    Field[NodeLine]("R partitionname", "PARTITION", lambda row: row.partition.name),
    Field[NodeLine]("l time", "TIMELIMIT", lambda row: _limit(row.partition.max_time)),
    Field[NodeLine]("L defaulttime", "DEFAULTTIME", lambda row: _limit(row.partition.default_time)),
)
_CONSTANTS = {
    **{"a available": ("AVAIL", "up"), "s size": ("JOB_SIZE", "1-infinite")},
    **{"r root": ("ROOT", "no"), "h oversubscribe": ("OVERSUBSCRIBE", "NO")},
    **{"g groups": ("GROUPS", "all"), "w weight": ("WEIGHT", "1")},
    **{"u user": ("USER", "Unknown"), "H timestamp": ("TIMESTAMP", "Unknown")},
    **{"p prioritytier": ("PRIO_TIER", "1"), "I priorityjobfactor": ("PRIO_JOB_FACTOR", "1")},
    **{"V cluster": ("CLUSTER", CLUSTER), "B maxcpuspernode": ("MAX_CPUS_PER_NODE", "UNLIMITED")},
}


def _constant(names: str, title: str, text: str) -> Field[NodeLine]:
    return Field(names, title, lambda _: text)


FIELDS = Fields[NodeLine](
    *OF_PARTITION,
    Field(
        "N nodelist",
        "NODELIST",
        lambda r: hostlists.compress(n["id"] for n in r.nodes),
        _first_name,
    ),
    Field("D nodes", "NODES", lambda row: len(row.nodes)),
    Field("A nodeai", "NODES(A/I)", lambda row: "/".join(_node_counts(row)[:2])),
    Field("F nodeaiot", "NODES(A/I/O/T)", lambda row: "/".join(_node_counts(row))),
    Field(
        "C cpusstate",
        "CPUS(A/I/O/T)",
        lambda r: "/".join(map(str, _counted(r, cpus_of, used_cpus))),
    ),
    *SEPARATING,
    *SIZES,
    *(_constant(names, *rest) for names, rest in _CONSTANTS.items()),
)
