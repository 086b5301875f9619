"""The records of a commit that is being built. A batch joins it whole, or not at all."""

from collections.abc import Sequence
from typing import Any

from msgspec.structs import replace

from allotd.events import limits
from allotd.events.commands import JobSubmitted, JobUpdated
from allotd.events.config import CLUSTER, Config
from allotd.events.data import DAEMON, Data
from allotd.events.decisions import EDITION, ClockStepped, LogRestored, RulesAdopted, TokenRevoked
from allotd.events.envelope import Event
from allotd.events.errors import Conflict, Invalid, Refusal
from allotd.events.log.store import Entry
from allotd.events.log.trace import Loss
from allotd.events.record import Record, Result, encode_record
from allotd.projections.audit.pending import PendingState
from allotd.projections.checks.allowances import Allowances
from allotd.projections.checks.commands import CommandChecker
from allotd.projections.checks.configs import is_same_config
from allotd.projections.checks.lookups import Lookups
from allotd.projections.checks.permissions import Permissions, Token
from allotd.projections.checks.submissions import is_same_request
from allotd.projections.event_types import EVENT_TYPES
from allotd.projections.state.cluster import State
from allotd.projections.state.numbering import number_beyond
from allotd.projections.verification import violations_after

_MICROSECONDS = 1_000_000


