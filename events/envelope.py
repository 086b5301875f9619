"""Events on their way into the log, and the CloudEvents 1.0 envelope that carries them."""

import re
from collections.abc import Sequence
from datetime import datetime
from functools import cache
from itertools import accumulate, islice
from typing import Any, Literal

import msgspec

from allotd.events import codec, limits
from allotd.events.config import CLUSTER
from allotd.events.data import Data, Decision, check_name
from allotd.events.errors import Forbidden, Invalid, Refusal, TooLarge
from allotd.events.times import Time
from allotd.events.vocabulary import DECODERS, TYPES

Extensions = dict[str, str | int | bool]


class Event(msgspec.Struct, gc=False):
    """An event that is not logged yet. The daemon fills in `id`, `source` and `time` if absent."""

    subject: str
    data: Data
    id: str | None = None
    source: str | None = None
    time: datetime | None = None
    extensions: Extensions | None = None
    verbatim: bytes | None = None
    """`data` as its sender wrote it, which is what the log keeps."""

    @property
    def type(self) -> str:
        return self.data.TYPE

    def envelope(self) -> dict[str, Any]:
        """What `codec.encode` turns into this event's JSON."""
        given = {"id": self.id, "source": self.source, "time": self.time, **(self.extensions or {})}
        known = {name: value for name, value in given.items() if value is not None}
        return {**known, "type": self.type, "subject": self.subject, "data": self.data}


class _Envelope(msgspec.Struct, forbid_unknown_fields=True, gc=False):
    type: str
    subject: str
    data: msgspec.Raw = msgspec.Raw(b"{}")
    id: str | None = None
    source: str | None = None
    time: Time | None = None
    specversion: Literal["1.0"] = "1.0"
    datacontenttype: str | None = None


class _ExtendedEnvelope(_Envelope, forbid_unknown_fields=False):
    data_base64: bytes | None = None


_decode_envelope = msgspec.json.Decoder(_Envelope).decode
_decode_extended = msgspec.json.Decoder(_ExtendedEnvelope).decode
_decode_array = msgspec.json.Decoder(list[msgspec.Raw]).decode
_decode_object = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode

# These are ignored, so that an exported record can be posted again.
_SET_BY_DAEMON = {"seq", "recorded", "principal", "archived", "job_token", "as_user", "session"}
_NOT_EXTENSIONS = {*_ExtendedEnvelope.__struct_fields__, *_SET_BY_DAEMON}
_EXTENSION_NAME = re.compile(r"[a-z0-9]{1,64}")
_LINE = re.compile(rb"\S[^\n]*")
_STRING = re.compile(rb'"(?:[^"\\]++|\\.)*+"?', re.DOTALL)
_BRACKET_DEPTH = {ord("["): 1, ord("{"): 1, ord("]"): -1, ord("}"): -1}
_TOO_DEEP = f"JSON nesting is deeper than the limit of {limits.NESTING}"
_TOO_MANY = f"a batch holds at most {limits.BATCH_EVENTS} events"
_LONG_ARRAY_BYTES = 2**19
_EARLIEST = datetime.fromisoformat("1970-01-01T00:00:00Z")


def encode_events(events: Sequence[Event]) -> bytes:
    """A body for `POST /v1/events`."""
    return codec.encode([event.envelope() for event in events])


def decode_events(body: bytes, *, ndjson: bool = False) -> list[Event]:
    """Read one event, an array or NDJSON. Any fault refuses the whole batch."""
    pieces = _split(body.removeprefix(b"\xef\xbb\xbf"), ndjson)
    if len(pieces) > limits.BATCH_EVENTS:
        raise TooLarge(_TOO_MANY)
    events: list[Event] = []
    try:
        for piece in pieces:
            events.append(decode_event(piece))
    except Refusal as refusal:
        refusal.index = len(events)
        raise
    return events


def decode_event(text: bytes | msgspec.Raw) -> Event:
    if len(text) > limits.EVENT_BYTES:
        raise TooLarge(f"an event of {len(text)} bytes is over the limit of {limits.EVENT_BYTES}")
    path = "$"
    try:
        envelope, extensions = _open(text)
        _check_envelope(envelope)
        verbatim = msgspec.json.format(envelope.data, indent=-1)
        if verbatim == b"null":
            verbatim = b"{}"
        path = "data"
        data = DECODERS[envelope.type](verbatim)
    except (msgspec.MsgspecError, RecursionError, UnicodeDecodeError) as error:
        raise _explain(error, bytes(text), path) from None
    data.check()
    return Event(
        envelope.subject, data, envelope.id, envelope.source, envelope.time, extensions, verbatim
    )


