"""allotd's own files: the config, and jobs."""

from collections.abc import Iterator
from typing import Any

from allotd.events.commands import JobSubmitted, Task
from allotd.events.config import Config
from allotd.events.data import check_name
from allotd.events.parser.documents import Document, Path

_TASK_KEYS = set(Task.__struct_fields__) - set(JobSubmitted.__struct_fields__) - {"name"}


def config_in(document: Document) -> Config:
    config = document.convert(document.fields, Config)
    with document.blamed():
        config.check()
    return config


def jobs_in(document: Document) -> Iterator[tuple[str | None, JobSubmitted]]:
    """Each job with its id, if it has one: the document itself, or the list under its `jobs`."""
    fields = document.fields
    if set(fields) != {"jobs"}:
        yield _job(document, fields, ())
        return
    if not isinstance(fields["jobs"], list):
        raise document.error("`jobs` must be a list of jobs", "jobs")
    for position, job in enumerate(fields["jobs"]):
        if not isinstance(job, dict):
            raise document.error("each of `jobs` must be keys with values", "jobs", position)
        yield _job(document, job, ("jobs", position))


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
    if "tasks" not in fields and (task := {k: fields.pop(k) for k in given if k in _TASK_KEYS}):
        fields["tasks"] = [document.convert(task, Task, *path)]
    job = document.convert(fields, JobSubmitted, *path)
    with document.blamed(*path):
        job.check()
    return name, job
