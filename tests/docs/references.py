"""The tables of events and of the config, from their structs' fields and docstrings."""

import ast
import inspect
import itertools
import re

import msgspec

from allotd.events.commands import JobSubmitted, Task
from allotd.events.config import Config, PoolConfig, Provider, QueueConfig
from allotd.events.data import Command, Decision, Fact
from allotd.events.times import Duration, describe_duration
from allotd.events.vocabulary import TYPES

OWN_TABLES = {JobSubmitted: "[Below](#a-job)", Config: "[The config](config.md)"}


def label(field):
    default = field.default
    if isinstance(default, Duration):
        default = describe_duration(default)
    elif isinstance(default, tuple):
        default = ", ".join(default)
    shown = isinstance(default, str | int | float) and default
    return f"`{field.name}{'?' * (not field.required)}`" + (
        f" ({str(default).lower()})" if shown else ""
    )


def one_line(text):
    return " ".join(text.split()).removesuffix(".")


def types_table(base):
    def fields(kind):
        return OWN_TABLES.get(kind) or ", ".join(map(label, msgspec.structs.fields(kind)))

    kinds = sorted((name, kind) for name, kind in TYPES.items() if issubclass(kind, base))
    rows = (f"| `{name}` | {fields(kind)} | {one_line(kind.__doc__)} |" for name, kind in kinds)
    return ["| Type | Data | Meaning |", "|---|---|---|", *rows]


def fields_table(kind):
    [source] = ast.parse(inspect.getsource(kind)).body
    meanings = {
        field.target.id: one_line(after.value.value)
        for field, after in itertools.pairwise(source.body)
        if isinstance(field, ast.AnnAssign) and isinstance(after, ast.Expr)
    }
    rows = (f"| {label(each)} | {meanings[each.name]} |" for each in msgspec.structs.fields(kind))
    return ["| Field | Meaning |", "|---|---|", *rows]


def with_tables(page, tables):
    """Each takes the place of the first table under its heading."""
    for heading, rows in tables.items():
        found = re.search(rf"^#+ {heading}\n(?:(?![|#]).*\n)*((?:\|.*\n)+)", page, re.MULTILINE)
        page = page[: found.start(1)] + "\n".join(rows) + "\n" + page[found.end(1) :]
    return page


def events(page):
    bases = {"Facts": Fact, "Commands": Command, "Decisions": Decision}
    tables = {heading: types_table(base) for heading, base in bases.items()}
    tables |= {"A job": fields_table(JobSubmitted), "A group of tasks": fields_table(Task)}
    return with_tables(page, tables)


def config(page):
    kinds = {"The cluster": Config, "A queue": QueueConfig, "A pool": PoolConfig}
    kinds["An OpenID provider"] = Provider
    return with_tables(page, {heading: fields_table(kind) for heading, kind in kinds.items()})
