"""The real writer on a virtual clock, with the work of each turn counted."""

import asyncio
import sys
from collections import Counter
from pathlib import Path

import numpy as np

from allotd.daemon.server.writer import Writer
from allotd.events.codec import encode
from allotd.events.decisions import TokenIssued
from allotd.events.envelope import Event, decode_events
from allotd.events.errors import Overloaded, TooLarge
from tests.support.cluster import Clock
from tests.support.memory_store import MemoryStore

START = 1_800_000_000.0
# A method of an array gets through about this many cells in the time of one call.
_CELLS_PER_CALL = 100
_MOST_TURNS = 20_000


class Meter:
    """Counts calls, of Python and C functions alike, by the function that runs or makes them."""

    def __init__(self, counts_cells=True):
        self.calls, self._counts_cells = Counter(), counts_cells

    def __enter__(self):
        sys.setprofile(self._count)
        return self

    def __exit__(self, *_):
        sys.setprofile(None)

    def _count(self, frame, kind, function):
        if kind == "call":
            self.calls[frame.f_code] += 1
        elif kind == "c_call":
            owner = getattr(function, "__self__", None)
            cells = owner.size if self._counts_cells and isinstance(owner, np.ndarray) else 0
            self.calls[frame.f_code] += 1 + cells // _CELLS_PER_CALL


def name_of(code):
    return f"{Path(code.co_filename).name}:{code.co_qualname}"


class MeteredWriter:
    def __init__(self):
        self.clock = Clock(frozen_at=START)
        self.writer = Writer(MemoryStore(), clock=self.clock)
        self.state = self.writer.state
        self.turns = None
        """The calls of each turn since `start_counting`."""
        self.bytes_posted = 0
        self.refusals = []

    def start_counting(self):
        self.turns, self.bytes_posted = [], 0

    async def add_users(self, names):
        tokens = [Event(name, TokenIssued("submitter", name, user=name)) for name in names]
        await self._write([(tokens, "admin")])

    async def post(self, *events):
        await self.post_as({"admin": events})

    async def post_as(self, batches):
        """Each caller's batch. One that is refused for its size is noted, and others raise."""
        bodies = {caller: encode(events) for caller, events in batches.items() if events}
        self.bytes_posted += sum(map(len, bodies.values()))
        await self._write([(decode_events(body), caller) for caller, body in bodies.items()])

    async def advance(self, seconds):
        self.clock.advance(seconds)
        await self._write([])

    async def _write(self, batches):
        answers = [asyncio.ensure_future(self.writer.submit(*batch)) for batch in batches]
        for _ in range(_MOST_TURNS):
            await asyncio.sleep(0)
            if self.writer.settled and all(answer.done() for answer in answers):
                break
            await self._turn()
            assert not self.writer.scheduler_failure, self.writer.scheduler_failure
        else:
            raise AssertionError("the scheduler does not come to rest")
        for answer in answers:
            try:
                answer.result()
            except (TooLarge, Overloaded) as refusal:
                self.refusals.append(refusal)

    async def _turn(self):
        # Real time passes too, or records would be stamped ahead of the clock for good.
        self.clock.advance(max(self.state.recorded - self.clock(), 0) + 1e-5)
        if self.turns is None:
            await self.writer.turn()
            return
        with Meter() as meter:
            await self.writer.turn()
        self.turns.append(meter.calls)
