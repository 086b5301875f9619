"""The real writer and the agents' routes, on a store that fails and in a process that dies."""

import asyncio
import pickle
from contextlib import suppress
from types import SimpleNamespace

from allotd.api.agents.polls import Agents
from allotd.api.auth.callers import digest
from allotd.api.routes.assignments import poll
from allotd.daemon.server.writer import Writer
from allotd.events.data import DAEMON
from allotd.events.decisions import TokenIssued
from allotd.events.envelope import Event, decode_events
from allotd.events.errors import Conflict, Refusal, StoreError, Unavailable
from allotd.events.log.trace import Loss, Mark, Trace
from tests.faults.world import EPOCH, LONGEST_DELAY
from tests.support.memory_store import MemoryStore


class Crash(BaseException):
    """The daemon's process is gone."""


class FlakyStore(MemoryStore):
    def __init__(self, world, referee):
        super().__init__()
        self._world, self._referee = world, referee

    async def append(self, entries):
        self._risk("commit failed", StoreError)
        self._risk("daemon crashed before a commit", Crash)
        longest = LONGEST_DELAY if self._world.strikes("disk stalled") else 0.03
        await asyncio.sleep(self._world.random.uniform(0.001, longest))
        await super().append(entries)
        for entry in entries:
            self._referee.stored(entry.line)
        self._risk("commit failed after taking effect", StoreError)
        self._risk("daemon crashed after a commit", Crash)

    async def cut_to(self, size):
        kept = self.entries[:size]
        super().__init__()
        await super().append(kept)

    async def logged(self, keys):
        self._risk("read failed", StoreError)
        await asyncio.sleep(self._world.random.uniform(0, 0.01))
        return await super().logged(keys)

    def _risk(self, fault, error):
        if self._world.strikes(fault):
            raise error(fault)


class Server:
    """A request that the daemon can't serve gets no answer, so its sender times out."""

    def __init__(self, world, referee, store):
        self._world, self._referee, self._store = world, referee, store
        self.writer = None
        self._tasks = {}
        self._skew = 0.0
        self._snapshot = self._loss = None
        self._traced, self._has_stepped = Mark(), False
        self._start()

    def post(self, body, caller, reply):
        if self.writer:
            self._spawn(self._post(decode_events(body), caller, reply))

    def poll(self, caller, query, reply):
        if self.writer:
            self._spawn(self._poll(caller, query, reply))

    def crash(self):
        if self.writer:
            self.close()
            self._world.call_later(self._world.random.choice([0.5, 2, 10, 45]), self._start)

    def restore(self, share):
        """From a backup of this much of the log. It takes longer than any message is under way."""
        if self.writer:
            self.close()
            size = round(share * len(self._store.entries))
            self._spawn(self._store.cut_to(size))
            self._note_loss(size)
            self._referee.restored(size)
            self._snapshot = None
            self._world.call_later(2 * LONGEST_DELAY, self._start)

    def _note_loss(self, size):
        """As `log restore` does. The folder's trace survives only where the clock is no guide."""
        kept, whole = Trace(), Trace()
        kept.follow(self._referee.records[:size])
        whole.follow(self._referee.records)
        self._traced = max(self._traced, whole.last, key=lambda mark: mark.number)
        self._loss = Loss(size, (kept.last, self._traced) if self._has_stepped else (kept.last,))

    def follow_clock(self):
        if self.writer:
            self._spawn(self.writer.follow_clock())

    def close(self):
        self.writer = None
        for task in self._tasks:
            task.cancel()

    def take_snapshot(self):
        if self.writer:
            self._snapshot = pickle.dumps(self.writer.state)

    def step_clock(self, seconds):
        self._skew, self._has_stepped = self._skew + seconds, True
        self._referee.timers.clock_stepped(seconds)

    def _clock(self):
        return EPOCH + self._world.time() + self._skew

    def _start(self):
        self._spawn(self._serve())

    def _spawn(self, work):
        task = self._world.create_task(work)
        self._tasks[task] = None
        task.add_done_callback(self._reap)

    def _reap(self, task):
        del self._tasks[task]
        if not task.cancelled():
            task.result()

    async def _serve(self):
        state = self._snapshot and pickle.loads(self._snapshot)
        writer = Writer(self._store, state, self._clock, self._world.time)
        await writer.catch_up()
        writer.loss = self._loss
        self._referee.timers.daemon_started(writer.now())
        self._referee.compare(writer.state, whole=True)
        writer.listeners.append(lambda *_: self._referee.compare(writer.state))
        writer.on_timing = self._referee.timed
        self.writer, self._services = writer, SimpleNamespace(agents=Agents(writer))
        try:
            await writer.run()
        except Crash:
            self.crash()

    async def _post(self, events, caller, reply):
        try:
            token = await self._token_of(caller)
            if caller.node:
                self.writer.heartbeat(caller.node)
            receipt = await self.writer.submit(events, caller.name, 0, token)
        except Unavailable:
            return
        except Refusal as refusal:
            self._world.send(reply, refusal)
            return
        self._referee.acknowledged(events, caller.name, receipt)
        self._referee.served(self.writer.state)
        self._world.send(reply, None)

    async def _token_of(self, caller):
        """Each caller's token is issued when it first posts."""
        if caller.name not in self.writer.state.tokens:
            issue = TokenIssued(caller.role, digest(caller.name), caller.node)
            with suppress(Conflict):
                await self.writer.submit([Event(caller.name, issue, source=DAEMON)], DAEMON)
        return self.writer.state.tokens[caller.name]

    async def _poll(self, caller, query, reply):
        call = SimpleNamespace(
            backend=self.writer,
            services=self._services,
            caller=caller,
            still_authorised=lambda: True,
            check_node=lambda node: None,
        )
        listing = await poll(call, caller.node, query, caller.name)
        self._referee.served(self.writer.state)
        self._world.send(reply, listing)
