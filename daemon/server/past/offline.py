"""Replaying and verifying a copy of a log, with no daemon."""

from collections.abc import Iterator
from contextlib import aclosing
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from allotd.events.as_of import AsOf, describe_instant
from allotd.events.data import Decision
from allotd.events.decisions import ClockStepped
from allotd.events.errors import Invalid, Unprocessable
from allotd.events.log.checkpoint import Checkpoint
from allotd.events.log.exports import BadLine, read_copy
from allotd.events.log.merkle import Frontier
from allotd.events.record import Record
from allotd.projections.history.as_of import ARCHIVE_TYPES, as_if_on_time
from allotd.projections.projection import Projection
from allotd.projections.verification import violations

SHOWN_FAULTS = 20


@dataclass
class Verdict:
    """A log is sound if it has no `faults`. Past the first few, they are only counted."""

    records: int = 0
    decisions: int = 0
    faults: list[str] = field(default_factory=list)
    more_faults: int = 0

    def fault(self, cause: object) -> None:
        if len(self.faults) < SHOWN_FAULTS:
            self.faults.append(str(cause))
        else:
            self.more_faults += 1


async def verify(path: Path, checkpoint: Checkpoint) -> Verdict:
    """Check that a log starts with the checkpoint's records, and that it obeys the rules."""
    verdict, state, tree = Verdict(), Projection(), Frontier()
    try:
        async with aclosing(read_copy(path)) as copy:
            async for page in copy:
                for line, record in page:
                    if record.seq <= checkpoint.size:
                        tree.add(line)
                    for breach in _breaches(state, record):
                        verdict.fault(BadLine(record.seq, f"{_name(record)}: {breach}"))
                    state.apply(record)
                    verdict.decisions += isinstance(record.data, Decision)
    except BadLine as fault:
        verdict.faults.append(str(fault))
    else:
        verdict.faults += _differences(tree, checkpoint)
    verdict.records = state.seq
    return verdict


def _breaches(state: Projection, record: Record[Any]) -> Iterator[str]:
    if record.recorded < state.recorded and not isinstance(record.data, ClockStepped):
        yield "it is recorded earlier than the line before it"
    yield from violations(state, record)


def _name(record: Record[Any]) -> str:
    return f"{record.type} of {record.subject}"


def _differences(tree: Frontier, checkpoint: Checkpoint) -> Iterator[str]:
    if tree.size < checkpoint.size:
        cause = (
            f"it is missing: the file is truncated, as the checkpoint has {checkpoint.size} records"
        )
        yield str(BadLine(tree.size + 1, cause))
    elif tree.root() != checkpoint.root:
        yield (
            f"lines 1 to {tree.size} do not hash to the checkpoint's root: one was edited, or this "
            "is another log. `cmp` with a copy that verifies names the line."
        )


async def replay(path: Path, moment: AsOf) -> Projection:
    """The state at a moment, as a daemon would give it."""
    at, effective = moment
    state, seq = Projection(), 0
    archived: set[tuple[str, str]] = set()
    async with aclosing(read_copy(path)) as copy:
        async for page in copy:
            for _, record in page:
                if at is not None and (record.seq if isinstance(at, int) else record.recorded) > at:
                    if not seq and isinstance(at, float):
                        start = describe_instant(record.recorded)
                        raise Unprocessable(f"`at` is before the log, which starts {start}")
                    return _known(state, seq, effective)
                seq = record.seq
                if effective is None:
                    state.apply(record)
                elif record.time <= effective:
                    state.apply(as_if_on_time(record, archived))
                    if record.type in ARCHIVE_TYPES:
                        archived.add((record.type, record.subject))
    if not seq:
        raise Invalid(f"{path} holds no record")
    if isinstance(at, int) and at > seq:
        raise Unprocessable(f"`at` is seq {at}, but the log ends at seq {seq}")
    return _known(state, seq, effective)


def _known(state: Projection, seq: int, effective: float | None) -> Projection:
    if effective is not None:
        state.seq, state.recorded = seq, effective
    return state
