"""What allotd promises, as sets of lines. A later version keeps a promise if it has that line."""

import importlib
import inspect
import re
import shutil
from contextlib import asynccontextmanager
from importlib.metadata import version
from operator import attrgetter
from pathlib import Path

import msgspec

from allotd.daemon.entry.main import app
from allotd.events.log.sqlite import LOG_FILE
from tests.support.cluster import Cluster
from tests.support.outside import CHECKOUT

RELEASES = Path(__file__).with_name("promised")
DUMPS = RELEASES.with_name("dumps")
THIS_RELEASE = RELEASES / version("allotd")
PAGE = CHECKOUT / "docs/compatibility.md"

_ONLY_FOR_ALLOTD = {"Client.answer_read", "Event.verbatim"}


@asynccontextmanager
async def serving(release, data):
    """A daemon on a copy of a release's log."""
    data.mkdir()
    shutil.copy(release / LOG_FILE, data)
    async with Cluster(data) as cluster:
        yield cluster


def state_lines(value, at=""):
    """Each value in a JSON document. An object may gain fields, but a list or an amount may not."""
    if isinstance(value, dict):
        yield f"{at} is an object"
        if at.rpartition(".")[2] in _AMOUNTS:
            yield f"{at} has {sorted(name for name, amount in value.items() if amount)}"
        for name, inner in value.items():
            yield from state_lines(inner, f"{at}.{name}")
    elif isinstance(value, list):
        yield f"{at} has {len(value)} items"
        for position, inner in enumerate(value):
            yield from state_lines(inner, f"{at}[{position}]")
    else:
        yield f"{at} = {value:.15g}" if type(value) in (int, float) else f"{at} = {value!r}"


_AMOUNTS = {"capacity", "allocated", "occupied", "available", "pending", "resources"}


class Api:
    """An OpenAPI document as what it `offers`, and the inputs that it `requires` of each place."""

    def __init__(self, document):
        self.offers, self.requires = set(), set()
        self._document = document
        for path, operations in document["paths"].items():
            for method, operation in operations.items():
                self._add_operation(f"{method.upper()} {path}", operation)
        # Only these describe the data of decisions. No other schema's name is a promise.
        schemas = document["components"]["schemas"]
        for kind in schemas["EventType"]["enum"]:
            if (name := re.sub("[._]", "", kind.title())) in schemas:
                self._add_schema(name, schemas[name], posted=False)
        self._add_schema("EventType", schemas["EventType"], posted=False)

    def broken_by(self, later):
        added = later.requires - self.requires
        demands = {f"{place} now requires {name}" for place, name in added if place in self.offers}
        return sorted(self.offers - later.offers | demands)

    def _add_operation(self, route, operation):
        self.offers.add(route)
        for parameter in operation.get("parameters", ()):
            self._add_schema(f"{route} ?{parameter['name']}", parameter["schema"], posted=True)
            if parameter["required"]:
                self.requires.add((route, parameter["name"]))
        for media, body in operation.get("requestBody", {}).get("content", {}).items():
            self._add_schema(f"{route} takes {media} ", body["schema"], posted=True)
        for status, response in operation["responses"].items():
            for media, body in self._resolve(response)["content"].items():
                self._add_schema(f"{route} {status} {media} ", body["schema"], posted=False)

    def _add_schema(self, at, schema, posted, above=()):
        self.offers.add(at)
        if reference := schema.get("$ref"):
            if reference in above:
                return
            schema, above = self._resolve(schema), (*above, reference)
        if "type" in schema:
            self.offers.add(f"{at} may be {schema['type']}")
        self.offers.update(f"{at} may be {value!r}" for value in schema.get("enum", ()))
        for name in schema.get("required", ()):
            if posted:
                self.requires.add((at, name))
            else:
                self.offers.add(f"{at} always has {name}")
        for step, inner in _parts(schema):
            self._add_schema(at + step, inner, posted, above)

    def _resolve(self, node):
        if "$ref" not in node:
            return node
        _, _, kind, name = node["$ref"].split("/")
        return self._document["components"][kind][name]


def _parts(schema):
    tags = {ref: tag for tag, ref in schema.get("discriminator", {}).get("mapping", {}).items()}
    for option in schema.get("anyOf", ()):
        yield f"<{tags[option['$ref']]}>" if option.get("$ref") in tags else "", option
    for name, inner in schema.get("properties", {}).items():
        yield f".{name}", inner
    for position, inner in enumerate(schema.get("prefixItems", ())):
        yield f"[{position}]", inner
    for keyword, step in (
        ("items", "[]"),
        ("additionalProperties", ".*"),
        ("propertyNames", ".key"),
    ):
        if isinstance(schema.get(keyword), dict):
            yield step, schema[keyword]


def command_lines(command=app, at="allotd"):
    """Each command, with its arguments, its flags, their choices and their variables."""
    yield at
    if command.default_command:
        for argument in command.assemble_argument_collection():
            if argument.children or not argument.show:
                continue
            flags = [name for name in argument.parameter.name if name.startswith("-")]
            for name in flags or [f"<argument {argument.index + 1}>"]:
                yield f"{at} {name}"
                yield from (f"{at} {name} {choice}" for choice in argument.get_choices() or ())
            yield from (f"{at} ${variable}" for variable in argument.parameter.env_var or ())
    for name in command:
        if not name.startswith("-"):
            yield from command_lines(command[name], f"{at} {name}")


def python_lines():
    """Each name that the docs call public, with its fields, its methods and their parameters."""
    for module, names in re.findall(r"^\| `(allotd\.\S+)` \|(.*)\|", PAGE.read_text(), re.M):
        for name in re.findall(r"`(.*?)`", names):
            found = attrgetter(name)(importlib.import_module(module))
            for line in _members(name, found):
                if not line.startswith(tuple(_ONLY_FOR_ALLOTD)):
                    yield f"{module}.{line}"


def _members(at, found):
    yield at
    if inspect.isroutine(found):
        yield from _parameters(at, found)
    elif issubclass(found, msgspec.Struct):
        yield from (f"{at}.{field}" for field in found.__struct_fields__)
    elif issubclass(found, Exception):
        yield from (f"{at} is a {base.__name__}" for base in found.__mro__[1:-3])
    else:
        if at == "Client":  # Nobody else makes a proxy.
            yield from _parameters(at, found)
        for name, method in inspect.getmembers(found, inspect.isfunction):
            if not name.startswith("_"):
                yield from _members(f"{at}.{name}", method)


def _parameters(at, function):
    parameters = inspect.signature(function).parameters.values()
    for position, each in enumerate(p for p in parameters if p.name != "self"):
        place = f"{position + 1}: " if each.kind is each.POSITIONAL_OR_KEYWORD else ""
        yield f"{at}({place}{each.name})"
        if each.default is not each.empty:
            yield f"{at}({each.name} is optional)"
