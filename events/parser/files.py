"""The files that `allotd serve`, `config` and `submit` are given."""

import secrets
from pathlib import Path

from allotd.events.config import Config
from allotd.events.envelope import Event
from allotd.events.parser import native
from allotd.events.parser.documents import read_documents
from allotd.events.parser.errors import quoted
from allotd.events.parser.source import Source


def read_config(path: Path | str) -> Config:
    """The config in a YAML or JSON file, or on standard input for `-`. Empty means the defaults."""
    documents = read_documents(Source.open(path))
    first = next(documents, None)
    config = native.config_in(first) if first else Config()
    if second := next(documents, None):
        raise second.error("a config file holds one document, and a second starts here")
    return config


def read_jobs(path: Path | str) -> list[Event]:
    """A `job.submitted` for each job in a file. One without an id is given a fresh one."""
    source = Source.open(path)
    stem = "job" if str(path) == "-" else Path(path).stem[:200]
    events: dict[str, Event] = {}
    for document in read_documents(source):
        for name, job in native.jobs_in(document):
            if name in events:
                raise document.error(f"two jobs have the id {quoted(name)}")
            name = name or f"{stem}-{secrets.token_hex(4)}"
            events[name] = Event(name, job)
    if not events:
        raise source.error("there is no job in it")
    return list(events.values())
