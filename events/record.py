"""Events as the log holds them: one line of JSON each."""

from datetime import datetime
from typing import Any, Generic, Literal, TypeVar

import msgspec

from allotd.events import codec
from allotd.events.data import Data
from allotd.events.decisions import JobOutcome
from allotd.events.envelope import Extensions
from allotd.events.times import to_datetime
from allotd.events.vocabulary import DECODERS

D = TypeVar("D", bound=Data, covariant=True)

Applied = Literal["applied", "superseded", "parked", "duplicate"]


class Removal(msgspec.Struct, frozen=True):
    """A node's last removal, by which late facts about it are judged."""

    time: datetime
    source: str
    id: str


class Archived(msgspec.Struct, omit_defaults=True, frozen=True):
    """What the event mentions that had left memory, looked up so that replay needs no disk."""

    allocation: bool = False
    jobs: dict[str, JobOutcome] = {}
    nodes: dict[str, Removal] = {}
    unstarted: tuple[str, ...] = ()
    """Those of the `jobs` that ended without ever running."""


class Record(msgspec.Struct, Generic[D], frozen=True, gc=False):
    """A logged event. `time` is when it happened, and `recorded` when the daemon took it."""

    seq: int
    id: str
    source: str
    subject: str
    time: float
    recorded: float
    principal: str
    data: D
    archived: Archived | None = None
    job_token: str | None = None
    """The allocation whose job token posted it, in the name of the job's owner."""
    as_user: str | None = None
    """That job's user, since its owner's name may have been issued to another; or who signed in."""
    session: int | None = None
    """The `seq` of the `user.signed_in` behind it."""

    @property
    def type(self) -> str:
        return self.data.TYPE

    def newer_than(self, other: "Record[Data] | None") -> bool:
        """The one order in which facts about a subject merge, whenever they arrive."""
        if other is None or self.time > other.time:
            return True
        return self.time == other.time and (self.source, self.id) > (other.source, other.id)


class Result(msgspec.Struct, omit_defaults=True, gc=False):
    """A submission's `number` is its job's. Until a restore that is the `seq`, and is left out."""

    id: str
    seq: int
    outcome: Applied
    number: int | None = None


class Receipt(msgspec.Struct, omit_defaults=True):
    """The answer to a batch. A read at `seq` or later shows all of it."""

    seq: int
    results: list[Result]
    warnings: tuple[str, ...] = ()
    """What did not carry over from another dialect, or what a new config leaves open."""


class Line(msgspec.Struct, omit_defaults=True, gc=False):
    """The stored form of a record."""

    seq: int
    id: str
    source: str
    type: str
    subject: str
    time: datetime
    recorded: datetime
    principal: str
    data: msgspec.Raw
    archived: Archived | None = None
    job_token: str | None = None
    as_user: str | None = None
    session: int | None = None


decode_line = msgspec.json.Decoder(Line).decode


def decode_record(text: bytes) -> Record[Any]:
    """Raises `msgspec.DecodeError` for a damaged line, or one of a type unknown to this version."""
    line = decode_line(text)
    decode_data = DECODERS.get(line.type)
    if decode_data is None:
        raise msgspec.ValidationError(f"unknown event type {line.type!r}")
    return Record(
        line.seq,
        line.id,
        line.source,
        line.subject,
        line.time.timestamp(),
        line.recorded.timestamp(),
        line.principal,
        decode_data(line.data),
        line.archived,
        line.job_token,
        line.as_user,
        line.session,
    )


def encode_record(
    record: Record[Data], verbatim: bytes | None = None, extensions: Extensions | None = None
) -> bytes:
    recorded = to_datetime(record.recorded)
    text = codec.encode(
        Line(
            record.seq,
            record.id,
            record.source,
            record.data.TYPE,
            record.subject,
            recorded if record.time == record.recorded else to_datetime(record.time),
            recorded,
            record.principal,
            msgspec.Raw(verbatim or codec.encode(record.data)),
            record.archived,
            record.job_token,
            record.as_user,
            record.session,
        )
    )
    return b"%b,%b" % (text[:-1], codec.encode(extensions)[1:]) if extensions else text
