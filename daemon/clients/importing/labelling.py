"""Adds the labels of Slurm's config files to nodes, whether they come in the same import or not."""

from msgspec.structs import replace

from allotd.api.client import Client
from allotd.daemon.clients.importing.identity import content_id
from allotd.daemon.clients.importing.nodes import known_nodes
from allotd.events.envelope import Event
from allotd.events.facts import AGENT_ID_LABEL, NodeRegistered, NodeUpdated
from allotd.events.parser.entries import Entry, Reading

_FILE = "the topology"


async def labelled(entries: list[Entry], client: Client | None, reading: Reading) -> list[Entry]:
    """Edits the registrations in place, and returns updates for the other nodes."""
    wanted, reading.node_labels, updates = reading.node_labels, {}, []
    for entry in entries if wanted else ():
        event = entry.events[0]
        if isinstance(event.data, NodeRegistered) and (more := wanted.pop(event.subject, None)):
            event.data = replace(event.data, labels=(event.data.labels or {}) | more)
            event.id, event.verbatim = content_id(event, entry.version), None
    known = await known_nodes(set(wanted), client) if client else {}
    for name, more in wanted.items():
        if (node := known.get(name)) is None:
            reading.pass_over("nodes of the topology that are not known")
        elif not more.items() <= node.labels.items():
            if AGENT_ID_LABEL in node.labels:
                reading.warn(
                    "an agent drops these labels as it restarts, without --topology or --label",
                    _FILE,
                )
            updates.append(Entry([Event(name, NodeUpdated(labels=node.labels | more))], _FILE, 1))
    return updates
