"""Follows the state for each cluster's bridge, and hands it only what has changed."""

import asyncio
import secrets
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from itertools import islice
from typing import Generic, TypeVar

from msgspec.structs import replace

from allotd.api.backend import Backend
from allotd.events.config import Config
from allotd.projections.state.cluster import State
from allotd.projections.views import bridges
from allotd.projections.views.bridges import BridgeChanges

V = TypeVar("V")

_IDS_AT_ONCE = 2000
# Changes pile up for a bridge that has gone, so it is forgotten.
_IDLE_SECONDS = 300


class _Kind(Generic[V]):
    def __init__(self, view: Callable[[State, str, str], V | None]) -> None:
        self.unexamined: dict[str, None] = {}
        self.unsent: dict[str, V | None] = {}
        self._view = view
        self._hashes: dict[str, int] = {}

    def examine(self, state: State, cluster: str) -> list[str]:
        ids = list(islice(self.unexamined, max(_IDS_AT_ONCE - len(self.unsent), 0)))
        for id in ids:
            del self.unexamined[id]
            view, last = self._view(state, cluster, id), self._hashes.pop(id, None)
            if view is not None:
                self._hashes[id] = hash(view)
            if self._hashes.get(id) != last:
                self.unsent[id] = view
        return ids

    def take(self) -> tuple[list[V], list[str]]:
        """Those that have changed, and the ids of those that are gone."""
        taken, self.unsent = self.unsent, {}
        gone = [id for id, view in taken.items() if view is None]
        return [view for view in taken.values() if view is not None], gone


class _Session:
    def __init__(self, state: State, cluster: str) -> None:
        self.changes, self.used, self.cursor = state.watch(), time.monotonic(), ""
        self.woken = asyncio.Event()
        self.last: tuple[str, BridgeChanges] | None = None
        """The latest answer and the cursor that it was for, in case it is lost."""
        self._state, self._cluster = state, cluster
        self._config: Config | None = None
        self._nodes, self._jobs = _Kind(bridges.bridged_node), _Kind(bridges.waiting_pods)
        self._pods = _Kind(bridges.bridged_pod)
        self._kinds = self._nodes, self._jobs, self._pods

    def has_news(self) -> bool:
        self.used, state, changes = time.monotonic(), self._state, self.changes.take()
        self._nodes.unexamined |= changes.nodes
        self._jobs.unexamined |= changes.jobs
        self._pods.unexamined |= changes.allocations
        for id in self._nodes.examine(state, self._cluster):
            if self._nodes.unsent.get(id):  # It may have been adopted, with its pods.
                self._examine_too(state.nodes[id].allocations)
        for id in self._jobs.examine(state, self._cluster):
            if (job := state.jobs.get(id)) and job.spec.pods and job.counts["starting"]:
                self._examine_too(a.id for a in state.attempts_of(id) if a.status == "placed")
        self._pods.examine(state, self._cluster)
        return self._config is not state.config or any(
            k.unsent or k.unexamined for k in self._kinds
        )

    def answer(self, cursor: str) -> BridgeChanges:
        self.has_news()
        state, is_first, self.cursor = self._state, not self.cursor, secrets.token_hex(8)
        more = any(kind.unexamined for kind in self._kinds)
        found = BridgeChanges(self.cursor, state.numbering.of(state.seq), is_first, more)
        if self._config is not state.config:
            self._config = state.config
            found.queues, queues = tuple(state.queues), state.queues.items()
            found.namespaces = {path: q.spec.namespaces for path, q in queues if q.spec.namespaces}
        found.nodes, found.gone_nodes = self._nodes.take()
        found.jobs, found.gone_jobs = self._jobs.take()
        found.pods, found.gone_pods = self._pods.take()
        self.last = cursor, found
        return found

    def _examine_too(self, allocations: Iterable[str]) -> None:
        self._pods.unexamined |= dict.fromkeys(allocations)


class Bridges:
    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._sessions: dict[str, _Session] = {}
        backend.listeners.append(self._committed)

    def close(self) -> None:
        self._backend.listeners.remove(self._committed)
        for cluster in list(self._sessions):
            self._forget(cluster)

    def changes(self, cluster: str, cursor: str) -> BridgeChanges:
        session = self._sessions.get(cluster)
        if session and session.last and cursor and session.last[0] == cursor:
            return replace(session.last[1], more=True)
        if session is None or session.cursor != cursor:
            self._forget(cluster)
            session = self._sessions[cluster] = _Session(self._backend.state, cluster)
        return session.answer(cursor)

    async def wait(self, cluster: str, seconds: float) -> bool:
        """Whether `changes` would have anything to give."""
        session = self._sessions.get(cluster)
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                while session and self._sessions.get(cluster) is session and not session.has_news():
                    await session.woken.wait()
                    session.woken.clear()
                return True
        return False

    def _committed(self, *_: object) -> None:
        for cluster, session in list(self._sessions.items()):
            session.woken.set()
            if time.monotonic() - session.used > _IDLE_SECONDS:
                self._forget(cluster)

    def _forget(self, cluster: str) -> None:
        if session := self._sessions.pop(cluster, None):
            self._backend.state.unwatch(session.changes)
            session.woken.set()
