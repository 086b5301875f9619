"""Fits what a file says of nodes to what the cluster already knows of them."""

import contextlib
from collections.abc import Sequence

from allotd.api.client import Client
from allotd.daemon.clients.importing.identity import KNOWN, PREFIX, content_id
from allotd.events.commands import NodeCordoned, NodeUncordoned
from allotd.events.cordons import CORDON_REASONS
from allotd.events.envelope import Event
from allotd.events.errors import NotFound
from allotd.events.facts import NodeRegistered, NodeRemoved
from allotd.events.parser.entries import IN_SEQUENCE, Entry, Reading
from allotd.projections.views import NodeView

_ASKED_ONE_BY_ONE = 20


async def reconcile(entries: Sequence[Entry], client: Client, reading: Reading) -> None:
    """Edits the entries in place, and may leave one without events.

    A node that was registered by other means keeps that registration, for its agent knows it best.
    An import lifts only the cordons that an import set.
    """
    about_nodes = [entry for entry in entries if _is_from_elsewhere(entry)]
    views = await known_nodes({entry.events[0].subject for entry in about_nodes}, client)
    cordons = {name: view.reason or "" for name, view in views.items() if view.status == "cordoned"}
    # A drain is an admin's to end, even where an import cordoned the node first.
    cordons |= {name: "" for name, view in views.items() if view.status == "draining"}
    for entry in about_nodes:
        first, *rest = entry.events
        name, events, why_not = first.subject, [first], KNOWN
        if (view := views.get(name)) and _differs(first, view):
            earlier = await _logged(client, name, NodeRegistered.TYPE)
            if earlier and not earlier[-1][1].startswith(PREFIX):
                events, why_not = [], "nodes that an agent or someone else has registered"
            elif entry.version is None:
                _renew(first, earlier)
        elif view and entry.version is None:
            events = []

        cordon = next((event for event in rest if isinstance(event.data, NodeCordoned)), None)
        ours = cordons.get(name, "").startswith(CORDON_REASONS)
        if cordon and (ours or name not in cordons):
            if view and entry.version is None:
                _renew(cordon, await _logged(client, name, NodeUncordoned.TYPE))
            events.append(cordon)
            cordons[name] = CORDON_REASONS[0]
        elif ours and isinstance(first.data, NodeRegistered):
            lift = Event(name, NodeUncordoned())
            lift.id = content_id(lift, entry.version)
            if entry.version is None:
                _renew(lift, await _logged(client, name, NodeCordoned.TYPE))
            events.append(lift)
            del cordons[name]
        entry.events = events
        if not events:
            reading.pass_over(why_not)


def _is_from_elsewhere(entry: Entry) -> bool:
    """Events that a file spells out one by one are posted as they are."""
    return entry.version != IN_SEQUENCE and isinstance(
        entry.events[0].data, NodeRegistered | NodeRemoved
    )


def _differs(event: Event, view: NodeView) -> bool:
    node = event.data
    return not (
        isinstance(node, NodeRegistered)
        and _nonzero(node.capacity.numbers) == _nonzero(view.capacity)
        and (node.labels or {}) == view.labels
        and (node.taints or ()) == view.taints
        and node.max_tasks in (None, view.max_tasks)
        and view.heartbeat is None
    )


def _nonzero(amounts: dict[str, float]) -> dict[str, float]:
    return {name: amount for name, amount in amounts.items() if amount}


def _renew(event: Event, earlier: list[tuple[int, str]]) -> None:
    """A snapshot that returns to an earlier state needs a new id, or it would be a duplicate."""
    own = str(event.id)
    others = [seq for seq, id in earlier if id.startswith(PREFIX) and not id.startswith(own)]
    if others:
        event.id = f"{own}-{others[-1]}"


async def _logged(client: Client, node: str, type: str) -> list[tuple[int, str]]:
    return [(line.seq, line.id) async for line in client.events(subject=node, type=type)]


async def known_nodes(names: set[str], client: Client) -> dict[str, NodeView]:
    if len(names) > _ASKED_ONE_BY_ONE:
        return {view.id: view async for view in client.nodes() if view.id in names}
    views = {}
    for name in names:
        with contextlib.suppress(NotFound):
            if (view := await client.node(name)).status != "removed":
                views[name] = view
    return views
