"""The real books and scheduler on a virtual clock, with every decision audited."""

import math
from contextlib import closing

import msgspec

from allotd.daemon.scheduling.scheduler import Scheduler
from allotd.daemon.writer.pending_commit import PendingCommit
from allotd.events.envelope import decode_events
from allotd.projections.checks.lookups import Lookups
from allotd.projections.explain.why import Explainer
from allotd.projections.fit.live_table import LiveTable
from allotd.projections.projection import Projection
from allotd.projections.state.lifecycles import ALLOCATION_MOVES, JOB_MOVES, NODE_MOVES
from allotd.projections.state.validate import validate
from allotd.projections.verification import violations
from tests.daemon.scheduling.helpers import ended

START = 1_800_000_000.0


class Rig:
    def __init__(self, checked=True):
        self.state = Projection()
        self.scheduler = Scheduler(self.state)
        self.now = START
        self.wake_at = math.inf
        self.records = []
        self._checked = checked

    def post(self, *events):
        commit = PendingCommit(self.state, self.now, Lookups())
        commit.add_batch(decode_events(msgspec.json.encode(events)), "admin")
        return self._apply(commit)

    def cycle(self):
        decisions, self.wake_at = self.scheduler.decide(self.now)
        commit = PendingCommit(self.state, self.now, Lookups())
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
        outcomes = []
        for record in commit.records:
            assert not violations(self.state, record), record
            before = self._statuses() if self._checked else {}
            outcomes.append(self.state.apply(record))
            for (table, id), status in self._statuses().items() if self._checked else ():
                former = before.get((table, id), status)
                assert status == former or status in _MOVES[table][former], (id, former, status)
        self.records += commit.records
        self.now = max(self.now, self.state.recorded)
        if self._checked and commit.records:
            validate(self.state)
        return outcomes

    def _statuses(self):
        return {
            (table, id): each.status
            for table in _MOVES
            for id, each in getattr(self.state, table).items()
        }


_MOVES = {"jobs": JOB_MOVES, "allocations": ALLOCATION_MOVES, "nodes": NODE_MOVES}
