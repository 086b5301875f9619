"""Reads and writes proto3 JSON by a dialect's tables of messages, keys and enums."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Annotated, Any

import msgspec

from allotd.events.errors import Invalid
from allotd.events.parser.dialects.kudo import messages
from allotd.events.parser.dialects.kudo.messages import Instance, Message, Port, Report
from allotd.events.parser.text.documents import Document, Path
from allotd.events.quantities import Resources, parse_quantity, to_units
from allotd.events.quoting import quoted

INSTANCE_KEYS = {
    "id": "id",
    "name": "name",
    "type": "type",
    "status": "status",
    "image": "uri",
    "env": "environment",
    "resource": "resource",
    "ports": "ports",
    "address": "ip",
}

# Kudo counts millicores, decimal megabytes and decimal gigabytes.
_UNITS = {"cpu": "m", "memory": "M", "disk": "G"}
_INT32 = range(-(2**31), 2**31)
_Id = Annotated[str, msgspec.Meta(min_length=1)]
_Scalar: Any = int | float | str


@dataclass(frozen=True)
class Enum:
    """Names in the order of their numbers, with allotd's word for each.

    `stand_ins` gives the name for a word that has no name, or several.
    """

    words: Mapping[str, str]
    stand_ins: Mapping[str, str] = field(default_factory=dict)

    def name_of(self, given: object) -> str | None:
        names = list(self.words)
        if given is None or type(given) is int or given in list(map(str, range(len(names)))):
            number = int(str(given or 0))
            return names[number] if 0 <= number < len(names) else None
        return given.upper() if isinstance(given, str) and given.upper() in names else None

    def write(self, word: str, report: Report) -> str:
        if word not in self.words.values():
            report(f"{word.upper()} has no namesake, and becomes {self.stand_ins[word]}")
        return self.stand_ins.get(word) or next(n for n, w in self.words.items() if w == word)


_TYPE = Enum({"CONTAINER": "container"})
_SIGNAL = Enum({"STOP": "stop", "KILL": "kill"})


@dataclass(frozen=True)
class Shape:
    """One message of a dialect. `keys` maps allotd's name for each field to the dialect's."""

    name: str
    kind: type[Message]
    keys: Mapping[str, str]
    status: Enum | None = None

    @property
    def is_about_a_node(self) -> bool:
        return self.name.startswith("Node")

    def fits(self, fields: Mapping[str, Any]) -> bool:
        if not fields.keys() - {"@type"} <= set(self.keys.values()):
            return False
        return not self.status or self.status.name_of(fields.get(self.keys["status"])) is not None


@dataclass(frozen=True)
class Dialect:
    name: str
    shapes: tuple[Shape, ...]
    """Where a message fits several, the earlier is the likelier."""
    destination: str = "destination"

    def shape_named(self, name: str) -> Shape:
        for shape in self.shapes:
            if shape.name.lower() == name.rpartition(".")[2].replace("-", "").lower():
                return shape
        known = ", ".join(shape.name for shape in self.shapes)
        raise Invalid(f"{self.name} has no message {quoted(name)}; it has {known}")

    def shape_for(self, kind: type[Message]) -> Shape | None:
        return next((shape for shape in self.shapes if shape.kind is kind), None)

    def read(self, document: Document, shape: Shape, *path: str | int) -> Message:
        given = _object(
            document, path, ("@type", *shape.keys.values()), f"{self.name} {shape.name}"
        )
        fields: dict[str, Any] = {}
        for name, key in shape.keys.items():
            at, value = (*path, key), given.get(key)
            if name in ("id", "instance") and value is None:
                raise document.error(f"{shape.name} needs its `{key}`", *path)
            if enum := {"status": shape.status, "type": _TYPE, "signal": _SIGNAL}.get(name):
                if (known := enum.name_of(value)) is None:
                    cause = f"`{key}` {quoted(value)} is not one of {', '.join(enum.words)}"
                    raise document.error(cause, *at)
                fields[name] = enum.words[known]
            elif value is not None:
                fields |= self._read_field(document, name, at)
        fields.pop("type", None)
        return shape.kind(**fields)

    def _read_field(self, document: Document, name: str, at: Path) -> dict[str, Any]:
        value: Any
        match name:
            case "resource":
                parts = _object(document, at, ("limit", "usage"), "Resource")
                return {part: _summary(document, (*at, part)) for part in parts}
            case "instance":
                value = self.read(document, self.shape_named("Instance"), *at)
            case "instances":
                shape = self.shape_named("Instance")
                value = tuple(self.read(document, shape, *each) for each in _each(document, at))
            case "ports":
                value = tuple(self._port(document, each) for each in _each(document, at))
            case "env":
                value = document.read(tuple[str, ...], *at)
            case "code":
                value = _integer(document, at, _INT32)
            case _:
                value = document.read(_Id if name == "id" else str, *at)
        return {name: value}

    def _port(self, document: Document, at: Path) -> Port:
        keys = ("source", self.destination)
        given = _object(document, at, keys, "Port")
        return Port(*(_integer(document, (*at, k), _INT32) if k in given else 0 for k in keys))

    def write(self, message: Message, report: Report) -> dict[str, Any] | None:
        """None for a message that has no counterpart. A status is written even where it is 0."""
        shape = self.shape_for(type(message))
        fields = msgspec.structs.asdict(message)
        if shape is None and (nearest := _NEAREST.get(type(message))):
            shape, fields = self.shape_for(nearest[0]), nearest[1] | fields
        if shape is None:
            report(f"{type(message).__name__} has no counterpart in {self.name}, and is dropped")
            return None
        sizes = {part: fields.pop(part, None) for part in ("limit", "usage")}
        fields["resource"] = {part: size for part, size in sizes.items() if size is not None}
        written = {}
        for name, key in shape.keys.items():
            if value := self._write_field(shape, name, fields.pop(name, None), report):
                written[key] = value
        for name in filter(fields.get, fields):
            report(f"`{name}` has no counterpart in {self.name} {shape.name}, and is dropped")
        return written

    def _write_field(self, shape: Shape, name: str, value: Any, report: Report) -> Any:
        match name:
            case "status" if shape.status:
                return shape.status.write(value, report)
            case "type":
                return _TYPE.write("container", report)
            case "signal":
                return _SIGNAL.write(value, report)
            case "resource":
                return {part: _write_summary(size, report) for part, size in value.items()}
            case "instance":
                return self.write(value, report)
            case "instances":
                return [self.write(instance, report) for instance in value or ()]
            case "ports":
                return [{"source": p.source, self.destination: p.destination} for p in value or ()]
            case "env":
                return list(value or ())
        return value


_NEAREST: dict[type[Message], tuple[type[Message], dict[str, Any]]] = {
    messages.InstanceStatus: (Instance, {}),
    messages.NodeRegistration: (messages.NodeStatus, {"status": "registering"}),
    messages.NodeUnregistration: (messages.NodeStatus, {"status": "unregistered"}),
}


def _object(document: Document, at: Path, keys: tuple[str, ...], what: str) -> dict[str, Any]:
    """In proto3 JSON, null is the same as absent."""
    given = document.read(dict[str, Any], *at)
    for key in given:
        if key not in keys:
            known = ", ".join(key for key in keys if key != "@type")
            raise document.error(f"{what} has no field {quoted(key)}; it has {known}", *at, key)
    return {key: value for key, value in given.items() if value is not None}


def _each(document: Document, at: Path) -> list[Path]:
    return [(*at, position) for position in range(len(document.read(list[Any], *at)))]


def _integer(document: Document, at: Path, allowed: range) -> int:
    """Written as a number or a string, and with an exponent if need be."""
    given = document.read(_Scalar, *at)
    with document.blamed(*at):
        number = None if str(given)[-1:].isalpha() else parse_quantity(given)
    if number is None or number.denominator != 1 or number.numerator not in allowed:
        cause = (
            f"`{at[-1]}` {quoted(given)} is not a whole number from {allowed[0]} to {allowed[-1]}"
        )
        raise document.error(cause, *at)
    return number.numerator


def _summary(document: Document, at: Path) -> Resources:
    given = _object(document, at, tuple(_UNITS), "ResourceSummary")
    counts = {name: _integer(document, (*at, name), range(2**64)) for name in given}
    with document.blamed(*at):
        return Resources.of({name: f"{n}{_UNITS[name]}" for name, n in counts.items() if n})


def _write_summary(resources: Resources, report: Report) -> dict[str, str]:
    written = {}
    for name, units in resources.items():
        if name not in _UNITS:
            report(f"the resource `{name}` has no counterpart, and is dropped")
        elif units:
            step = to_units(name, f"1{_UNITS[name]}")
            if units % step:
                report(f"`{name}` is rounded up to whole {_UNITS[name]}B")
            written[name] = str(-(-units // step))
    return written
