"""Virtual time, chance and the network. All that happens follows from the seed."""

import asyncio
import selectors
from collections import Counter
from random import Random

EPOCH = 1_800_000_000.0
LONGEST_DELAY = 25
"""No message is under way for more seconds than this."""

# The most often that each fault strikes. A seed has some of them, each at a rate of its own.
RATES = {
    "dropped message": 0.15,
    "delayed message": 0.15,
    "repeated message": 0.15,
    "commit failed": 0.05,
    "commit failed after taking effect": 0.05,
    "daemon crashed before a commit": 0.015,
    "daemon crashed after a commit": 0.015,
    "disk stalled": 0.01,
    "read failed": 0.03,
    "agent crashed in a step": 0.04,
    "start failed": 0.6,
}


class _Clock(selectors.SelectSelector):
    """Where an event loop would sleep, it leaps."""

    now = 0.0

    def select(self, timeout):
        # A real clock also moves while code runs, and a loop that waits for that must not hang.
        self.now += max(timeout, 1e-6)
        return []


class World(asyncio.SelectorEventLoop):
    """An event loop on virtual time, so the daemon's own sleeps and timeouts run unchanged."""

    def __init__(self, seed):
        self._virtual = _Clock()
        super().__init__(self._virtual)
        self.random = Random(seed)
        self.calm = False
        self.faults = Counter()
        self._rates = {
            name: self.random.uniform(0, most) * self.chance(0.6) for name, most in RATES.items()
        }

    def time(self):
        return self._virtual.now

    def chance(self, probability):
        return self.random.random() < probability

    def strikes(self, fault):
        if self.calm or self.random.random() >= self._rates[fault]:
            return False
        self.faults[fault] += 1
        return True

    def send(self, receiver, *message):
        """Each copy takes its own time, so messages also overtake each other."""
        if self.strikes("dropped message"):
            return
        longest = LONGEST_DELAY if self.strikes("delayed message") else 0.02
        self.call_later(self.random.uniform(0.001, longest), receiver, *message)
        if self.strikes("repeated message"):
            self.call_later(self.random.uniform(0.001, LONGEST_DELAY), receiver, *message)
