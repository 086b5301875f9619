"""Messages in Kudo's dialects, posted as they are. The state fills in what they leave unsaid."""

from collections.abc import Callable
from typing import Annotated

from msgspec import Meta

from allotd.api.http.routing import Query
from allotd.events.data import Name
from allotd.events.envelope import Event
from allotd.events.parser.conversion import DialectName, decode_messages
from allotd.events.parser.entries import Reading
from allotd.projections.state.cluster import State

_KUDO_RESOURCES = {"cpu", "memory", "disk"}


class DialectQuery(Query, frozen=True):
    dialect: DialectName = "allotd"
    message: Annotated[Name, Meta(description="Kudo's message, such as NodeStatus")] | None = None
    node: Annotated[Name, Meta(description="Where Kudo's instances run")] | None = None


def read_messages(
    body: bytes, query: DialectQuery, state: State, warn: Callable[[str], None]
) -> list[Event]:
    def node_of(instance: str) -> str | None:
        # A report replaces all resources, so it must not be made of one that holds a GPU.
        known = state.allocations.get(instance)
        if known and not known.resources.keys() <= _KUDO_RESOURCES:
            return None
        return query.node or (known.node if known else None)

    def is_node(name: str) -> bool:
        node = state.nodes.get(name)
        return node is not None and node.exists

    reading = Reading(on_warning=warn, message=query.message, node_of=node_of, is_node=is_node)
    return decode_messages(body, query.dialect, reading)
