"""Merging other schedulers' settings into the config, and naming those that have no counterpart."""

import re
from collections.abc import Container, Iterator, Sequence
from typing import Any, TypeVar

from msgspec.structs import replace

from allotd.events.config import Config, QueueConfig
from allotd.events.errors import Invalid
from allotd.events.parser.entries import Reading
from allotd.events.parser.text.documents import Document, Path, dotted
from allotd.events.parser.text.yaml_reader import NESTING

T = TypeVar("T")


def with_queue(config: Config, path: Sequence[str], **settings: Any) -> Config:
    """The queue at `path` is made if need be, and keeps whatever `settings` leaves out."""
    return replace(config, queues=_merged(config.queues, path, settings))


def _merged(
    queues: tuple[QueueConfig, ...], path: Sequence[str], settings: dict[str, Any]
) -> tuple[QueueConfig, ...]:
    name, *below = path
    by_name = {queue.name: queue for queue in queues}
    queue = by_name.get(name) or QueueConfig(name)
    changes = {"queues": _merged(queue.queues, below, settings)} if below else settings
    return tuple((by_name | {name: replace(queue, **changes)}).values())


def checked_config(config: Config, *documents: Document) -> Config:
    """A fault in a queue is blamed on the line that names that queue."""
    try:
        config.check()
    except Invalid as error:
        if queue := re.match(r"queue (?:'(.*)':|(\S+?):? )", error.detail):
            name = (queue[1] or queue[2] or "").rpartition(".")[2].lower()
            for document in documents:
                for path in _places(document.value, name, ()):
                    raise document.error(error.detail, *path) from None
        with documents[0].blamed():
            raise
    return config


def _places(value: Any, name: str, path: Path) -> Iterator[Path]:
    if isinstance(value, dict) and str(value.get("name")).lower() == name:
        yield (*path, "name")
    if isinstance(value, dict | list) and len(path) < NESTING:
        for step, inner in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _places(inner, name, (*path, step))


def name_the_rest(
    document: Document, reading: Reading, carried: Container[str], *path: str | int, of: str = ""
) -> None:
    """Warns of each setting in the map at `path` that is not `carried` over."""
    given = document.value
    for step in path:
        given = given.get(step) if isinstance(given, dict) else given and given[step]
    for key, value in (given or {}).items():
        if key not in carried and value not in (None, "", [], {}):
            name = f"`{key}` of {of}" if of else f"`{dotted((*path, key))}`"
            cause = f"{name} has no counterpart, and is left out"
            if reading.is_news(cause):
                reading.warn(cause, document.file, document.line_of(*path, key))


def without_pods(
    amounts: dict[str, T], document: Document, reading: Reading, queue: str, *path: str | int
) -> dict[str, T]:
    """`pods` counts tasks. As a resource it would bind nothing, since no task asks for it."""
    if "pods" in amounts:
        cause = f"`pods` of queue {queue} is left out, as a queue has no limit on its tasks' number"
        reading.warn(cause, document.file, document.line_of(*path, "pods"))
    return {name: amount for name, amount in amounts.items() if name != "pods"}
