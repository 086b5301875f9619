"""From one dialect to another, always by way of allotd's own structs."""

from collections.abc import Iterator
from functools import partial
from typing import Any, Literal

from allotd.events import codec, limits
from allotd.events.config import CLUSTER
from allotd.events.envelope import Event, decode_event
from allotd.events.errors import Invalid, TooLarge
from allotd.events.parser.dialects.kudo import DIALECTS, messages
from allotd.events.parser.dialects.kudo.dialect import Dialect
from allotd.events.parser.dialects.kudo.reader import KudoReader
from allotd.events.parser.entries import Reading
from allotd.events.parser.formats import checked, read_entries
from allotd.events.parser.text.documents import Document, fail, read_documents
from allotd.events.parser.text.json_reader import read_json
from allotd.events.parser.text.source import Source

DialectName = Literal["allotd", "kudo-agent", "kudo-scheduler", "kudo-controller"]


def convert(source: Source, reading: Reading, format: str | None, to: str) -> list[Any]:
    """The messages of `source` in the dialect `to`, as plain data."""
    if to not in DIALECTS:
        before = reading.config
        events = [e for entry in read_entries(source, reading, format) for e in entry.events]
        if reading.config != before:
            events.insert(0, Event(CLUSTER, reading.config))
        return [codec.to_plain(event.envelope()) for event in events]
    written = _written(source, reading, format, DIALECTS[to])
    return [message for message in written if message is not None]


def _written(
    source: Source, reading: Reading, format: str | None, target: Dialect
) -> Iterator[dict[str, Any] | None]:
    if format in DIALECTS:
        reader = KudoReader(reading, DIALECTS[format], target)
        for document in read_documents(source):
            report = partial(reading.warn, file=source.name, line=document.line)
            yield target.write(reader.message(document), report)
        return
    events = [event for entry in read_entries(source, reading, format) for event in entry.events]
    report = partial(reading.warn, file=source.name)
    try:
        for message in messages.from_events(events, report):
            yield target.write(message, report)
    except Invalid as error:
        raise source.error(error.detail) from None


def decode_messages(body: bytes, dialect: str, reading: Reading) -> list[Event]:
    """The events that a request's JSON messages stand for: one object, an array, or NDJSON."""
    source, reader = Source.of(body, "the body"), KudoReader(reading, DIALECTS[dialect])
    events: list[Event] = []
    for position, found in enumerate(read_json(source, fail)):
        try:
            for entry in map(checked, reader.entries(Document(source.name, found))):
                events += (decode_event(codec.encode(e.envelope())) for e in entry.events)
        except Invalid as refusal:
            refusal.index = position
            raise
        if max(position + 1, len(events)) > limits.BATCH_EVENTS:
            raise TooLarge(f"a batch holds at most {limits.BATCH_EVENTS} events")
    return events
