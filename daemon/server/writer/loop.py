"""The loop: each turn commits decisions and requests together, applies them, then answers."""

import asyncio
import contextlib
import math
import time
import traceback
from collections.abc import Callable, Sequence
from typing import Any

import structlog

from allotd.daemon.scheduling.scheduler import Scheduler
from allotd.daemon.server.writer.clock import LogClock, Seconds
from allotd.daemon.server.writer.heartbeats import Heartbeats
from allotd.daemon.server.writer.inbox import Inbox, Request
from allotd.daemon.server.writer.lookups import look_up
from allotd.daemon.server.writer.pending_commit import PendingCommit
from allotd.events.envelope import Event
from allotd.events.errors import Refusal, StoreError, Unavailable
from allotd.events.log.store import Store
from allotd.events.log.trace import Loss
from allotd.events.record import Receipt, Record, Result, decode_record
from allotd.projections.checks.allowances import effects
from allotd.projections.checks.lookups import Lookups
from allotd.projections.checks.permissions import Token
from allotd.projections.projection import Projection

Listener = Callable[[Sequence[Record[Any]], Sequence[bytes]], None]
"""Called with records and their lines once they are durable and applied, replayed ones too."""

# Reads wait while a turn is applied, so a turn takes no more requests once it has this many events.
TURN_EVENTS = 1000
_EFFECTS_PER_EVENT = 10
REPLAY_PAGE = 2000
RETRY_SECONDS = 0.5
_LONGEST_SLEEP_SECONDS = 1.0
# A loop that was blocked for this long could not receive heartbeats, so nodes are not blamed for
# it.
_STALL_SECONDS = 5.0
_SCHEDULER_RETRY_SECONDS = 5.0
# A start this long after the last record may be a wrong clock, so time limits do not count it.
_LONGEST_ABSENCE = 7 * 86_400
_SHUTTING_DOWN = "the daemon is shutting down"

log = structlog.get_logger()


