"""Finds the queue that a pod means."""

from collections.abc import Mapping

from allotd.events.commands import DEFAULT_QUEUE
from allotd.events.kubernetes.asks import Asks


class QueueNames:
    """`namespaces` are those that each queue lists, by its path."""

    def __init__(self, namespaces: Mapping[str, tuple[str, ...] | None]) -> None:
        self._namespaces = namespaces
        self._paths: dict[str, list[str]] = {}
        for path in namespaces:
            self._paths.setdefault(path.rpartition(".")[2], []).append(path)

    def of(self, namespace: str, asks: Asks) -> str:
        """One that is named for sure, and unknown, is left for the daemon to refuse."""
        if asks.queue:
            return self._find(asks.queue, namespace) or asks.queue
        found = (self._find(name, namespace) for name in (asks.queue_if_known, namespace) if name)
        return next(filter(None, found), DEFAULT_QUEUE)

    def _find(self, name: str, namespace: str) -> str | None:
        """By its path or its last name. Of several with that name, it is the namespace's own."""
        paths = self._paths.get(name.replace(".", "_"), [])
        own = [path for path in paths if namespace in (self._namespaces[path] or ())]
        if len(own) != 1 and name in self._namespaces:
            return name
        return own[0] if len(own) == 1 else paths[0] if len(paths) == 1 else None
