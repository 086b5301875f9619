"""Which CPUs a task that asks for whole cores gets to itself. It has no I/O."""

from collections.abc import Collection, Sequence
from typing import NamedTuple


class Cpus(NamedTuple):
    """The CPUs that tasks may be pinned to, by NUMA node, with a core's threads side by side."""

    nodes: tuple[tuple[int, ...], ...] = ()
    near_gpu: tuple[frozenset[int], ...] = ()

    def choose(self, count: int, devices: Sequence[int], taken: Collection[int]) -> tuple[int, ...]:
        """Near its GPUs, and then on as few nodes as can be. None if too few are free."""
        near = {cpu for each in devices if each < len(self.near_gpu) for cpu in self.near_gpu[each]}
        free = [[cpu for cpu in node if cpu not in taken] for node in self.nodes]

        def rank(cpus: list[int]) -> tuple[bool, bool, int]:
            is_short = len(cpus) < count
            return near.isdisjoint(cpus), is_short, -len(cpus) if is_short else len(cpus)

        chosen = [cpu for cpus in sorted(free, key=rank) for cpu in cpus][:count]
        return tuple(sorted(chosen)) if len(chosen) == count else ()
