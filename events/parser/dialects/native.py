"""allotd's own files: the config, jobs and events."""

from collections.abc import Iterator
from pathlib import PurePath
from typing import Any

import msgspec
from msgspec.structs import replace

from allotd.events import codec
from allotd.events.commands import JobSubmitted, Task
from allotd.events.config import Config
from allotd.events.data import DAEMON, Decision, check_name
from allotd.events.envelope import Event, decode_event
from allotd.events.errors import Refusal
from allotd.events.parser.dialects.lint import lint_warnings
from allotd.events.parser.dialects.settings import checked_config
from allotd.events.parser.entries import IN_SEQUENCE, Entry, Reading
from allotd.events.parser.text.documents import Document, Path
from allotd.events.vocabulary import TYPES

_TASK_KEYS = set(Task.__struct_fields__) - set(JobSubmitted.__struct_fields__) - {"name"}
_JOB_KEYS = {"jobs", "tasks", "resources", "command"}
_CONFIG_KEYS = set(Config.__struct_fields__)


def config_in(document: Document, reading: Reading) -> Config:
    config = document.convert(document.fields, Config)
    with document.blamed():
        config = config.with_usual_names()
    checked_config(config, document)
    _warn_of_lint(config, document, (), reading)
    return config


def is_native(document: Document) -> bool:
    return not document.fields.keys().isdisjoint({"subject", *_JOB_KEYS, *_CONFIG_KEYS})


def read_native(document: Document, reading: Reading) -> Iterator[Entry]:
    keys = document.fields.keys()
    if "subject" in keys or "type" in keys:
        yield from _read_event(document, reading)
    elif keys & _CONFIG_KEYS and not keys & _JOB_KEYS:
        given = config_in(document, reading)
        reading.config = replace(reading.config, **{key: getattr(given, key) for key in keys})
    else:
        yield from read_jobs(document, reading)


def read_jobs(document: Document, reading: Reading) -> Iterator[Entry]:
    for name, job, path in _jobs(document):
        name = (
            name or f"{PurePath(document.file).stem[:200].replace(' ', '-')}-{reading.suffix(job)}"
        )
        _warn_of_lint(job, document, path, reading)
        line = document.line if document.is_json else document.line_of(*path)
        yield Entry([Event(name, job)], document.file, line)


def _warn_of_lint(value: object, document: Document, path: Path, reading: Reading) -> None:
    for cause, inner in lint_warnings(value):
        if reading.is_news(cause):
            # A job with one group of tasks may hold that group's keys itself.
            lines = (document.line_of(*path, *steps) for steps in (inner, inner[2:]))
            line = max(lines) if inner[0] == "tasks" else next(lines)
            reading.warn(cause, document.file, line)


def _read_event(document: Document, reading: Reading) -> Iterator[Entry]:
    fields = dict(document.fields)
    kind = TYPES.get(str(fields.get("type")))
    if fields.get("source") == DAEMON or (kind and issubclass(kind, Decision)):
        reading.pass_over("events that only the daemon makes")
        return
    if kind and fields.get("data") is not None:
        fields["data"] = document.read(kind, "data")
    try:
        event = decode_event(msgspec.json.encode(fields, enc_hook=_plain))
    except Refusal as refusal:
        raise document.error(refusal.detail) from None
    yield Entry([event], document.file, document.line, IN_SEQUENCE)


def _plain(value: object) -> object:
    return str(value) if isinstance(value, str) else codec.encode_hook(value)


def _jobs(document: Document) -> Iterator[tuple[str | None, JobSubmitted, Path]]:
    """Each job with its id, if it has one: the document itself, or the list under its `jobs`."""
    fields = document.fields
    if set(fields) != {"jobs"}:
        yield *_job(document, fields, ()), ()
        return
    if not isinstance(fields["jobs"], list):
        raise document.error("`jobs` must be a list of jobs", "jobs")
    for position, job in enumerate(fields["jobs"]):
        if not isinstance(job, dict):
            raise document.error("each of `jobs` must be keys with values", "jobs", position)
        yield *_job(document, job, ("jobs", position)), ("jobs", position)


def _job(document: Document, given: dict[str, Any], path: Path) -> tuple[str | None, JobSubmitted]:
    fields = dict(given)
    if "id" in fields and "name" in fields:
        raise document.error("`id` and `name` mean the same for a job; give one", *path, "name")
    key = "id" if "id" in fields else "name"
    name = fields.pop(key, None)
    if name is not None:
        name = document.convert(name, str, *path, key)
        with document.blamed(*path):
            check_name(key, name)
    label = fields.pop("job_name", None)
    if "tasks" not in fields and (task := {k: fields.pop(k) for k in given if k in _TASK_KEYS}):
        fields["tasks"] = [document.convert(task, Task, *path)]
    if label is not None:
        fields["name"] = document.convert(label, str, *path, "job_name")
    job = document.convert(fields, JobSubmitted, *path)
    with document.blamed(*path):
        job.check()
    return name, job
