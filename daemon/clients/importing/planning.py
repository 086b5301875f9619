"""What to post for what was read, given what the cluster already has."""

import time
from collections.abc import Iterator
from contextlib import suppress

from allotd.api.client import Client
from allotd.daemon.clients.importing.identity import content_id
from allotd.daemon.clients.importing.jobs import as_history, in_order, objection
from allotd.daemon.clients.importing.labelling import labelled
from allotd.daemon.clients.importing.nodes import known_nodes, reconcile
from allotd.daemon.clients.importing.requeues import requeued_runs, without_known_runs
from allotd.events import limits
from allotd.events.commands import JobSubmitted
from allotd.events.config import CLUSTER, Config
from allotd.events.envelope import Event
from allotd.events.errors import Forbidden
from allotd.events.facts import AllocationEnded, AllocationReported, NodeRegistered, NodeRemoved
from allotd.events.parser.entries import IN_SEQUENCE, Entry, Reading
from allotd.events.pods import KUBERNETES_TAINT, NO_AGENT, POD_PREFIX
from allotd.events.quantities import NOTHING
from allotd.events.times import to_datetime
from allotd.projections.state.queues import build_queues

_STAND_IN = NodeRegistered(NOTHING, taints=(f"{NO_AGENT}=history",))


class Planner:
    """Without a client, it plans for an empty cluster."""

    def __init__(self, client: Client | None, reading: Reading) -> None:
        self._client = client
        self._reading = reading
        self._config = reading.config

    async def plan(self, entries: list[Entry]) -> list[Entry]:
        """Whatever the daemon is sure to refuse is found here, before anything is posted."""
        entries = list(self._acceptable(entries))
        if not self._reading.is_live:
            entries = await in_order(entries, self._client)
        entries += await labelled(entries, self._client, self._reading)
        if self._client:
            await reconcile(entries, self._client, self._reading)
            with suppress(Forbidden):  # An agent's token may post, but not read.
                entries += await requeued_runs(entries, self._client, self._reading)
                entries = await without_known_runs(entries, self._client, self._reading)
        entries = [entry for entry in entries if entry.events]
        entries = [*await self._stand_ins(entries), *entries]
        if (config := self._reading.config) != self._config:
            self._config = config
            entries.insert(0, Entry([Event(CLUSTER, config)], "the merged config", 1))
        return entries

    async def _stand_ins(self, entries: list[Entry]) -> list[Entry]:
        """Empty nodes for those that history names and nobody knows, or its jobs would never end.

        They are dated 1970, so that any real registration or removal outranks them.
        """
        named = {
            event.data.node: entry
            for entry in entries
            if entry.version != IN_SEQUENCE and isinstance(entry.events[0].data, JobSubmitted)
            for event in entry.events
            if isinstance(event.data, AllocationReported)
        }
        known = {e.events[0].subject for e in entries if e.events[0].data.ABOUT == "node"}
        if self._client:
            known |= set(await known_nodes(named.keys() - known, self._client))
        stand_ins = []
        for name in sorted(named.keys() - known):
            cause = "nodes that are not known are registered without any capacity"
            self._reading.warn(cause, named[name].file, named[name].line)
            event = Event(name, _STAND_IN, time=to_datetime(0))
            event.id = content_id(event, None)
            stand_ins.append(Entry([event], named[name].file, named[name].line))
        return stand_ins

    def _acceptable(self, entries: list[Entry]) -> Iterator[Entry]:
        queues, latest = build_queues(self._reading.config), time.time() + limits.FUTURE_SECONDS
        for entry in entries:
            first = entry.events[0].data
            if isinstance(first, Config):
                queues = build_queues(first)
            if isinstance(first, JobSubmitted) and len(entry.events) > 1:
                first = entry.events[0].data = as_history(first, queues)
            if isinstance(first, JobSubmitted) and (cause := objection(first, queues)):
                self._reading.reject(entry.error(cause))
            elif any(event.time and event.time.timestamp() > latest for event in entry.events):
                self._reading.reject(entry.error("a time is in the future; is --timezone right?"))
            else:
                yield entry

    async def missing(self, entries: list[Entry]) -> list[Entry]:
        """Ends for the imported pods, and removals for the nodes, that a whole list leaves out.

        A list without any pod says nothing about pods, and likewise for nodes.
        """
        if self._client is None:
            return []
        listed = {(entry.events[0].data.ABOUT, entry.events[0].subject) for entry in entries}
        gone = []
        if any(name.startswith(POD_PREFIX) for _, name in listed):
            end = AllocationEnded("stopped", message="the pod is no longer listed")
            async for pod in self._client.allocations(active=True):
                if pod.id.startswith(POD_PREFIX) and ("allocation", pod.id) not in listed:
                    gone.append(Event(pod.id, end))
        if any(
            KUBERNETES_TAINT in (getattr(entry.events[0].data, "taints", None) or ())
            for entry in entries
        ):
            async for node in self._client.nodes():
                if KUBERNETES_TAINT in node.taints and ("node", node.id) not in listed:
                    gone.append(Event(node.id, NodeRemoved()))
        return [Entry([event], "--prune", 1) for event in gone]
