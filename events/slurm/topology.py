"""Slurm's `topology.conf`, for its tree and block plugins, as labels of nodes."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from allotd.events import hostlists, limits
from allotd.events.errors import Invalid
from allotd.events.quoting import quoted
from allotd.events.slurm.settings import BadLine, joined, settings_in

START = re.compile(r"^[ \t]*(SwitchName|BlockName|BlockSizes)[ \t]*=", re.IGNORECASE | re.MULTILINE)

_KEYS = {"switchname", "switches", "nodes", "linkspeed", "blockname", "blocksizes"}
_MOST_NAMES = 1_000_000


class Topology(NamedTuple):
    """`levels` are labels, widest first. `switch0` is a node's own switch, `switch1` the next."""

    levels: tuple[str, ...]
    labels: dict[str, dict[str, str]]
    """The labels to add to each node."""


class _Unit(NamedTuple):
    line: int
    nodes: list[str]
    switches: list[str]


def read_topology(lines: Iterable[str]) -> Topology:
    """What is under several switches, as in a fat tree, belongs to the first."""
    switches, blocks, sizes, names = dict[str, _Unit](), dict[str, _Unit](), list[int](), 0
    for line, text in joined(lines):
        fields = {key.lower(): value for key, value in settings_in(text, line, "topology.conf")}
        try:
            if unknown := " ".join(fields.keys() - _KEYS):
                raise Invalid(f"{quoted(unknown)} is no part of a topology.conf")
            nodes, below = (_names(fields.get(key, "")) for key in ("nodes", "switches"))
            if (names := names + len(nodes) + len(below)) > _MOST_NAMES:
                raise Invalid(f"it names over {_MOST_NAMES:,} nodes and switches")
            if "blocksizes" in fields:
                if not re.fullmatch(r"[1-9]\d{0,8}(,[1-9]\d{0,8})*", fields["blocksizes"]):
                    raise Invalid("`BlockSizes` takes whole numbers, with commas")
                sizes = sorted(set(map(int, fields["blocksizes"].split(","))))
                continue
            kind = blocks if "blockname" in fields else switches
            if not (name := fields.get("blockname") or fields.get("switchname")):
                raise Invalid("a line needs a `SwitchName` or a `BlockName`")
            if name in kind:
                raise Invalid(f"{quoted(name)} is already on line {kind[name].line}")
            if kind is switches and bool(nodes) == bool(below):
                raise Invalid(f"the switch {quoted(name)} needs either `Nodes` or `Switches`")
            kind[name] = _Unit(line, nodes, below)
        except Invalid as error:
            raise BadLine(error.detail, line) from None
    if switches and blocks:
        raise BadLine("it has both switches and blocks", next(iter(blocks.values())).line)
    return _of_blocks(blocks, sizes) if blocks else _of_switches(switches)


def _names(text: str) -> list[str]:
    return hostlists.expand(text) if text else []


def _of_switches(switches: dict[str, _Unit]) -> Topology:
    parents: dict[str, str] = {}
    for name, switch in switches.items():
        for child in switch.switches:
            if child not in switches:
                raise BadLine(f"the switch {quoted(child)} is not defined", switch.line)
            parents.setdefault(child, name)
    paths: dict[str, list[str]] = {}
    for name, switch in switches.items():
        path = [name]
        while path[-1] in parents:
            path.append(parents[path[-1]])
            if len(path) > limits.TOPOLOGY_LEVELS:
                cause = f"is in a loop, or over {limits.TOPOLOGY_LEVELS} levels deep"
                raise BadLine(f"the switch {quoted(name)} {cause}", switch.line)
        for node in switch.nodes:
            paths.setdefault(node, path)
    # A shorter branch joins the others at the top, and repeats its own switch below.
    height = max(map(len, paths.values()), default=0)
    levels = [f"switch{level}" for level in range(height)]
    labels = {
        node: dict(zip(levels, path[:1] * (height - len(path)) + path, strict=True))
        for node, path in paths.items()
    }
    return Topology(tuple(reversed(levels)), labels)


def _of_blocks(blocks: dict[str, _Unit], sizes: list[int]) -> Topology:
    """Each further size joins so many consecutive blocks."""
    wider, labels = sizes[1 : limits.TOPOLOGY_LEVELS], dict[str, dict[str, str]]()
    for position, (name, block) in enumerate(blocks.items()):
        own = {f"block{size}": str(position // (size // sizes[0])) for size in wider}
        for node in block.nodes:
            labels.setdefault(node, own | {"block": name})
    return Topology((*(f"block{size}" for size in reversed(wider)), "block"), labels)
