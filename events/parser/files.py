"""The files that `allotd serve`, `config` and `submit` are given."""

import secrets
from collections.abc import Callable
from itertools import islice
from pathlib import Path
from typing import TypeVar

from allotd.events.commands import JobSubmitted
from allotd.events.config import Config
from allotd.events.envelope import Event
from allotd.events.parser.dialects import native
from allotd.events.parser.entries import Reading
from allotd.events.parser.formats import read_entries
from allotd.events.parser.text.documents import read_documents
from allotd.events.parser.text.source import Source

T = TypeVar("T")


def read_config(path: Path | str, warn: Callable[[str], None] = lambda _: None) -> Config:
    """The config in a YAML or JSON file, or on standard input for `-`."""
    source = Source.open(path)
    if not any(map(str.strip, source.peek())):  # as a failed export leaves it
        raise source.error("it is empty; for a config of only defaults, write {}")
    documents = read_documents(source)
    first = next(documents, None)
    config = native.config_in(first, Reading(on_warning=warn)) if first else Config()
    if second := next(documents, None):
        raise second.error("a config file holds one document, and a second starts here")
    return config


def read_document(path: Path, kind: type[T], check: Callable[[T], None]) -> T:
    """The one document of a YAML or JSON file."""
    source = Source.open(path)
    documents = list(islice(read_documents(source), 2))
    if len(documents) != 1:
        raise source.error("it must hold one YAML or JSON document")
    value = documents[0].read(kind)
    with documents[0].blamed():
        check(value)
    return value


def read_jobs(
    file: Source | Path | str,
    config: Config | None = None,
    warn: Callable[[str], None] = lambda _: None,
) -> list[Event]:
    """A `job.submitted` for each job in a job file, a manifest or a table.

    A job without an id is given a fresh one. `config` says which queues there are.
    """
    source, config = file if isinstance(file, Source) else Source.open(file), config or Config()
    reading = Reading(
        config=config, on_warning=warn, suffix=lambda _: secrets.token_hex(3), expects_jobs=True
    )
    events = []
    for entry in read_entries(source, reading):
        if len(entry.events) > 1 or not isinstance(entry.events[0].data, JobSubmitted):
            raise entry.error("this is not a job to run; `allotd import` takes it")
        events += entry.events
    if not events or reading.config != config:
        raise source.error("it must hold jobs to run, and nothing else; try `allotd import`")
    for what, count in reading.passed_over.items():
        warn(f"{source.name}: passed over {what}: {count:,}")
    return events
