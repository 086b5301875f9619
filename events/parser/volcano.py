"""Volcano's scheduler config, Queue and Job."""

from collections.abc import Iterator
from typing import Annotated, Any, get_args

import msgspec
from msgspec.structs import replace

from allotd.events.commands import DEFAULT_QUEUE, JobSubmitted
from allotd.events.config import ActionName
from allotd.events.data import Count, Strict
from allotd.events.envelope import Event
from allotd.events.parser.documents import Document
from allotd.events.parser.entries import Entry, Reading
from allotd.events.parser.errors import quoted
from allotd.events.parser.kubernetes.jobs import job_id, task_of
from allotd.events.parser.kubernetes.objects import Metadata, Object, Quantities, Template
from allotd.events.parser.kubernetes.resources import resources_of
from allotd.events.parser.settings import checked_config, name_the_rest, with_queue

_OTHER_ACTIONS = ("shuffle", "gangpreempt", "gangreclaim")
_BUILT_IN_PLUGINS = (
    "priority",
    "gang",
    "drf",
    "predicates",
    "proportion",
    "capacity",
    "overcommit",
)
_DEFAULT_RETRIES = 3


class _Plugin(Object, frozen=True):
    name: str


class _Tier(Strict, frozen=True):
    plugins: tuple[_Plugin, ...] = ()


class _SchedulerConfig(Object, frozen=True):
    actions: str | None = None
    tiers: tuple[_Tier, ...] = ()


class _Guarantee(Strict, frozen=True):
    resource: Quantities | None = None


class _QueueSpec(Object, frozen=True):
    weight: Annotated[int, msgspec.Meta(ge=1, le=65_535)] | None = None
    parent: str = ""
    capability: Quantities | None = None
    guarantee: _Guarantee = _Guarantee()
    reclaimable: bool = True


class _Queue(Object, frozen=True):
    metadata: Metadata
    spec: _QueueSpec = _QueueSpec()


class _Task(Object, frozen=True):
    template: Template
    name: str = ""
    replicas: Count = 0
    min_available: Count | None = None


class _JobSpec(Object, frozen=True):
    tasks: tuple[_Task, ...]
    queue: str = DEFAULT_QUEUE
    min_available: Count = 0
    max_retry: Count = 0


class _State(Object, frozen=True):
    phase: str = ""


class _JobStatus(Object, frozen=True):
    state: _State = _State()


class _Job(Object, frozen=True):
    metadata: Metadata
    spec: _JobSpec
    status: _JobStatus = _JobStatus()


def read_scheduler_config(document: Document, reading: Reading) -> Iterator[Entry]:
    given, config = document.read(_SchedulerConfig), reading.config
    if given.actions is not None:
        actions = []
        for action in filter(None, map(str.strip, given.actions.split(","))):
            if action in _OTHER_ACTIONS:
                cause = f"the action `{action}` has no counterpart, and is left out"
                reading.warn(cause, document.file, document.line_of("actions"))
            elif action not in get_args(ActionName):
                raise document.error(f"Volcano has no action {quoted(action)}", "actions")
            elif action not in actions:
                actions.append(action)
        config = replace(config, actions=tuple(actions))
    for level, tier in enumerate(given.tiers):
        for position, plugin in enumerate(tier.plugins):
            at = ("tiers", level, "plugins", position)
            if plugin.name == "binpack":
                config = replace(config, placement="binpack")
            elif plugin.name not in _BUILT_IN_PLUGINS:
                cause = f"the plugin `{plugin.name}` has no counterpart, and is left out"
                reading.warn(cause, document.file, document.line_of(*at))
            owner = f"the plugin {plugin.name}"
            name_the_rest(document, reading, {"name", "arguments"}, *at, of=owner)
            name_the_rest(document, reading, (), *at, "arguments", of=owner)
    name_the_rest(document, reading, {"actions", "tiers"})
    reading.config = config
    return iter(())


