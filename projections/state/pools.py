"""Pools: which nodes each has, and which of them a job may use."""

from typing import NamedTuple, Self

from msgspec import Struct

from allotd.events import hostlists
from allotd.events.commands import JobSubmitted
from allotd.events.config import Config, PoolConfig
from allotd.events.selectors import allows
from allotd.events.slurm.labels import PARTITION


class Pool(Struct, frozen=True, cache_hash=True, gc=False):
    """A pool's nodes. One that the config does not have is only a label."""

    name: str
    nodes: frozenset[str] = frozenset()
    selector: tuple[tuple[str, str | tuple[str, ...]], ...] | None = None
    dedicated: bool = False

    @classmethod
    def of(cls, spec: PoolConfig) -> Self:
        nodes = frozenset(name for hosts in spec.nodes or () for name in hostlists.expand(hosts))
        selector = None if spec.selector is None else tuple(sorted(spec.selector.items()))
        return cls(spec.name, nodes, selector, spec.dedicated)

    @property
    def label(self) -> str:
        return PARTITION + self.name

    def has(self, node: str, labels: dict[str, str]) -> bool:
        if node in self.nodes or labels.get(self.label) == "true":
            return True
        selector = self.selector
        return selector is not None and all(allows(k, v, labels.get(k)) for k, v in selector)


class PoolChoice(NamedTuple):
    """A job goes to a pool that it has `named`, if any, and keeps out of those that are `barred`.

    A dedicated pool that it names is open to it even where a barred one has the same nodes.
    """

    named: tuple[Pool, ...] = ()
    barred: tuple[Pool, ...] = ()


ANY_POOL = PoolChoice()


class Pools:
    def __init__(self, config: Config) -> None:
        self.specs = {spec.name: spec for spec in config.pools}
        self.by_name = {spec.name: Pool.of(spec) for spec in config.pools}
        self.default = next((spec.name for spec in config.pools if spec.default), None)
        self._choices: dict[tuple[str | None, str], PoolChoice] = {}

    def choice_of(self, job: JobSubmitted) -> PoolChoice:
        if not (self.specs or job.pool):
            return ANY_POOL
        if (key := (job.pool, job.queue)) not in self._choices:
            if len(self._choices) > 4096:
                self._choices.clear()
            self._choices[key] = self._choose(job.pools, job.queue)
        return self._choices[key]

    def longest_time_limit(self, job: JobSubmitted) -> float:
        specs = (self.specs[name] for name in job.pools if name in self.specs)
        return min(filter(None, (spec.max_time_limit for spec in specs)), default=float("inf"))

    def time_limit(self, job: JobSubmitted, of_queue: float) -> float:
        """For a job that names none. A pool's default comes before its queue's."""
        specs = (self.specs[name] for name in job.pools if name in self.specs)
        default = min(filter(None, (spec.default_time_limit for spec in specs)), default=of_queue)
        return min(default, self.longest_time_limit(job))

    def of_node(self, node: str, labels: dict[str, str]) -> list[str]:
        """The names of a node's pools: those of the config, in its order, and then the rest."""
        marked = (label for label, value in labels.items() if value == "true")
        others = sorted(
            each.removeprefix(PARTITION) for each in marked if each.startswith(PARTITION)
        )
        configured = [name for name, pool in self.by_name.items() if pool.has(node, labels)]
        return list(dict.fromkeys(configured + others))

    def _choose(self, names: list[str], queue: str) -> PoolChoice:
        named = tuple(self.by_name.get(name) or Pool(name) for name in names)
        barred = (
            self.by_name[name]
            for name, spec in self.specs.items()
            if (spec.dedicated and name not in names)
            or ((name in names or not names) and not spec.is_open_to(queue))
        )
        return PoolChoice(named, tuple(barred))
