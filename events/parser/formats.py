"""Tells a file's format from its content, and reads it into checked entries."""

import re
from collections.abc import Callable, Iterator
from typing import Literal

from allotd.events import codec
from allotd.events.commands import JobSubmitted
from allotd.events.envelope import decode_event
from allotd.events.errors import Refusal
from allotd.events.parser.dialects import alibaba, native, swf, tables, volcano, yunikorn
from allotd.events.parser.dialects.kudo import DIALECTS
from allotd.events.parser.dialects.kudo.reader import KudoReader, dialects_of
from allotd.events.parser.dialects.manifests import Manifests, is_manifest
from allotd.events.parser.dialects.slurm import (
    accounts,
    conf,
    gres,
    history,
    nodes,
    sinfo,
    topology,
)
from allotd.events.parser.entries import IN_SEQUENCE, Entry, Reading
from allotd.events.parser.errors import ParseError
from allotd.events.parser.text import rows
from allotd.events.parser.text.documents import WATCH_EVENT, Document, is_json, read_documents
from allotd.events.parser.text.source import Source
from allotd.events.quoting import quoted
from allotd.events.slurm.topology import START as TOPOLOGY_START

Format = Literal[
    "allotd",
    "kudo-agent",
    "kudo-scheduler",
    "kudo-controller",
    "kubernetes",
    "yunikorn",
    "volcano",
    "slurm",
    "alibaba",
    "csv",
    "swf",
]

_HEAD_CHARACTERS = 2**16
_YAML_START = re.compile(r"(?:[ \t]*+(?:#.*+)?\n)*+ *(?:---|%YAML|- |[\[{]|[\w\"'./-]+ *:(?:\s|$))")
_YAML_OBJECT = re.compile(r"(?:apiVersion|object|type|kind):\s")
_YAML_STREAM = re.compile(r"(---\n)?(object:|type: [A-Z]|apiVersion: v1\nkind: (Pod|Node)\n)")
_SCRIPT_START = re.compile(r"\A\s*#!|^#SBATCH\s", re.MULTILINE)
_JSON_OPENING = re.compile(r'\s*(\[|\{\s*"[^\[}]*+[\[}])')
_LIST = re.compile(r'"kind"\s*:\s*"\w*List"|"items"\s*:')
_SLURMS_SETTINGS = (
    (accounts.START, accounts.read_accounts),
    (gres.START, gres.read_models),
    (conf.START, conf.read_conf),
)


def in_reading_order(sources: list[Source]) -> list[Source]:
    """Slurm's settings come first, and each after those that it refers to."""

    def place(source: Source) -> int:
        found = (bool(start.search(_head(source))) for start, _ in _SLURMS_SETTINGS)
        return [*found, True].index(True)

    return sorted(sources, key=place) if len(sources) > 1 else sources


def read_entries(source: Source, reading: Reading, format: str | None = None) -> Iterator[Entry]:
    """Every entry passes the checks that the daemon would make of its events' form."""
    first_lines: dict[str, int] = {}
    for entry in _read(source, reading, format):
        try:
            first = entry.events[0]
            if isinstance(first.data, JobSubmitted) and entry.version != IN_SEQUENCE:
                if first.subject in first_lines and not reading.is_live:
                    line = first_lines[first.subject]
                    raise entry.error(f"the job {quoted(first.subject)} is already on line {line}")
                first_lines[first.subject] = entry.line
            yield checked(entry)
        except ParseError as error:
            reading.reject(error)


def checked(entry: Entry) -> Entry:
    try:
        for event in entry.events:
            decode_event(codec.encode(event.envelope()))
    except Refusal as refusal:
        raise entry.error(refusal.detail.replace("`data.", "`")) from None
    return entry


def is_stream(source: Source) -> bool:
    """Whether the text is one object after another, as a watch gives, and not a single list."""
    for head in source.peek():
        if WATCH_EVENT.search(head) or _YAML_STREAM.match(head):
            return head[:2] != "#!"
        if opening := _JSON_OPENING.match(head):
            return opening[0].lstrip()[0] == "{" and not _LIST.search(opening[0])
        if len(head) > _HEAD_CHARACTERS:
            break
    return False


def is_script(source: Source) -> bool:
    head = _head(source)
    return bool(_SCRIPT_START.search(head) and not _YAML_START.match(head))


def _head(source: Source) -> str:
    head = ""
    for head in source.peek():
        if len(head) > _HEAD_CHARACTERS:
            break
    return head


