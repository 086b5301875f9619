"""YAML and JSON documents, and their way into typed structs with errors that name a line."""

import contextlib
import re
from collections.abc import Callable, Iterator
from difflib import get_close_matches
from functools import cache
from typing import Any, NoReturn, TypeVar

from msgspec import inspect

from allotd.events import codec
from allotd.events.errors import Invalid
from allotd.events.parser.errors import ParseError
from allotd.events.parser.text.json_reader import read_json
from allotd.events.parser.text.source import Source
from allotd.events.parser.text.yaml_reader import Bare, Found, follow_yaml, read_yaml
from allotd.events.quoting import quoted

T = TypeVar("T")
Path = tuple[str | int, ...]

_JSON_START = re.compile(r'[\s\[]*\{\s*["}]')
WATCH_EVENT = re.compile(r'^\{"type": ?"[A-Z]+"', re.MULTILINE)
_OPENING = re.compile(r"[\s\[{]*")
_INTEGER = re.compile(r"[+-]?\d{1,30}", re.ASCII)
_DECIMAL = re.compile(r"[+-]?(\d{1,30}\.?\d{0,30}|\.\d{1,30})([eE][+-]?\d{1,2})?", re.ASCII)
_WHOLE = re.compile(r"([+-]?\d{1,30})\.0", re.ASCII)
_LEADING_ZERO = re.compile(r"[+-]?0\d+", re.ASCII)
TRUTH = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
_STEP = re.compile(r"(\w+)|\[(\d+)\]")
_AT = re.compile(r" - at `\$\.?([^`]*)`$")
_UNKNOWN = re.compile(r"Object contains unknown field `(.*)`", re.DOTALL)
_OWN_PATH = re.compile(r"`(?:data\.)?([\w.\[\]]+)`")


def fail(error: ParseError) -> NoReturn:
    raise error


def read_documents(
    source: Source, reject: Callable[[ParseError], None] | None = None
) -> Iterator["Document"]:
    """Each value of a YAML or JSON stream. A list, or a top-level `items`, gives its members.

    What holds the `items` follows them, emptied. Given `reject`, reading goes on past a fault.
    """
    if is_json(source):
        values = read_json(source, reject or fail)
    else:
        values = follow_yaml(source, reject) if reject else read_yaml(source)
    for found in values:
        yield Document(source.name, found)


def is_json(source: Source) -> bool:
    begun = (head for head in source.peek() if len(head) > 4096 or not _OPENING.fullmatch(head))
    head = next(begun, "")
    return bool(_JSON_START.match(head) or (WATCH_EVENT.search(head) and head[:2] != "#!"))


