"""What must hold, judged from the stored lines and from what the machines really did."""

import math
from collections import Counter
from operator import attrgetter

from msgspec import Struct

from allotd.events.decisions import NodeLost
from allotd.events.facts import AllocationEnded
from allotd.events.quantities import WHOLE_GPU
from allotd.events.record import decode_record
from allotd.projections.projection import Projection
from allotd.projections.state.devices import spread
from allotd.projections.state.nodes import Node
from allotd.projections.state.totals import total
from allotd.projections.state.validate import validate
from allotd.projections.verification import violations
from tests.faults.broken import Broken
from tests.faults.ids import IdWatch
from tests.faults.outcomes import check_outcome
from tests.faults.timers import TimerWatch

_MOST_RECORDS = 3000
_MOST_IDLE_CYCLES = 1000
_RECOUNT_EVERY = 40
_TOTALS = ("seq", "recorded", "capacity", "allocated", "occupied")
_SELDOM_COMPARED = ("config", "dependants", "reserving", "ledger.queues", "has_archive", "trend")


class Referee:
    def __init__(self, world):
        self._world = world
        self.quiet_from = math.inf
        """From then on every agent can be heard."""
        self.replayed = Projection()
        self.records = []
        self._changes = self.replayed.watch()
        self._acknowledged = self._idle_cycles = 0
        self._compared_at = self._comparisons = 0
        self._started = set()
        self._ids = IdWatch()
        self._exit_codes = {}
        self.timers = TimerWatch(world)

    def restored(self, size):
        """The log is cut back to its first records."""
        # In virtual time, a placement that is made again can repeat the lost one's microsecond.
        lost = {record.time for record in self.records[size:]}
        self._started = {run for run in self._started if run[1] not in lost}
        self.records, self.replayed = self.records[:size], Projection()
        for record in self.records:
            self.replayed.apply(record)
        self._changes = self.replayed.watch()
        self._acknowledged = min(self._acknowledged, size)
        self.timers.forget()

    def stored(self, line):
        record = decode_record(line)
        for violation in violations(self.replayed, record):
            raise Broken(f"record {record.seq} is a bad decision: {violation}")
        if isinstance(record.data, AllocationEnded):
            self._check_end(record.subject, record.data)
        if isinstance(record.data, NodeLost) and self._world.time() > self.quiet_from:
            raise Broken(f"{record.subject} is lost, though its agent is well")
        check_outcome(record, self.replayed, self._exit_codes)
        self.timers.stored(record, self.replayed)
        self.replayed.apply(record)
        self._ids.stored(record, self.replayed)
        if record.seq > _MOST_RECORDS:
            raise Broken(f"the log has over {_MOST_RECORDS} records, and does not come to rest")
        self.records.append(record)
        self._idle_cycles = 0

    def timed(self, step, _seconds):
        self._idle_cycles += step == "cycle"
        if self._idle_cycles > _MOST_IDLE_CYCLES:
            raise Broken("the scheduler runs again and again, and decides nothing")

    def acknowledged(self, events, principal, receipt):
        for event, result in zip(events, receipt.results, strict=True):
            kept = [(r.source, r.id, r.data) for r in self.records[result.seq - 1 : result.seq]]
            if kept != [(principal, event.id, event.data)]:
                raise Broken(f"{event.id} was acknowledged, but is not stored at {result.seq}")
        self._acknowledged = max(self._acknowledged, receipt.seq)

    def served(self, state):
        if state.seq < self._acknowledged:
            raise Broken(f"{self._acknowledged} was acknowledged, but a read is at {state.seq}")

    def compare(self, live, *, whole=False):
        """What the last records changed, and now and then everything, with a recount."""
        replayed, changes = self.replayed, self._changes.take()
        if live.seq == replayed.seq == self._compared_at and not whole:
            return
        self._compared_at, self._comparisons = live.seq, self._comparisons + 1
        whole = whole or self._comparisons % _RECOUNT_EVERY == 0
        for kind in ("nodes", "jobs", "allocations"):
            ours, theirs = getattr(live, kind), getattr(replayed, kind)
            for id in ours | theirs if whole else getattr(changes, kind):
                if id in ours and id in theirs:
                    _same(f"the caches of {id}", _cached(ours[id]), _cached(theirs[id]))
                _same(id, ours.get(id), theirs.get(id))
        for name in _TOTALS + _SELDOM_COMPARED * whole:
            _same(name, *map(attrgetter(name), (live, replayed)))
        if whole:
            validate(live)

    def started(self, run, beside, capacity):
        """`beside` are the other runs whose processes are alive on that machine."""
        if (run.id, run.placed) in self._started:
            raise Broken(f"{run.id} started twice")
        self._started.add((run.id, run.placed))
        runs, devices = [run, *beside], Counter()
        for each in runs:
            devices.update(dict(spread(each.resources.gpu, each.devices)))
        used = total(each.resources for each in runs)
        short = [name for name in run.resources if used.get(name, 0) > capacity.get(name, 0)]
        short += [f"GPU {device}" for device in run.devices if devices[device] > WHOLE_GPU]
        if short:
            others = ", ".join(each.id for each in beside)
            raise Broken(f"{run.id} started beside {others}, without enough of {short[0]}")

    def exited(self, run, code):
        self._exit_codes[run.id, run.placed] = code

    def _check_end(self, id, end):
        allocation = self.replayed.allocations.get(id)
        if not (allocation and allocation.placed):
            return
        run = id, allocation.placed.time
        if run in self._started and run not in self._exit_codes:
            raise Broken(f"{id} is logged as {end.outcome}, and still runs")
        if (end.outcome == "succeeded") != (self._exit_codes.get(run) == 0):
            raise Broken(f"{id} is logged as {end.outcome}, which is not how it ended")


def _cached(item):
    """Asking fills the caches, which count when two items are compared."""
    return item.layout if isinstance(item, Node) else None


def _same(what, live, replayed):
    if live != replayed:
        if isinstance(live, Struct) and type(live) is type(replayed):
            for field in live.__struct_fields__:
                _same(f"{what}.{field}", getattr(live, field), getattr(replayed, field))
        raise Broken(f"replay differs from live state in {what}: {replayed} against {live}")
