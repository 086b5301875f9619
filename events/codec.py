"""How msgspec reads, writes and describes the types that it does not know."""

from typing import Any, TypeVar

import msgspec

from allotd.events.errors import Invalid
from allotd.events.quantities import Resources
from allotd.events.signal_names import SignalName
from allotd.events.times import Deadline, Duration

T = TypeVar("T")


def decode_hook(kind: type, value: Any) -> object:
    if kind is Resources:
        if not isinstance(value, (dict, Resources)):
            raise Invalid('expected a map of resources, such as {"cpu": 1}')
        return Resources.of(value)
    if isinstance(value, kind):
        return value
    if kind is Duration:
        return Duration.of(value)
    if kind is Deadline:
        return Deadline(value)
    if kind is SignalName:
        return SignalName.of(value)
    raise NotImplementedError(kind)


def encode_hook(value: object) -> object:
    if isinstance(value, Resources):
        return value.numbers
    if isinstance(value, Duration):
        return value.plain
    if isinstance(value, Deadline):
        return value.given
    if isinstance(value, SignalName):
        return str(value)
    raise NotImplementedError(type(value))


def schema_hook(kind: type) -> dict[str, Any]:
    number_or_text = {"anyOf": [{"type": "number", "minimum": 0}, {"type": "string"}]}
    if kind is Resources:
        meaning = "Cores, bytes or devices: numbers, or quantities such as 500m and 1.5Gi"
        return {"type": "object", "additionalProperties": number_or_text, "description": meaning}
    if kind is Duration:
        return {**number_or_text, "description": "Seconds, or a string such as 90s, 2h or never"}
    if kind is Deadline:
        return {**number_or_text, "description": "A duration from now, or an RFC 3339 time"}
    if kind is SignalName:
        return {"type": "string", "description": "A Unix signal, such as TERM or USR1"}
    raise NotImplementedError(kind)


encode = msgspec.json.Encoder(enc_hook=encode_hook).encode


def decoder(kind: type[T]) -> msgspec.json.Decoder[T]:
    return msgspec.json.Decoder(kind, dec_hook=decode_hook)


def convert(value: object, kind: type[T]) -> T:
    """Plain Python data as a checked struct."""
    try:
        return msgspec.convert(value, kind, dec_hook=decode_hook)
    except msgspec.ValidationError as error:
        raise Invalid(str(error)) from None


def to_plain(value: object) -> Any:
    """A struct as the plain Python data that its JSON holds."""
    return msgspec.json.decode(encode(value))