class Document:
    __slots__ = ("_json", "file", "line", "value", "within")

    def __init__(self, file: str, found: Found) -> None:
        self.file = file
        self.value, self.line, self.within, self._json = found

    @property
    def fields(self) -> dict[str, Any]:
        if not isinstance(self.value, dict):
            raise self.error(f"expected keys with values, and found {quoted(self.value)}")
        return self.value

    def part(self, key: str) -> "Document":
        """A member of this document as one of its own."""
        text = None if self._json is None else ""
        return Document(self.file, Found(self.fields[key], self.line, None, text))

    @property
    def is_json(self) -> bool:
        return self._json is not None

    def read(self, kind: type[T], *path: str | int) -> T:
        """The document, or the part of it at `path`, as a `kind`."""
        value = self.value
        for step in path:
            value = value[step]
        return self.convert(value, kind, *path)

    def convert(self, value: Any, kind: type[T], *path: str | int) -> T:
        """A value taken from the document at `path`, as a `kind`."""
        if self.is_json:
            try:  # JSON that a program wrote needs no coercion, and there may be gigabytes of it.
                return codec.convert(value, kind)
            except (Invalid, RecursionError):
                pass
        try:
            return codec.convert(self._coerce(value, _describe(kind), path), kind)
        except ParseError:
            raise
        except Invalid as error:
            raise self._explain(error.detail, kind, path) from None
        except RecursionError:
            raise self.error("it is nested too deeply") from None

    @contextlib.contextmanager
    def blamed(self, *path: str | int) -> Iterator[None]:
        """Adds this document's file and line to any error that is raised within the block."""
        try:
            yield
        except ParseError:
            raise
        except Invalid as error:
            named = _OWN_PATH.search(error.detail)
            cause = error.detail.replace("`data.", "`")
            raise self.error(cause, *path, *_steps(named[1] if named else "")) from None

    def error(self, cause: str, *path: str | int) -> ParseError:
        return ParseError(cause, self.file, self.line_of(*path))

    def line_of(self, *path: str | int) -> int:
        """The line of the deepest part of `path` that exists."""
        value, line, offset = self.value, self.line, 0
        if self._json and path:
            with contextlib.suppress(ParseError):  # JSON is YAML, whose reader keeps lines
                [value] = next(read_yaml(Source.of(f"[[{self._json}]]"))).value
                offset = self.line - 1
        for step in path:
            if step not in getattr(value, "lines", ()) or step == "<<":
                break
            value, line = value[step], value.lines[step] + offset
        return line

    def _coerce(self, value: Any, wanted: inspect.Type, path: Path) -> Any:
        """Gives each scalar the type that its field wants. An empty field counts as absent."""
        options = wanted.types if isinstance(wanted, inspect.UnionType) else (wanted,)
        kinds = set(map(type, options))
        if isinstance(value, Bare) or (isinstance(value, str) and not kinds & _TEXTUAL):
            return self._coerce_scalar(str(value), options, path)
        if isinstance(value, float) and inspect.IntType in kinds and value.is_integer():
            return int(value)
        if isinstance(value, list):
            item = next((o.item_type for o in options if hasattr(o, "item_type")), _ANY)
            return [self._coerce(inner, item, (*path, n)) for n, inner in enumerate(value)]
        if not isinstance(value, dict):
            return value
        for option in options:
            if isinstance(option, inspect.StructType):
                known = {field.encode_name: field.type for field in option.fields}
                return {
                    key: self._coerce(inner, known[key], (*path, key)) if key in known else inner
                    for key, inner in value.items()
                    if inner is not None or key not in known
                }
        item = next((getattr(o, "value_type", o) for o in options if isinstance(o, _MAPS)), _ANY)
        return {key: self._coerce_member(inner, item, (*path, key)) for key, inner in value.items()}

    def _coerce_member(self, value: Any, wanted: inspect.Type, path: Path) -> Any:
        """msgspec does not say under which key of a map it found a fault."""
        options = wanted.types if isinstance(wanted, inspect.UnionType) else (wanted,)
        kinds = set(map(type, options))
        if inspect.StrType in kinds and value is None and inspect.NoneType not in kinds:
            raise self.error(f'`{dotted(path)}` has no value; write "" for an empty one', *path)
        if kinds == {inspect.StrType} and not isinstance(value, str):
            raise self.error(f"`{dotted(path)}` must be text; put its value in quotes", *path)
        return self._coerce(value, wanted, path)

    def _coerce_scalar(self, text: str, options: tuple[inspect.Type, ...], path: Path) -> Any:
        kinds = set(map(type, options))
        if kinds & _NUMERIC and _LEADING_ZERO.fullmatch(text):
            cause = f"{text} could be octal or decimal; write it without the leading zero"
            raise self.error(f"`{dotted(path)}`: {cause}", *path)
        if inspect.BoolType in kinds and text.lower() in TRUTH:
            return TRUTH[text.lower()]
        if kinds & {inspect.IntType, inspect.FloatType} and _INTEGER.fullmatch(text):
            return int(text)
        if inspect.FloatType in kinds and _DECIMAL.fullmatch(text):
            return float(text)
        if inspect.IntType in kinds and (whole := _WHOLE.fullmatch(text)):
            return int(whole[1])
        words = (w for o in options if isinstance(o, inspect.LiteralType) for w in o.values)
        return next((word for word in words if str(word).lower() == text.lower()), text)

    def _explain(self, detail: str, kind: type, path: Path) -> ParseError:
        at = _AT.search(detail)
        cause, inner = (detail[: at.start()], _steps(at[1])) if at else (detail, ())
        path = (*path, *inner)
        where = f"`{dotted(path)}`: " if path else ""
        if unknown := _UNKNOWN.fullmatch(cause):
            known = _keys_at(_describe(kind), inner)
            near = get_close_matches(unknown[1][:60].lower(), known, 1)
            hint = f"did you mean `{near[0]}`?" if near else f"use {', '.join(known)}"
            return self.error(f"{where}unknown key {quoted(unknown[1])}; {hint}", *path, unknown[1])
        if cause.startswith("Invalid enum value") and (allowed := _values_at(kind, inner)):
            cause = f"{cause.removeprefix('Invalid enum value ')[:62]} is not one of {allowed}"
        cause = cause.replace("Object missing required field", "missing the key")
        if cause.startswith("Expected"):
            cause = f"e{cause[1:]}"
        if "`array" in cause and cause.endswith("got `str`"):
            cause += "; write a list, as in [one, two]"
        return self.error(where + cause, *path, cause.partition(":")[0])


_ANY = inspect.AnyType()
_MAPS = (inspect.DictType, inspect.CustomType)
_NUMERIC = {inspect.IntType, inspect.FloatType, inspect.CustomType}
_TEXTUAL = {inspect.StrType, inspect.AnyType, inspect.CustomType}
_describe: Callable[[Any], inspect.Type] = cache(inspect.type_info)


def _steps(dotted: str) -> Path:
    return tuple(name or int(index) for name, index in _STEP.findall(dotted))


def dotted(path: Path) -> str:
    return "".join(f"[{s}]" if isinstance(s, int) else f".{s}" for s in path).removeprefix(".")


def _types_at(wanted: inspect.Type, path: Path) -> Iterator[inspect.Type]:
    if isinstance(wanted, inspect.UnionType):
        for option in wanted.types:
            yield from _types_at(option, path)
    elif not path:
        yield wanted
    elif isinstance(wanted, inspect.StructType):
        for field in wanted.fields:
            if field.encode_name == path[0]:
                yield from _types_at(field.type, path[1:])
    elif item := getattr(wanted, "item_type", None):
        yield from _types_at(item, path[1:])


def _keys_at(wanted: inspect.Type, path: Path) -> list[str]:
    structs = [found for found in _types_at(wanted, path) if isinstance(found, inspect.StructType)]
    return [field.encode_name for struct in structs for field in struct.fields]


def _values_at(kind: type, path: Path) -> str:
    literals = [t for t in _types_at(_describe(kind), path) if isinstance(t, inspect.LiteralType)]
    return ", ".join(str(value) for literal in literals for value in literal.values)
