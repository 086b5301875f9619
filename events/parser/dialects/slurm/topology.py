"""`topology.conf` gives the config's `topology`, and labels for nodes that are known otherwise."""

from collections.abc import Iterator

from msgspec.structs import replace

from allotd.events.parser.entries import Entry, Reading
from allotd.events.parser.text.source import Source
from allotd.events.slurm.settings import BadLine
from allotd.events.slurm.topology import Topology, read_topology


def topology_in(source: Source) -> Topology:
    try:
        found = read_topology(source.lines())
    except BadLine as error:
        raise source.error(error.detail, error.line) from None
    if not found.labels:
        raise source.error("it names no node")
    return found


def read_levels(source: Source, reading: Reading) -> Iterator[Entry]:
    found = topology_in(source)
    reading.config = replace(reading.config, topology=found.levels)
    for node, labels in found.labels.items():
        reading.node_labels.setdefault(node, {}).update(labels)
    return iter(())
