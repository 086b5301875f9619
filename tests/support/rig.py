"""The real state and scheduler on a virtual clock, with no store. Every decision is audited."""

import math
from contextlib import closing
from functools import partial

import msgspec

from allotd.daemon.scheduling.scheduler import Scheduler
from allotd.daemon.server.writer.pending_commit import PendingCommit
from allotd.events.envelope import decode_events
from allotd.projections.checks.lookups import Lookups
from allotd.projections.explain.why import Explainer
from allotd.projections.fit.live_table import LiveTable
from allotd.projections.projection import Projection
from tests.support.builders import ended
from tests.support.replay import apply_checked

START = 1_800_000_000.0


class Rig:
    def __init__(self, checked=True, now=START):
        self.state = Projection()
        self.scheduler = Scheduler(self.state)
        self.now = now
        self.wake_at = math.inf
        self.records = []
        self._checked, self._lookups = checked, Lookups()

    def post(self, *events):
        return self.submit(decode_events(msgspec.json.encode(events)))

    def submit(self, events):
        commit = PendingCommit(self.state, self.now, self._lookups)
        commit.add_batch(events, "admin")
        return self._apply(commit)

    def cycle(self):
        decisions, self.wake_at = self.scheduler.decide(self.now)
        commit = PendingCommit(self.state, self.now, self._lookups)
        assert commit.add_decisions(decisions) == []
        self._apply(commit)

    def settle(self):
        for _ in range(2000):
            self.cycle()
            if self.wake_at > self.now:
                return
        raise AssertionError(f"the scheduler does not come to rest: {self.records[-6:]}")

    def step(self, *events):
        self.post(*events)
        self.settle()

    def advance(self, seconds):
        until = self.now + seconds
        while self.wake_at <= until:
            self.now = max(self.now, self.wake_at)
            self.settle()
        self.now = until
        self.settle()

    def active(self, status=None):
        everything = self.state.allocations.values()
        return [a for a in everything if a.active and a.job and status in (None, a.status)]

    def stop_victims(self):
        """End what is stopping, as agents would, until nothing more is."""
        for _ in range(200):
            if not (victims := self.active("stopping")):
                return
            self.step(*(ended(each.id, "stopped") for each in victims))
        raise AssertionError(f"evictions do not end: {self.records[-6:]}")

    def why(self, job):
        with closing(LiveTable(self.state)) as table:
            table.sync()
            return Explainer(table, self.now).why(job)

    def logged(self, type):
        return [record for record in self.records if record.type == type]

    def _apply(self, commit):
        apply = partial(apply_checked, self.state) if self._checked else self.state.apply
        outcomes = [apply(record) for record in commit.records]
        self.records += commit.records
        self.now = max(self.now, self.state.recorded)
        return outcomes
