"""The ways that HTTP carries events: JSON, NDJSON, and CloudEvents' three content modes."""

from collections.abc import Mapping
from urllib.parse import unquote

import msgspec

from allotd.events.envelope import Event, decode_event, decode_events
from allotd.events.errors import Invalid, Refusal

NDJSON = "application/x-ndjson"
STRUCTURED = "application/cloudevents+json"
BATCH = "application/cloudevents-batch+json"

_LINE_BY_LINE = (NDJSON, "application/ndjson", "application/jsonl")


def read_events(headers: Mapping[str, str], body: bytes) -> list[Event]:
    """Any other media type is read as JSON, since `curl -d` calls its body a form."""
    media = headers.get("Content-Type", "").lower()
    if "ce-type" not in headers or media.startswith((STRUCTURED, BATCH)):
        return decode_events(body, ndjson=media.startswith(_LINE_BY_LINE))
    try:
        return [decode_event(_structured(headers, body))]
    except Refusal as refusal:
        refusal.index = 0
        raise


def _structured(headers: Mapping[str, str], body: bytes) -> bytes:
    """In binary mode the body is the data, and each attribute is a percent-encoded header."""
    try:
        attributes = {
            name[3:].lower(): unquote(value, errors="strict")
            for name, value in headers.items()
            if name.lower().startswith("ce-")
        }
        data = msgspec.json.decode(body or b"{}", type=msgspec.Raw)
        return msgspec.json.encode({**attributes, "data": data})
    except UnicodeError:
        raise Invalid("a `ce-` header is not valid UTF-8") from None
    except (msgspec.DecodeError, RecursionError) as error:
        raise Invalid(f"`data` is not valid JSON, or its nesting is too deep: {error}") from None
