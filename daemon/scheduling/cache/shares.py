"""Which queue goes first: the one that has used least for its weight, lately and now."""

import math

import numpy as np

from allotd.daemon.scheduling.cache.backlog import Backlog
from allotd.daemon.scheduling.cache.verdicts import ClassMask
from allotd.projections.fit.fair_share import Branch, Usage
from allotd.projections.fit.urgency import AHEAD_HOURS
from allotd.projections.state.cluster import State
from allotd.projections.state.queues import Queue
from allotd.projections.state.totals import dominant_share

# A queue that has not been waiting is owed the cluster for at most this long.
_CREDIT_SECONDS = 4 * 3600
_HEAVIEST_KEPT_SECONDS = 60

_Key = tuple[str, bool]
"""A branch, by its path and whether it is only the queue's own jobs."""


class Shares:
    """Use that a queue did not ask for is not owed to it. So one that begins to wait is given a
    handicap, which fades as use does, and leaves it only a little behind those that have waited.
    """

    def __init__(self, state: State) -> None:
        self._state, self._now = state, 0.0
        self._handicaps: dict[_Key, tuple[float, float]] = {}
        self._waiting: set[_Key] = set()
        self._past: dict[_Key, float] = {}
        self._next_hours: dict[str, float] = {}
        self._heaviest: dict[str, tuple[float, float, float]] = {}

    def follow(self, backlog: Backlog, waiting: ClassMask, now: float) -> None:
        """Call it as each cycle begins, with the classes that could start if there were room."""
        self._now, queues = now, self._state.queues
        self._past.clear()
        self._next_hours = backlog.usual_hours(waiting)
        for path, hours in list(self._next_hours.items()):
            while path := path.rpartition(".")[0]:
                self._next_hours.setdefault(path, hours)
        paths, branches = list(backlog.queue_numbers), dict[_Key, Branch]()
        for number in np.unique(backlog.facts.queue[waiting]).tolist():
            queue: Queue | None = queues[paths[number]]
            if queue and queue.children:
                branches[queue.path, True] = Branch(queue, own=True)
            while queue and (queue.path, False) not in branches:
                branches[queue.path, False], queue = Branch(queue), queue.parent
        former, self._waiting = self._waiting, set(branches)
        if former >= self._waiting:
            return
        least: dict[str, float] = {}
        for branch in (branches[key] for key in former & self._waiting):
            if not _is_near_max(branch.queue):
                level = _level(branch)
                least[level] = min(least.get(level, math.inf), self.past(branch))
        for key in self._waiting - former:
            self._limit_credit(key, branches[key], least.get(_level(branches[key])))

    def rank(self, branch: Branch, usage: Usage) -> float:
        """The least goes first."""
        state, share = self._state, branch.share(usage, self._state.capacity)
        if len(state.queues) == 1:
            return share
        # Room that went by past use would only be taken back by eviction, where that is allowed.
        if branch.queue.guarantee and not branch.own and _is_owed(branch.queue):
            return share
        if "fair_share" in state.config.evict_for:
            return share + 1e-9 * self.past(branch)
        hours = state.ledger.hours(self.past(branch))
        # Judged halfway through its next job, or large jobs would win a light queue too much.
        hours += self._next_hours.get(branch.queue.path, 0) / 2 / branch.weight
        return share + hours / AHEAD_HOURS

    def past(self, branch: Branch) -> float:
        """The branch's fading dominant share for its weight, with any handicap."""
        key = branch.queue.path, branch.own
        if key not in self._past:
            ledger, now = self._state.ledger, self._now
            account = ledger.queues.get(key[0])
            used = account.average(now, ledger.half_life) if account else {}
            for child in branch.queue.children if branch.own and used else ():
                if account := ledger.queues.get(child.path):
                    for name, units in account.average(now, ledger.half_life).items():
                        used[name] -= units
            past = dominant_share(used, self._state.capacity) / branch.weight
            self._past[key] = past + self._handicap(key)
        return self._past[key]

    def _handicap(self, key: _Key) -> float:
        if key not in self._handicaps:
            return 0
        amount, since = self._handicaps[key]
        kept: float = 0.5 ** (max(self._now - since, 0) / self._state.ledger.half_life)
        return amount * kept

    def _limit_credit(self, key: _Key, branch: Branch, least_waiting: float | None) -> None:
        heaviest, weight = self._heaviest_beside(branch)
        most = _CREDIT_SECONDS * math.log(2) / self._state.ledger.half_life / weight
        credit = (heaviest if least_waiting is None else least_waiting) - self.past(branch)
        if credit > most / 2:
            # More credit still leaves more, so that queues which return together keep their order.
            cut = credit - (most - most**2 / (4 * credit))
            self._handicaps[key] = self._handicap(key) + cut, self._now
            self._past[key] += cut

    def _heaviest_beside(self, branch: Branch) -> tuple[float, float]:
        """The greatest past use, and the greatest weight, among the branch and its siblings."""
        level, queues = _level(branch), self._state.queues
        at, heaviest, weight = self._heaviest.get(level, (-math.inf, 0, 1))
        if abs(self._now - at) > _HEAVIEST_KEPT_SECONDS:
            below = (
                queues[level].children if level else (q for q in queues.values() if not q.parent)
            )
            rivals = [*map(Branch, below), *([Branch(queues[level], own=True)] if level else [])]
            heaviest, weight = max(map(self.past, rivals)), max(each.weight for each in rivals)
            self._heaviest[level] = self._now, heaviest, weight
        return heaviest, weight


def _level(branch: Branch) -> str:
    """The path of the queue among whose branches it competes. That of the top is empty."""
    return branch.queue.path if branch.own else branch.queue.path.rpartition(".")[0]


def _is_owed(queue: Queue) -> bool:
    guarantee = queue.guarantee.items()
    return any(queue.allocated.get(n, 0) < units and n in queue.pending for n, units in guarantee)


def _is_near_max(queue: Queue) -> bool:
    """Such a queue falls behind however long it waits, so it is no measure for others."""
    most = queue.spec.max.units.items()
    return any(2 * queue.allocated.get(name, 0) >= units for name, units in most)
