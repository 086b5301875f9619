"""`Queue` objects as the config's queues. Each has a name of its own, and may name a `parent`."""

import re
from collections.abc import Iterable
from typing import Any, NamedTuple

import msgspec
from msgspec.structs import replace

from allotd.daemon.clients.kubernetes.objects import Named
from allotd.events import codec, limits
from allotd.events.config import Config, QueueConfig
from allotd.events.errors import Invalid
from allotd.events.parser.dialects.lint import lint_warnings

_NOT_IN_OBJECTS = ("name", "queues", "managed_by")
_decode = codec.decoder(QueueConfig).decode


class QueueObject(Named, frozen=True):
    spec: dict[str, Any] | None = None
    status: dict[str, Any] | None = None


class Declared(NamedTuple):
    parent: str | None
    queue: QueueConfig


def declared_by(found: QueueObject) -> Declared:
    """Its keys are the config's, in Kubernetes' spelling or in the config's own."""
    spec = _snake_case(found.spec or {})
    parent = spec.pop("parent", None) or None
    if not isinstance(parent, str | None):
        raise Invalid("`parent` is the name of another Queue")
    if wrong := spec.keys() & _NOT_IN_OBJECTS:
        raise Invalid(f"a Queue has no `{min(wrong)}`; one below it names it as its `parent`")
    if isinstance(spec.get("budget"), dict):
        spec["budget"] = _snake_case(spec["budget"])
    try:
        queue = _decode(codec.encode(spec | {"name": found.metadata.name})).with_usual_names()
    except msgspec.ValidationError as error:
        raise Invalid(str(error).replace("$.", "spec.")) from None
    for cause, _ in lint_warnings(queue):
        raise Invalid(cause)
    return Declared(parent, queue)


def flattened(queues: Iterable[QueueConfig], parent: str | None = None) -> dict[str, Declared]:
    found = {}
    for queue in queues:
        found[queue.name] = Declared(parent, replace(queue, queues=(), managed_by=None))
        found |= flattened(queue.queues, queue.name)
    return found


def path_of(name: str, declared: dict[str, Declared]) -> str:
    path = [name]
    while parent := declared[path[0]].parent:
        if parent in path or parent not in declared:
            problem = "leads back to it" if parent in path else "is no Queue that is in force"
            raise Invalid(f"the `parent` {parent} of {path[0]} {problem}")
        path.insert(0, parent)
    return ".".join(path)


def config_of(declared: dict[str, Declared], cluster: str) -> Config:
    below: dict[str | None, list[str]] = {}
    for name, (parent, _) in sorted(declared.items()):
        if path_of(name, declared).count(".") > limits.NESTING:
            raise Invalid(f"{name} is nested too deeply")
        below.setdefault(parent, []).append(name)

    def tree(name: str) -> QueueConfig:
        return replace(declared[name].queue, queues=tuple(map(tree, below.get(name, ()))))

    config = Config(
        queues=tuple(replace(tree(name), managed_by=cluster) for name in below.get(None, ()))
    )
    config.check()
    return config


def _snake_case(given: dict[str, Any]) -> dict[str, Any]:
    return {re.sub("(?<=[a-z])([A-Z])", r"_\1", key).lower(): value for key, value in given.items()}