class PendingCommit:
    def __init__(self, state: State, now: float, lookups: Lookups) -> None:
        self.records: list[Record[Any]] = []
        self.entries: list[Entry] = []
        self.results: list[Result] = []
        """One for each record. Its outcome is known once the record is applied."""
        self._state, self._now, self._lookups = state, now, lookups
        self._checker = CommandChecker(state, lookups)
        self._permissions = Permissions(state, lookups)
        self._allowances = Allowances(state)
        # Each record is stamped a microsecond after the last, even if the clock steps back.
        self._stamp = max(round(now * _MICROSECONDS), round(state.recorded * _MICROSECONDS) + 1)

    def add_decisions(self, decisions: Sequence[Event]) -> list[str]:
        """They come first in a commit. Illegal ones are left out, and what is wrong is returned."""
        pending, faults = PendingState(self._state), list[str]()
        pending.edition = EDITION
        for decision in decisions:
            self._adopt_rules()
            record = self._record(decision, DAEMON, DAEMON)
            if found := violations_after(pending, record):
                faults += (f"{record.type} of {record.subject}: {each}" for each in found)
                continue
            pending.accept(record)
            self._checker.note_decision(record)
            self._lookups.learn(decision.subject, decision.data)
            self._push(record, decision)
        self._permissions.accept_batch()
        return faults

    def add_clock_step(self, seconds: float) -> None:
        """It is dated after the step, and nothing else may join its commit."""
        self._adopt_rules()
        self._stamp += round(seconds * _MICROSECONDS)
        self._append(Event(CLUSTER, ClockStepped(seconds)), DAEMON, DAEMON)

    def add_restore(self, loss: Loss, system_time: float) -> None:
        """Nothing else may join its commit, as it changes the numbers of all that follow."""
        self._adopt_rules()
        state = self._state
        beyond = (number_beyond(mark.number, system_time - mark.time) for mark in loss.marks)
        number = max(*beyond, state.numbering.of(state.seq + len(self.records) + 1))
        self._append(Event(CLUSTER, LogRestored(number), id=str(number)), DAEMON, DAEMON)
        revoked = (name for name, each in state.tokens.items() if each.data.sha256 in loss.revoked)
        for position, name in enumerate(revoked, 1):
            self._append(Event(name, TokenRevoked(), id=str(number + position)), DAEMON, DAEMON)

    def add_batch(
        self, events: Sequence[Event], principal: str, token: Token | None = None
    ) -> list[Result]:
        """Only the daemon's own code, which needs no permission, comes without a token."""
        start, results = len(self.records), list[Result]()
        self._permissions.begin_batch(token)
        self._checker.begin_batch()
        try:
            for event in events:
                if token:
                    self._permissions.check(token, event, EVENT_TYPES[type(event.data)].permission)
                results.append(self._add(event, principal, token))
                self._note_number(event, results[-1])
            own = [each for each in self.records[start:] if each.principal == principal]
            self._allowances.charge(own, principal)
        except Refusal as refusal:
            refusal.index = len(results) if len(results) < len(events) else None
            for record in self.records[start:]:
                self._lookups.logged.pop((record.source, record.id), None)
            del self.records[start:], self.entries[start:], self.results[start:]
            raise
        self._checker.accept_batch()
        self._permissions.accept_batch()
        return results

    def _note_number(self, event: Event, result: Result) -> None:
        numbering = self._state.numbering
        if numbering.latest.seq and isinstance(event.data, JobSubmitted):
            result.number = numbering.of(result.seq)

    def _add(self, event: Event, principal: str, token: Token | None) -> Result:
        source = event.source or principal
        if event.id and (original := self._lookups.logged.get((source, event.id))):
            _check_repeat(event, original)
            return Result(original.id, original.seq, "duplicate")
        if event.time and (ahead := event.time.timestamp() - self._now) > limits.FUTURE_SECONDS:
            raise Invalid(f"`time` is {ahead:.0f} s ahead of the daemon's; the limit is 5 minutes")
        record = self._append(event, source, principal, token)
        if check := EVENT_TYPES[type(event.data)].check:
            check(self._checker, record)
        if event.id:
            self._lookups.logged[source, event.id] = record
        return self.results[-1]

    def _append(
        self, event: Event, source: str, principal: str, token: Token | None = None
    ) -> Record[Any]:
        self._adopt_rules()
        record = self._record(event, source, principal)
        if token and (token.job_token or token.session):
            behind = {"job_token": token.job_token, "session": token.session}
            record = replace(record, as_user=token.data.user, **behind)
        is_partial = type(event.data) in (JobSubmitted, JobUpdated, Config)
        data = self._checker.completed(record) if is_partial else event.data
        if data is not event.data:
            record, event = replace(record, data=data), replace(event, verbatim=None)
        self._push(record, event)
        return record

    def _adopt_rules(self) -> None:
        # Not at the start: a newer version that has only read a log leaves it as it was.
        if not self.records and self._state.edition < EDITION:
            event = Event(CLUSTER, RulesAdopted(EDITION))
            self._push(self._record(event, DAEMON, DAEMON), event)

    def _record(self, event: Event, source: str, principal: str) -> Record[Any]:
        position = len(self.records)
        seq, stamp = self._state.seq + position + 1, self._stamp + position
        id = event.id or (
            str(self._state.numbering.of(seq)) if source == DAEMON else f"{stamp:x}.{seq:x}"
        )
        recorded = stamp / _MICROSECONDS
        time = event.time.timestamp() if event.time else recorded
        note = self._lookups.note_for(event)
        return Record(seq, id, source, event.subject, time, recorded, principal, event.data, note)

    def _push(self, record: Record[Any], event: Event) -> None:
        seq, id = record.seq, record.id
        line = encode_record(record, event.verbatim, event.extensions)
        self.records.append(record)
        self.entries.append(Entry(seq, record.source, id, event.subject, event.data.TYPE, line))
        self.results.append(Result(id, seq, "applied"))
        self._permissions.note(record)


def _check_repeat(event: Event, original: Record[Any]) -> None:
    differences = {
        "type": event.type != original.type,
        "subject": event.subject != original.subject,
        "time": event.time is not None and event.time.timestamp() != original.time,
        "data": not _is_same(event.data, original.data),
    }
    for field, differs in differences.items():
        if differs:
            raise Conflict(
                f"the `id` {original.id!r} of source {original.source!r} is logged at seq "
                f"{original.seq} with another `{field}`"
            )


def _is_same(given: Data, logged: Data) -> bool:
    if isinstance(given, JobSubmitted) and isinstance(logged, JobSubmitted):
        return is_same_request(given, logged)
    if isinstance(given, JobUpdated) and isinstance(logged, JobUpdated) and logged.tasks:
        tasks = (JobSubmitted(each.tasks or ()) for each in (given, logged))
        return replace(given, tasks=logged.tasks) == logged and is_same_request(*tasks)
    if isinstance(given, Config) and isinstance(logged, Config):
        return given == logged or is_same_config(given, logged)
    return given == logged
