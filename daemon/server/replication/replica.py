"""A daemon's part among those that share a log: it follows, and leads when nobody else does.

Time never decides who may write: the epoch that each append checks does. The lease says only when
to take over, and for how long a leader can answer reads without asking the database.
"""

import asyncio
import math
import time
from collections.abc import Callable
from contextlib import suppress

import structlog

from allotd.daemon.server.bootstrap import Start
from allotd.daemon.server.writer import Writer
from allotd.events.errors import StoreError, Unavailable
from allotd.events.log.postgres import Lease, PostgresStore, Rewound

log = structlog.get_logger()

_RENEWALS_PER_LEASE = 8
_LOOKS_PER_LEASE = 20
# Agents need this long to give up on a frozen leader, and to find a daemon that answers.
_GRACE_LEASES = 2.5
_START_UP_POLL_SECONDS = 0.01
_NOT_LEADING = "this daemon is not the leader"


class Replica:
    def __init__(self, writer: Writer, store: PostgresStore, url: str, seconds: float) -> None:
        self.epoch = 0
        self.leader: str | None = None
        """The URL of the other daemon that leads, as last seen."""
        self.cut_off = False
        """The database can't be reached, so others may have written more."""
        self.on_new_term: Callable[[], None] = lambda: None
        self._writer, self._url = writer, url
        self._wake = asyncio.Event()
        self._lease = Lease(store, url, seconds, self._wake.set)
        self._stopping = asyncio.Event()
        self._sure_until = -math.inf
        self._waiting_reads = asyncio.Event()
        self._insisting = False
        self._complaint = ""
        writer.stop(_NOT_LEADING)

    @property
    def leading(self) -> bool:
        """No other daemon can have written what this one has not seen."""
        return time.monotonic() < self._sure_until

    async def confirm(self, written: int) -> bool:
        """Wait for every write acknowledged so far, anywhere. Says whether state may be read.

        With the database away nobody can be sure, and the last known leader goes on answering
        callers who have not `written` past what it has.
        """
        if not (self.leading or self.cut_off):
            self._wake.set()
            await self._waiting_reads.wait()
        led_last = self.epoch == self._lease.epoch
        return not self.cut_off or (led_last and written <= self._writer.state.seq)

    async def start_up(self, start: Start) -> None:
        """Wait for a leader. If no other logs what this start must, take the lead to do it."""
        patience = time.monotonic() + self._lease.seconds
        while start.needed or not (self.leading or self.leader):
            self._insisting = start.needed and time.monotonic() > patience
            if self.leading:
                with suppress(Unavailable):
                    await start.write()
                    break
            if self._stopping.is_set():
                break
            await asyncio.sleep(_START_UP_POLL_SECONDS)
        self._insisting = False

    async def run(self) -> None:
        """Until `stop`, which hands the lease back so that another daemon can lead at once."""
        pause = self._lease.seconds / _LOOKS_PER_LEASE
        try:
            while not self._stopping.is_set():
                try:
                    await self._step()
                except Rewound:
                    raise
                except StoreError as error:
                    self._complain(str(error))
                    await _wait(self._stopping, pause)
                else:
                    self._complaint = ""
                    await _wait(self._wake, pause)
        finally:
            self._stopping.set()
            self.cut_off = True
            self._take_reads().set()

    def stop(self) -> None:
        self._stopping.set()
        self._wake.set()

    async def _step(self) -> None:
        await self._follow()
        deposed, resuming = self.leader, self.epoch == self._lease.epoch
        if deposed and not self._insisting:
            return
        if await self._lease.claim(self.epoch, early=resuming or self._insisting):
            self._see(self._lease.epoch, None)
            # A deposed leader answers reads from memory for as long as it believes in its lease.
            if not deposed or await self._wait_out_lease():
                await self._lead(grace=0 if resuming else _GRACE_LEASES * self._lease.seconds)
            if self._stopping.is_set():
                await self._lease.release()

    async def _follow(self) -> None:
        self._wake.clear()
        reads = self._take_reads()
        try:
            term = await self._lease.look()
            if not self.epoch and term.leader == self._url:
                # This daemon has just taken that address, so the one that had it is gone.
                self._lease.epoch = term.epoch
            self._see(term.epoch, None if term.epoch == self._lease.epoch else term.leader)
            await self._writer.catch_up(until=term.head)
            self._writer.leader_settled_at = term.settled
            self.cut_off = False
        except StoreError:
            self.cut_off = True
            self._take_reads().set()
            raise
        finally:
            reads.set()

    async def _wait_out_lease(self) -> bool:
        for _ in range(_RENEWALS_PER_LEASE):
            await self._follow()
            await _wait(self._stopping, self._lease.seconds / _RENEWALS_PER_LEASE)
            if self._stopping.is_set() or not await self._lease.renew():
                return False
        return True

    async def _lead(self, grace: float) -> None:
        writer = self._writer
        await writer.catch_up()
        writer.resume(grace)
        writing = asyncio.create_task(writer.run(), name="writer")
        log.info("leading", epoch=self.epoch, seq=writer.state.seq)
        try:
            while not (writing.done() or self._stopping.is_set()):
                asked = time.monotonic()
                if not await self._lease.renew(writer.state.seq if writer.settled else -1):
                    break
                self._sure_until = asked + self._lease.seconds
                if self.leading:
                    self._take_reads().set()
                await _wait(self._stopping, self._lease.seconds / _RENEWALS_PER_LEASE)
        finally:
            self._sure_until = -math.inf
            writer.stop(_NOT_LEADING)
            await writing
            log.info("no longer leading", epoch=self.epoch)

    def _take_reads(self) -> asyncio.Event:
        """What releases the reads that wait now. Later reads need a later look at the log."""
        reads, self._waiting_reads = self._waiting_reads, asyncio.Event()
        return reads

    def _see(self, epoch: int, leader: str | None) -> None:
        if (epoch, leader) != (self.epoch, self.leader):
            self.epoch, self.leader = epoch, leader
            self.on_new_term()
            if leader:
                log.info("following", leader=leader, epoch=epoch)

    def _complain(self, cause: str) -> None:
        if cause != self._complaint:
            log.error("the database can't be used", cause=cause)
        self._complaint = cause


async def _wait(event: asyncio.Event, seconds: float) -> None:
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await event.wait()
