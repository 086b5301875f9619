"""Apache YuniKorn's `queues.yaml`."""

import re
from collections.abc import Iterator
from typing import Any

from msgspec.structs import replace

from allotd.events.config import ActionName, Config, PolicyName
from allotd.events.data import Strict
from allotd.events.parser.dialects.settings import (
    checked_config,
    name_the_rest,
    with_queue,
    without_pods,
)
from allotd.events.parser.entries import Entry, Reading
from allotd.events.parser.text.documents import Document, Path
from allotd.events.quantities import KUBERNETES_NAMES, NOTHING, Resources
from allotd.events.quoting import quoted
from allotd.events.times import Duration

_Amounts = dict[str, str | int]
_QUANTITY = re.compile(r"(\d+)\s*([kMGTPE]|[KMGTPE]i|m)?", re.ASCII)
_POLICIES: dict[str, PolicyName] = {"fair": "spread", "binpacking": "binpack"}
_EVICTING: tuple[ActionName, ...] = ("preempt", "reclaim")


class _Resources(Strict, frozen=True):
    guaranteed: _Amounts | None = None
    max: _Amounts | None = None


class _Limit(Strict, frozen=True):
    limit: str = ""
    users: tuple[str, ...] = ()
    groups: tuple[str, ...] = ()
    maxresources: _Amounts | None = None
    maxapplications: int = 0


class _Queue(Strict, frozen=True):
    name: str
    parent: bool = False
    queues: tuple["_Queue", ...] = ()
    resources: _Resources = _Resources()
    limits: tuple[_Limit, ...] = ()
    properties: dict[str, Any] | None = None
    maxapplications: int = 0
    submitacl: str = ""
    adminacl: str = ""
    childtemplate: Any = None


class _Preemption(Strict, frozen=True):
    enabled: bool | None = None
    quotapreemptionenabled: bool = False


class _NodeSorting(Strict, frozen=True):
    type: str | None = None
    resourceweights: Any = None


class _Partition(Strict, frozen=True):
    name: str = "default"
    queues: tuple[_Queue, ...] = ()
    preemption: _Preemption = _Preemption()
    nodesortpolicy: _NodeSorting = _NodeSorting()
    placementrules: Any = None
    limits: Any = None
    usergroupresolver: Any = None


class _File(Strict, frozen=True):
    partitions: tuple[_Partition, ...]
    checksum: str = ""


def read_queues(document: Document, reading: Reading) -> Iterator[Entry]:
    partitions = document.read(_File).partitions
    if not partitions:
        raise document.error("`partitions` is empty", "partitions")
    names = [partition.name.lower() for partition in partitions]
    chosen = names.index("default") if "default" in names else 0
    for position, name in enumerate(names):
        if position != chosen:
            cause = f"the partition {quoted(name)} is left out, as allotd has only one"
            reading.warn(cause, document.file, document.line_of("partitions", position))
    merger = _Merger(document, reading)
    merger.partition(partitions[chosen], ("partitions", chosen))
    reading.config = checked_config(merger.config, document)
    return iter(())


class _Merger:
    def __init__(self, document: Document, reading: Reading) -> None:
        self._document = document
        self._reading = reading
        self.config: Config = reading.config

    def partition(self, partition: _Partition, at: Path) -> None:
        owner = "the partition"
        self._rest({"name", "queues", "preemption", "nodesortpolicy"}, at, owner)
        self._rest({"enabled"}, (*at, "preemption"), "preemption")
        self._rest({"type"}, (*at, "nodesortpolicy"), "nodesortpolicy")
        if policy := partition.nodesortpolicy.type:
            if policy not in _POLICIES:
                cause = f"the node sorting policy {quoted(policy)} is neither fair nor binpacking"
                raise self._document.error(cause, *at, "nodesortpolicy", "type")
            self.config = replace(self.config, placement=_POLICIES[policy])
        actions = self.config.actions
        if partition.preemption.enabled is False:
            actions = tuple(action for action in actions if action not in _EVICTING)
        elif partition.preemption.enabled:
            actions += tuple(action for action in _EVICTING if action not in actions)
        self.config = replace(self.config, actions=actions)

        queues = partition.queues
        if len(queues) == 1 and queues[0].name.lower() == "root":
            queues, at = queues[0].queues, (*at, "queues", 0)
            self._root(partition.queues[0], at)
        self._children(queues, [], at)

    def _root(self, root: _Queue, at: Path) -> None:
        if root.resources.guaranteed or root.resources.max:
            raise self._document.error("the queue root may not set resources", *at, "resources")
        self._rest({"name", "parent", "queues", "properties"}, at, "queue root")
        self._rest({"preemption.delay"}, (*at, "properties"), "queue root")
        if delay := (root.properties or {}).get("preemption.delay"):
            with self._document.blamed(*at, "properties", "preemption.delay"):
                self.config = replace(self.config, preemption_delay=Duration.of(delay))

    def _children(self, queues: tuple[_Queue, ...], above: list[str], at: Path) -> None:
        seen = set()
        for position, queue in enumerate(queues):
            path, here = [*above, queue.name.lower()], (*at, "queues", position)
            if path[-1] in seen:
                raise self._document.error(f"queue {'.'.join(path)} is defined twice", *here)
            seen.add(path[-1])
            self.config = with_queue(self.config, path, **self._settings(queue, path, here))
            self._children(queue.queues, path, here)

    def _settings(self, queue: _Queue, path: list[str], at: Path) -> dict[str, Resources]:
        owner = f"queue {'.'.join(path)}"
        carried = {"name", "parent", "queues", "resources", "properties"}
        settings = {}
        for ours, theirs in (("guarantee", "guaranteed"), ("max", "max")):
            if (amounts := getattr(queue.resources, theirs)) is not None:
                settings[ours] = self._resources(amounts, path, (*at, "resources", theirs))
        for position, limit in enumerate(queue.limits):
            if limit.users == ("*",) and limit.maxresources:
                here = (*at, "limits", position)
                settings["user_max"] = self._resources(
                    limit.maxresources, path, (*here, "maxresources")
                )
                self._rest({"limit", "users", "maxresources"}, here, f"the `limits` of {owner}")
                carried |= {"limits"} if len(queue.limits) == 1 else set()
        self._rest(carried, at, owner)
        self._rest(set(), (*at, "properties"), owner)
        return settings

    def _resources(self, amounts: _Amounts, queue: list[str], at: Path) -> Resources:
        amounts = without_pods(amounts, self._document, self._reading, ".".join(queue), *at)
        quantities = {}
        for name, amount in amounts.items():
            match = _QUANTITY.fullmatch(str(amount).strip())
            if not match or (match[2] == "m" and name != "vcore"):
                cause = (
                    f"{name}: {quoted(amount)} is not a whole number with a unit such as G or Gi"
                )
                raise self._document.error(cause, *at, name)
            ours = "cpu" if name == "vcore" else KUBERNETES_NAMES.get(name, name)
            if ours in quantities:
                raise self._document.error(f"{ours} is given under two names", *at, name)
            quantities[ours] = match[1] + (match[2] or "")
        with self._document.blamed(*at):
            resources = Resources.of(quantities)
        return resources if any(resources.values()) else NOTHING

    def _rest(self, carried: set[str], at: Path, owner: str) -> None:
        name_the_rest(self._document, self._reading, carried, *at, of=owner)
