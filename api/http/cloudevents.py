"""The ways that HTTP carries events: JSON, NDJSON, and CloudEvents' three content modes."""

import re
from collections.abc import Mapping
from urllib.parse import unquote

import msgspec

from allotd.events.envelope import Event, decode_event, decode_events
from allotd.events.errors import Invalid, Refusal

NDJSON = "application/x-ndjson"
STRUCTURED = "application/cloudevents+json"
BATCH = "application/cloudevents-batch+json"

_LINE_BY_LINE = (NDJSON, "application/ndjson", "application/jsonl")
_QUOTED = re.compile(r'"((?:[^"\\]|\\.)*+)"')
_ESCAPE = re.compile(r"\\(.)")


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
    """In binary mode the body is the data, and each attribute is a header."""
    try:
        attributes = _attributes(headers)
        data = msgspec.json.decode(body or b"{}", type=msgspec.Raw)
        return msgspec.json.encode({**attributes, "data": data})
    except UnicodeError:
        raise Invalid("a `ce-` header is not valid UTF-8") from None
    except (msgspec.DecodeError, RecursionError) as error:
        raise Invalid(f"`data` is not valid JSON, or its nesting is too deep: {error}") from None


def _attributes(headers: Mapping[str, str]) -> dict[str, str]:
    attributes: dict[str, str] = {}
    for header, text in headers.items():
        if header.lower().startswith("ce-"):
            value = _decoded(text)
            if attributes.setdefault(header[3:].lower(), value) != value:
                raise Invalid(f"the header `{header[:60].lower()}` has two values")
    return attributes


def _decoded(text: str) -> str:
    """The binding's order: HTTP's quotes come off first, then one round of percent-encoding."""
    if quoted := _QUOTED.fullmatch(text):
        text = _ESCAPE.sub(r"\1", quoted[1])
    return unquote(text, errors="strict")