def _split(body: bytes, ndjson: bool) -> Sequence[bytes | msgspec.Raw]:
    if ndjson:
        return [line[0].rstrip() for line in islice(_LINE.finditer(body), limits.BATCH_EVENTS + 1)]
    if not body.lstrip().startswith(b"["):
        return [body.strip()]
    try:
        if len(body) < _LONG_ARRAY_BYTES:
            return _decode_array(body)
        return list(filter(None, msgspec.structs.astuple(_bounded_array().decode(body))))
    except msgspec.ValidationError:
        raise TooLarge(_TOO_MANY) from None
    except (msgspec.MsgspecError, RecursionError) as error:
        raise _explain(error, b"", "$") from None


@cache
def _bounded_array() -> msgspec.json.Decoder[Any]:
    """Stops at the limit. A list's length is checked only once `[0,0,...` has filled the memory."""
    fields = [(f"e{position}", msgspec.Raw, None) for position in range(limits.BATCH_EVENTS)]
    batch = msgspec.defstruct("Batch", fields, array_like=True, forbid_unknown_fields=True)
    return msgspec.json.Decoder(batch)


def _open(text: bytes | msgspec.Raw) -> tuple[_Envelope, Extensions | None]:
    try:
        return _decode_envelope(text), None
    except msgspec.ValidationError:
        envelope = _decode_extended(text)
    extensions: Extensions = {}
    members = _decode_object(text)
    if envelope.data_base64 is not None:
        if bytes(members.get("data", b"null")) != b"null":
            raise Invalid("an event has `data` or `data_base64`, but not both")
        envelope.data = _json_in(envelope.data_base64)
    for name, raw in members.items():
        if name in _SET_BY_DAEMON and 1 + _nesting(bytes(raw)) > limits.NESTING:
            raise Invalid(_TOO_DEEP)
        if name in _NOT_EXTENSIONS or (value := msgspec.json.decode(raw)) is None:
            continue
        if not _EXTENSION_NAME.fullmatch(name) or not isinstance(value, str | int):
            raise Invalid(f"unknown field `{name[:60]}`, which is no CloudEvents extension either")
        extensions[name] = value
    return envelope, extensions or None


def _json_in(binary: bytes) -> msgspec.Raw:
    if _nesting(binary) > limits.NESTING:
        raise Invalid(_TOO_DEEP)
    try:
        return msgspec.json.decode(binary or b"{}", type=msgspec.Raw)
    except msgspec.DecodeError as error:
        raise Invalid(f"`data_base64` must encode JSON: {error}") from None


def _check_envelope(envelope: _Envelope) -> None:
    kind = TYPES.get(envelope.type)
    if kind is None:
        known = ", ".join(name for name, kind in TYPES.items() if not issubclass(kind, Decision))
        raise Invalid(f"unknown `type` {envelope.type[:60]!r}; use one of {known}")
    if Decision in kind.__bases__:
        raise Forbidden(f"`type` {envelope.type} is a decision, which only the daemon makes")
    check_name("subject", envelope.subject)
    if kind.ABOUT == CLUSTER and envelope.subject != CLUSTER:
        raise Invalid(f"the `subject` of {envelope.type} is `{CLUSTER}`")
    if envelope.id is not None:
        check_name("id", envelope.id)
    if envelope.source is not None:
        check_name("source", envelope.source)
    if envelope.time is not None and envelope.time < _EARLIEST:
        raise Invalid("`time` is before 1970")
    if envelope.datacontenttype is not None and "json" not in envelope.datacontenttype.lower():
        raise Invalid("`datacontenttype` must be application/json")


def _nesting(text: bytes) -> int:
    steps = (_BRACKET_DEPTH.get(byte, 0) for byte in _STRING.sub(b"", text))
    return max(accumulate(steps), default=0)


def _explain(error: Exception, text: bytes, path: str) -> Invalid:
    if isinstance(error, RecursionError) or _nesting(text) > limits.NESTING:
        return Invalid(_TOO_DEEP)
    if isinstance(error, UnicodeDecodeError):
        return Invalid("the JSON is not valid UTF-8")
    message = str(error)[:500]
    if not isinstance(error, msgspec.ValidationError):
        return Invalid(f"not valid JSON: {message.removeprefix('JSON is malformed: ')}")
    if path == "$":
        return Invalid(message.replace("`$.", "`"))
    return Invalid(message.replace("`$", f"`{path}") if "`$" in message else f"{message} in `data`")