class Writer:
    def __init__(
        self,
        store: Store,
        state: Projection | None = None,
        clock: Seconds = time.time,
        steady: Seconds | None = None,
    ) -> None:
        self.store = store
        self.state = state or Projection()
        self.listeners: list[Listener] = []
        self.on_timing: Callable[[str, float], None] = lambda step, seconds: None
        """Told how long each `commit` and each scheduling `cycle` took."""
        self.leader_settled_at: int | None = None
        """While another daemon writes the log: the `seq` at which that one is settled."""
        self.scheduler_failure: str | None = None
        """The scheduler's latest bug: a traceback, or its illegal decisions."""
        self.scheduler_failures = 0
        self.loss: Loss | None = None
        """Set before it runs, if records may have been lost."""
        self._clock = LogClock(clock, steady)
        self._steps_back = len(self.state.set_back)
        self._follow_requests: list[asyncio.Future[None]] = []
        self._has_begun = False
        self._inbox = Inbox()
        self._wake = asyncio.Event()
        self._stopping = False
        self._stop_cause = _SHUTTING_DOWN
        self._grace_until = -math.inf
        self._turn_began = math.inf
        self._failure: StoreError | None = None
        self._heartbeats = Heartbeats(self.state, self.now())
        self._decided_at_seq = -1
        self._decide_at = -math.inf
        self._scheduler = Scheduler(self.state)
        self._paused_until = -math.inf

    def now(self) -> float:
        if self._steps_back != len(self.state.set_back):
            self._steps_back = len(self.state.set_back)
            self._clock.reset()
        return self._clock.now(self.state.recorded)

    @property
    def clock_lead(self) -> float:
        """How far the log's clock is ahead of the system's."""
        self.now()
        return self._clock.lead

    @property
    def owes_restore(self) -> bool:
        """Whether its `loss` has yet to be logged, by this daemon or another."""
        return self.loss is not None and self.state.numbering.latest.seq <= self.loss.after

    async def follow_clock(self) -> None:
        """Step the log's clock to the system's."""
        if self._stopping:
            raise Unavailable(self._stop_cause)
        self._follow_requests.append(asyncio.get_running_loop().create_future())
        self._wake.set()
        await self._follow_requests[-1]

    @property
    def is_leader(self) -> bool:
        return self.leader_settled_at is None and not self._stopping

    @property
    def settled(self) -> bool:
        """Whether the scheduler has seen the whole log, and has nothing to do now."""
        if self.leader_settled_at is not None:
            return self.leader_settled_at == self.state.seq
        if due := self._due():
            self._wake.set()
        return not due and self._paused_until <= self.now()

    async def submit(
        self, events: Sequence[Event], principal: str, size: int = 0, token: Token | None = None
    ) -> Receipt:
        """Log a batch of `size` bytes, whole. Cancelling the wait does not cancel the write.

        It is judged by `token`, which only the daemon's own code leaves out.
        """
        if self._stopping:
            raise Unavailable(self._stop_cause)
        answer: asyncio.Future[Receipt] = asyncio.get_running_loop().create_future()
        self._inbox.put(Request(events, principal, size, answer, token))
        self._wake.set()
        return await answer

    async def rehearse(self, event: Event, principal: str, token: Token) -> Record[Any]:
        found = await look_up(self.store, self.state, [(principal, [event])])
        commit = PendingCommit(self.state, self.now(), found)
        commit.add_batch([event], principal, token)
        return commit.records[-1]

    def heartbeat(self, node: str) -> None:
        self._heartbeats.hear(node, self.now())
        if self._heartbeats.due_at == -math.inf:
            self._wake.set()

    async def catch_up(self, until: int | None = None) -> None:
        """Apply what the store holds beyond this state."""
        while lines := await self.store.read(self.state.seq, REPLAY_PAGE, until=until):
            records = _decode_page(lines, self.state.seq)
            for record in records:
                self.state.apply(record)
            self._announce(records, lines)

    async def run(self) -> None:
        """Write until `stop`, which lets the commit in flight finish."""
        loop = asyncio.get_running_loop()
        self._start_afresh()
        try:
            while not self._stopping:
                self._turn_began = loop.time()
                await self.turn()
                await self._rest()
                self._excuse_stall()
        finally:
            self._stopping = True
            _refuse(self._inbox.take(math.inf), self._stop_cause)
            for request in self._follow_requests:
                request.cancel()
            self._replace_scheduler()

    def stop(self, cause: str = _SHUTTING_DOWN) -> None:
        self._stopping, self._stop_cause = True, cause
        self._wake.set()

    def resume(self, grace: float) -> None:
        """Let it `run` again. The nodes known now get `grace` more seconds to be heard."""
        self._stopping, self.leader_settled_at = False, None
        self._grace_until = self.now() + grace

    async def turn(self) -> None:
        requests = self._inbox.take(TURN_EVENTS, self._weigh)
        try:
            if self._failure:
                # The commit that failed may have taken effect.
                await self.catch_up()
                self._start_afresh()
            await self._step_clock()
            await self._log_restore()
            await self._commit(requests)
        except StoreError as error:
            if self._failure is None:
                log.error("the log can't be written", cause=str(error))
            self._failure = error
            _refuse(requests + self._inbox.take(math.inf), f"the log can't be written: {error}")
        except BaseException:
            _refuse(requests, "the writer stopped")
            raise
        else:
            self._failure = None

    def _weigh(self, request: Request) -> int:
        gone_over = (effects(self.state, each.subject, each.data) for each in request.events)
        return sum(gone_over) // _EFFECTS_PER_EVENT

    def _excuse_stall(self) -> None:
        if asyncio.get_running_loop().time() - self._turn_began > _STALL_SECONDS:
            self._restart_timers()

    def _restart_timers(self) -> None:
        self._heartbeats = Heartbeats(self.state, max(self.now(), self._grace_until))

    def _start_afresh(self) -> None:
        self._restart_timers()
        self._decided_at_seq = -1
        self._replace_scheduler()

    async def _commit(self, requests: list[Request]) -> None:
        found = await look_up(self.store, self.state, ((r.principal, r.events) for r in requests))
        self._excuse_stall()
        now = self.now()
        commit = PendingCommit(self.state, now, found)
        if self._due() and (faults := commit.add_decisions(self._decide(now))):
            log.error("illegal decisions were dropped", count=len(faults), first=faults[:5])
            self._fail_scheduler("\n".join(faults), now)
        verdicts: list[list[Result] | Refusal] = []
        for request in requests:
            try:
                verdicts.append(commit.add_batch(request.events, request.principal, request.token))
            except Refusal as refusal:
                verdicts.append(refusal)
        if commit.entries:
            await self._write(commit, now)
        for request, verdict in zip(requests, verdicts, strict=True):
            if request.answer.cancelled():
                continue
            if isinstance(verdict, Refusal):
                request.answer.set_exception(verdict)
            else:
                request.answer.set_result(Receipt(self.state.seq, verdict))

    async def _step_clock(self) -> None:
        now, state = self.now(), self.state
        seconds = -self._clock.lead if self._follow_requests or self._clock.must_catch_up else 0
        if not self._has_begun and state.allocated and now - state.recorded > _LONGEST_ABSENCE:
            now, seconds = state.recorded, now - state.recorded
        if seconds:
            commit = PendingCommit(state, now, Lookups())
            commit.add_clock_step(round(seconds, 6))
            await self._write(commit, now)
            log.warning("the log's clock stepped to the system's", seconds=round(seconds))
            self._clock.reset()
            self._grace_until = self._paused_until = -math.inf
            self._start_afresh()
        self._has_begun = True
        while self._follow_requests:
            if not (request := self._follow_requests.pop()).done():
                request.set_result(None)

    async def _log_restore(self) -> None:
        if self.loss and self.owes_restore:
            commit = PendingCommit(self.state, now := self.now(), Lookups())
            commit.add_restore(self.loss, now - self._clock.lead)
            await self._write(commit, now)
            log.warning("the log was restored", next_number=self.state.numbering.latest.number + 1)

    async def _write(self, commit: PendingCommit, now: float) -> None:
        began = time.perf_counter()
        await self.store.append(commit.entries)
        self.on_timing("commit", time.perf_counter() - began)
        for record, result in zip(commit.records, commit.results, strict=True):
            result.outcome = self.state.apply(record)
        self._heartbeats.observe(commit.records, now)
        self._announce(commit.records, [entry.line for entry in commit.entries])

    def _due(self) -> bool:
        due_at = min(self._decide_at, self._heartbeats.due_at)
        return self._decided_at_seq != self.state.seq or due_at <= self.now()

    def _decide(self, now: float) -> list[Event]:
        self._decided_at_seq, self._decide_at = self.state.seq, now
        # The scheduler skips a turn in which a node is lost, so that it places nothing there.
        if decisions := self._heartbeats.decide(now):
            return decisions
        if now < self._paused_until:
            self._decide_at = self._paused_until
            return []
        began = time.perf_counter()
        try:
            decisions, self._decide_at = self._scheduler.decide(now)
        except Exception:
            log.exception("the scheduler failed, and will start afresh")
            self._fail_scheduler(traceback.format_exc(), now)
        self.on_timing("cycle", time.perf_counter() - began)
        return decisions

    def _fail_scheduler(self, cause: str, now: float) -> None:
        """Writes go on, so that the state stays correct and the job at fault can be cancelled."""
        self.scheduler_failure = cause
        self.scheduler_failures += 1
        self._replace_scheduler()
        self._paused_until = now + _SCHEDULER_RETRY_SECONDS

    def _replace_scheduler(self) -> None:
        self._scheduler.close()
        self._scheduler = Scheduler(self.state)

    def _announce(self, records: Sequence[Record[Any]], lines: Sequence[bytes]) -> None:
        for listener in self.listeners:
            listener(records, lines)

    async def _rest(self) -> None:
        if self._failure:
            await asyncio.sleep(RETRY_SECONDS)
        elif self._inbox or self._due():
            await asyncio.sleep(0)
        elif not self._stopping:
            self._wake.clear()
            until_due = min(self._decide_at, self._heartbeats.due_at) - self.now()
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(min(until_due, _LONGEST_SLEEP_SECONDS)):
                    await self._wake.wait()


def _decode_page(lines: Sequence[bytes], after: int) -> list[Record[Any]]:
    records: list[Record[Any]] = []
    for seq, line in enumerate(lines, start=after + 1):
        try:
            records.append(decode_record(line))
            if records[-1].seq != seq:
                raise ValueError("it is missing")
        except ValueError as error:
            raise StoreError(
                f"record {seq} of the log can't be read ({error}). If a newer allotd wrote it, "
                "upgrade; otherwise restore a backup with `allotd log restore`"
            ) from None
    return records


def _refuse(requests: list[Request], cause: str) -> None:
    for request in requests:
        if not request.answer.done():
            request.answer.set_exception(Unavailable(cause))
