"""Which of the processes that the agent did not start are worth a foreign allocation."""

from collections.abc import Callable, Iterator, Mapping

from allotd.daemon.agent.core.messages import Stray
from allotd.daemon.agent.core.spool import Spool
from allotd.events import limits
from allotd.events.facts import AllocationEnded, AllocationReported
from allotd.events.quantities import Resources

HEAVY = Resources.of({"cpu": 0.5, "memory": "1Gi", "gpu": 0.001})
"""A stray is reported when it uses this much of anything, and until it uses under half of it."""

_NOTICEABLE_CHANGE = 0.25


def is_heavy(use: Resources, part: float = 1) -> bool:
    return any(use.get(name, 0) >= part * least for name, least in HEAVY.items())


def differs(before: Resources, after: Resources) -> bool:
    """Whether a change is worth an event, which the log keeps for ever."""
    return any(
        abs(after.get(name, 0) - before.get(name, 0))
        >= max(least / 2, 0 if name == "gpu" else _NOTICEABLE_CHANGE * before.get(name, 0))
        for name, least in HEAVY.items()
    )


class Strays:
    """Keeps nothing on disk: the daemon's list says what an earlier agent had reported."""

    def __init__(self, node: str, spool: Spool, new_id: Callable[[], str]) -> None:
        self._node = node
        self._prefix = f"{node}/stray/"
        self._spool = spool
        self._new_id = new_id
        self._seen: Mapping[str, Stray] = {}
        self._reported: dict[str, tuple[str, Stray]] = {}
        self._listed = False

    def measured(self, seen: Mapping[str, Stray], now: float) -> None:
        self._seen = seen
        if self._listed:
            self._end(list(self._faded()), now)
            self._report(now)

    def listed(self, foreign: tuple[str, ...], now: float) -> None:
        """Replace what the daemon has lost, and end what it has and we have not."""
        self._listed = True
        active = {id for id in foreign if id.startswith(self._prefix)}
        lost = [
            self._reported.pop(name)[0]
            for name, (id, _) in list(self._reported.items())
            if id not in active and not self._spool.holds(AllocationReported, id)
        ]
        unknown = active - {id for id, _ in self._reported.values()}
        # New reports go first, so that a stray's GPU never looks free.
        self._report(now)
        self._end([*lost, *sorted(unknown)], now)

    def _faded(self) -> Iterator[str]:
        for name in list(self._reported):
            if name not in self._seen or not is_heavy(self._seen[name].resources, 0.5):
                yield self._reported.pop(name)[0]

    def _report(self, now: float) -> None:
        for name, stray in self._seen.items():
            if name in self._reported:
                id, last = self._reported[name]
                if last.devices == stray.devices and not differs(last.resources, stray.resources):
                    continue
            elif is_heavy(stray.resources):
                suffix = f"/{self._new_id()}"
                id = (self._prefix + name)[: limits.ID_CHARACTERS - len(suffix)] + suffix
            else:
                continue
            self._reported[name] = id, stray
            report = AllocationReported(self._node, stray.resources, devices=stray.devices)
            self._spool.add(id, report, now)

    def _end(self, ids: list[str], now: float) -> None:
        for id in ids:
            if not self._spool.holds(AllocationEnded, id):
                self._spool.add(id, AllocationEnded("stopped"), now)