def _read(source: Source, reading: Reading, format: str | None) -> Iterator[Entry]:
    if format == "swf" or (not format and source.name.lower().endswith(".swf")):
        return swf.read_log(source, reading)
    is_text = format in ("slurm", "alibaba", "csv")
    if not is_text and (format or is_json(source) or _YAML_OBJECT.match(next(source.peek(), ""))):
        return _Documents(reading, format).read(source)
    head = _head(source)
    if not head.strip():
        raise source.error("it is empty")
    by_format = {"slurm": [history.layout()], "alibaba": alibaba.LAYOUTS, "csv": tables.LAYOUTS}
    layouts = [
        layout
        for name, some in by_format.items()
        for layout in some
        if format in (None, name) or (format, name) == ("csv", "alibaba")
    ]
    is_yaml = not format and _YAML_START.match(head)
    if format in (None, "slurm") and is_script(source):
        raise source.error("this is a batch script; `allotd submit` or `sbatch` takes it")
    if format in (None, "slurm") and TOPOLOGY_START.search(head):
        return topology.read_levels(source, reading)
    for start, read in _SLURMS_SETTINGS if format in (None, "slurm") and not is_yaml else ():
        if start.search(head):
            return read(source, reading)
    if header := rows.find_header(head, layouts):
        return rows.read_rows(source, header, reading)
    if format in (None, "slurm") and nodes.START.search(head):
        return nodes.read_nodes(source, nodes.records(source))
    if not format and swf.START.search(head):
        return swf.read_log(source, reading)
    if is_yaml:
        return _Documents(reading, None).read(source)
    if format in (None, "slurm") and sinfo.START.search(head) and "jobid" not in head.lower():
        return nodes.read_nodes(source, sinfo.records(source))
    raise rows.nearest_header(head, layouts, source) or source.error(_unknown(head, format))


def _unknown(head: str, format: str | None) -> str:
    if re.match(r"\s*JobID +\w", head):
        return "columns padded with spaces get cut short; run sacct with -P"
    if re.match(r"(NAMESPACE|NAME|EVENT) {2,}[A-Z]", head):
        return "this is kubectl's table for people; run kubectl with -o json"
    if re.match(r"\s*(```|//|/\*)", head):
        return "JSON and YAML can't start with a ``` fence or a // comment; remove it"
    start = quoted(head.strip().partition("\n")[0])
    if format:
        return f"it does not start as the format {format} does, but with {start}"
    return f"its format is not known: it starts with {start}. See `allotd import --help`"


class _Documents:
    """A YAML or JSON stream, in which each document may be of another kind."""

    def __init__(self, reading: Reading, format: str | None) -> None:
        self._reading, self._format = reading, format
        self._manifests = Manifests(reading)
        self._kudo = KudoReader(reading, DIALECTS.get(format or ""))

    def read(self, source: Source) -> Iterator[Entry]:
        reject = self._reading.reject if self._reading.is_live else None
        for document in read_documents(source, reject):
            try:
                yield from self._reader(document)(document)
                if self._reading.is_live:
                    yield from self._manifests.finish()
            except ParseError as error:
                self._reading.reject(error)
        yield from self._manifests.finish()

    def _reader(self, document: Document) -> Callable[[Document], Iterator[Entry]]:
        fields, format, reading = document.fields, self._format, self._reading
        if format in DIALECTS:
            return self._kudo.entries
        if format != "allotd" and is_manifest(document):
            return self._manifests.entries
        if fields.keys() == {"apiVersion", "items"} and not document.is_json:
            raise document.error("the list has no `kind: List` at its end; is the file cut short?")
        if fields.get("items") == [] and fields.keys() <= {"items", "next", "apiVersion"}:
            return lambda _: iter(())
        is_volcano = "tiers" in fields or isinstance(fields.get("actions"), str)
        if format == "yunikorn" or (not format and "partitions" in fields):
            return lambda document: yunikorn.read_queues(document, reading)
        if format == "volcano" or (not format and is_volcano):
            return lambda document: volcano.read_scheduler_config(document, reading)
        if format == "kubernetes":
            return self._manifests.entries
        if format == "allotd" or reading.expects_jobs or native.is_native(document):
            return lambda document: native.read_native(document, reading)
        if dialects_of(document):
            return self._kudo.entries
        keys = quoted(", ".join(fields))
        raise document.error(f"no known format has the keys {keys}; name one with --from")