def read_queues(documents: list[Document], reading: Reading) -> dict[str, str]:
    """Gives each one's path. They come in any order, and only together need they make sense."""
    queues: dict[str, tuple[Document, _Queue]] = {}
    for document in documents:
        queue = document.read(_Queue)
        if queue.metadata.name in queues:
            raise document.error(f"queue {quoted(queue.metadata.name)} is defined twice")
        queues[queue.metadata.name] = document, queue
    config, paths = reading.config, {}
    for name, (document, queue) in queues.items():
        owner, carried = f"queue {name}", {"weight", "parent", "capability", "guarantee"}
        if queue.spec.reclaimable:
            carried.add("reclaimable")
        if name == "root":
            name_the_rest(document, reading, {"weight", "reclaimable"}, "spec", of=owner)
            continue
        name_the_rest(document, reading, carried, "spec", of=owner)
        settings: dict[str, Any] = {"weight": queue.spec.weight} if queue.spec.weight else {}
        with document.blamed("spec", "capability"):
            if queue.spec.capability is not None:
                settings["max"] = resources_of(queue.spec.capability, zeros=True)
        with document.blamed("spec", "guarantee"):
            if queue.spec.guarantee.resource is not None:
                settings["guarantee"] = resources_of(queue.spec.guarantee.resource)
        path = _path(name, queues, reading)
        config, paths[name] = with_queue(config, path, **settings), ".".join(path)
    if documents:
        reading.config = checked_config(config, *documents)
    return paths


def _path(name: str, queues: dict[str, tuple[Document, _Queue]], reading: Reading) -> list[str]:
    path = [name]
    while (parent := queues[path[0]][1].spec.parent) not in ("", "root"):
        document = queues[path[0]][0]
        if parent in path or len(path) > 32:
            raise document.error(f"the parents of queue {name} never end", "spec", "parent")
        if parent not in queues:
            if (known := reading.queue_named(parent)) is None:
                raise document.error(f"there is no queue {quoted(parent)}", "spec", "parent")
            return [*known.split("."), *path]
        path.insert(0, parent)
    return path


def read_job(document: Document, paths: dict[str, str], reading: Reading) -> Iterator[Entry]:
    job = document.read(_Job)
    spec = job.spec
    if job.status.state.phase not in ("", "Pending"):
        reading.pass_over("jobs that Volcano has already started")
        return
    carried = {"tasks", "queue", "minAvailable", "maxRetry", "schedulerName"}
    name_the_rest(document, reading, carried, "spec")
    minimums = [t.replicas if t.min_available is None else t.min_available for t in spec.tasks]
    gang = spec.min_available or sum(minimums)
    tasks = []
    for position, (given, minimum) in enumerate(zip(spec.tasks, minimums, strict=True)):
        at = ("spec", "tasks", position)
        name_the_rest(document, reading, {"name", "replicas", "minAvailable", "template"}, *at)
        name = given.name or f"default{position}"
        if not given.replicas:
            cause = f"the task {quoted(name)} has no `replicas`, and is left out"
            reading.warn(cause, document.file, document.line_of(*at))
            continue
        task = task_of(given.template, document, reading, *at, "template")
        # Volcano heeds the tasks' own minimums only when the job's covers them all.
        minimum = minimum if gang >= sum(minimums) else 0
        tasks.append(replace(task, name=name, count=given.replicas, min_available=minimum))
    if not tasks:
        raise document.error("no task has `replicas`", "spec", "tasks")
    submitted = JobSubmitted(
        tuple(tasks),
        queue=paths.get(spec.queue) or reading.queue_named(spec.queue) or spec.queue,
        min_available=gang or 1,
        retries=spec.max_retry or _DEFAULT_RETRIES,
    )
    name = job_id(job.metadata, submitted, document, reading)
    yield Entry([Event(name, submitted)], document.file, document.line)
