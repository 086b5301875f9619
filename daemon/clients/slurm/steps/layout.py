"""Which of a job's nodes, CPUs and GPUs each task of a step gets."""

import re
from collections.abc import Mapping
from typing import NamedTuple

from allotd.daemon.clients.slurm.steps.allocations import Host
from allotd.daemon.clients.slurm.submitting.nodes import read_hosts
from allotd.events import limits
from allotd.events.errors import Invalid
from allotd.events.slurm import values
from allotd.events.slurm.options import Options
from allotd.events.slurm.shape import split


class Claim(NamedTuple):
    """On one node: a number of CPUs, and positions among the job's GPUs there."""

    cpus: int = 0
    gpus: tuple[int, ...] = ()


class Part(NamedTuple):
    """A step's tasks on one node. `gpus` are the positions that they see between them."""

    host: Host
    ranks: list[int]
    claim: Claim
    gpus: tuple[int, ...]


class Layout:
    """A step that `needs_own` CPUs or GPUs waits for them. Any other runs beside the rest."""

    def __init__(self, options: Options, hosts: list[Host], job_tasks: int | None) -> None:
        self._options, self._hosts = options, hosts
        self._cpus = self._number("cpus-per-task") or 1
        self._per_node = self._number("ntasks-per-node")
        self._cyclic = options.get("distribution", _is_cyclic)
        self._required = options.get("nodelist", read_hosts) or []
        self._allowed = self._allowed_hosts()
        self._read_gpus()
        self._nodes, self.tasks = self._counts(job_tasks)
        exact = any(name in options for name in ("exact", "exclusive", "cpus-per-task"))
        self.is_exact = exact and "whole" not in options
        self.shares = "overlap" in options or "oversubscribe" in options
        self.needs_own = not self.shares and (exact or bool(self._gpus_for(1, 0)))
        if self.tasks > limits.STREAMS_PER_TOKEN:
            raise Invalid(f"a step has at most {limits.STREAMS_PER_TOKEN:,} tasks")

    def on_idle_nodes(self) -> list[Part]:
        if parts := self.beside({}):
            return parts
        if self._gpus_for(1, 0):
            raise Invalid("More processors or GPUs requested than permitted")
        raise Invalid("More processors requested than permitted")

    def beside(self, taken: Mapping[str, Claim]) -> list[Part] | None:
        """On the least busy nodes, or else on those with the most room. None if it does not fit."""
        claims = {host: taken.get(host.name, Claim()) for host in self._allowed}
        room = {host: self._room(host, claim) for host, claim in claims.items()}
        for order in (lambda host: claims[host].cpus, lambda host: -room[host]):
            ranked = sorted(filter(room.get, self._allowed), key=order)
            ranked.sort(key=lambda host: host.name not in self._required)
            chosen = set(ranked[: self._nodes])
            needed = min(len(self._required), self._nodes)
            if len(chosen) < self._nodes or sum(h.name in self._required for h in chosen) < needed:
                return None
            if sum(room[host] for host in chosen) >= self.tasks:
                hosts = [host for host in self._hosts if host in chosen]
                return self._parts(hosts, [room[host] for host in hosts], claims)
        return None

    def gpus_of(self, part: Part, local: int) -> tuple[int, ...]:
        """What the task with this number on its node sees."""
        if not (self._binding and part.gpus):
            return part.gpus
        kind, numbers = self._binding
        first = numbers[0] or 1
        chosen = {
            "per_task": range(local * first, (local + 1) * first),
            "single": [local // first],
            "map_gpu": [numbers[local % len(numbers)]],
        }[kind]
        return tuple(part.gpus[each % len(part.gpus)] for each in chosen[: len(part.gpus)])

    def _number(self, option: str) -> int:
        return self._options.get(option, values.positive) or 0

    def _allowed_hosts(self) -> list[Host]:
        if outside := set(self._required) - {host.name for host in self._hosts}:
            raise Invalid(
                f"Requested node configuration is not available: the job lacks {min(outside)}"
            )
        excluded = self._options.get("exclude", read_hosts) or []
        first = self._options.get("relative", values.count) or 0
        return [host for host in self._hosts[first:] if host.name not in excluded]

    def _read_gpus(self) -> None:
        options = self._options
        self._gpus, self._gpus_per_task, per_node = (
            values.gpus_in(options.get(name, values.gpus) or ())
            for name in ("gpus", "gpus-per-task", "gpus-per-node")
        )
        self._gpus_per_node = per_node or values.gpus_in(options.get("gres", values.gres) or ())
        self._sees_all = not (self._gpus or per_node or self._gpus_per_task or "gres" in options)
        implied = f"per_task:{self._gpus_per_task}" if self._gpus_per_task else "none"
        if per_gpu := self._number("ntasks-per-gpu"):
            implied = f"single:{per_gpu}"
        self._binding = (
            options.get("gpu-bind", _binding) if "gpu-bind" in options else _binding(implied)
        )

    def _counts(self, job_tasks: int | None) -> tuple[int, int]:
        there, asked = len(self._allowed), self._options.get("nodes", values.span)
        if asked and asked[0] > there:
            raise Invalid(f"Only allocated {there} nodes asked for {asked[0]}")
        nodes = min(asked[1], there) if asked else there
        tasks = self._number("ntasks") or self._per_node * nodes or job_tasks or nodes
        return max(min(nodes, tasks), 1), tasks

    def _gpus_for(self, tasks: int, position: int) -> int:
        of_all = split(self._gpus, self._nodes)[position] if self._gpus else 0
        return max(self._gpus_per_node, tasks * self._gpus_per_task or of_all)

    def _room(self, host: Host, claim: Claim) -> int:
        """How many of the step's tasks fit."""
        gpus = len(host.devices) - len(claim.gpus)
        if gpus < self._gpus_for(1, -1):
            return 0
        most = [self._per_node or self.tasks]
        most += [] if "overcommit" in self._options else [(host.cpus - claim.cpus) // self._cpus]
        most += [gpus // self._gpus_per_task] if self._gpus_per_task else []
        return max(min(most), 0)

    def _parts(self, hosts: list[Host], room: list[int], claims: dict[Host, Claim]) -> list[Part]:
        turns = range(min(max(room), self.tasks))
        dealt = [at for turn in turns for at in range(len(hosts)) if room[at] > turn][: self.tasks]
        ranks: list[list[int]] = [[] for _ in hosts]
        for rank, at in enumerate(dealt if self._cyclic else sorted(dealt)):
            ranks[at].append(rank)
        parts = []
        for at, (host, own) in enumerate(zip(hosts, ranks, strict=True)):
            every = range(len(host.devices))
            free = [gpu for gpu in every if gpu not in claims[host].gpus]
            claim = Claim(len(own) * self._cpus, tuple(free[: self._gpus_for(len(own), at)]))
            parts.append(Part(host, own, claim, tuple(every) if self._sees_all else claim.gpus))
        return parts


def _is_cyclic(text: str) -> bool:
    """Only the first level counts, since tasks are not bound to CPUs."""
    across_nodes = re.split("[:,=]", text.lower())[0]
    if across_nodes not in ("block", "cyclic", "*", "", "pack", "nopack"):
        raise Invalid(f"allotd does not support {across_nodes}; use block or cyclic")
    return across_nodes == "cyclic"


def _binding(text: str) -> tuple[str, list[int]] | None:
    kind, _, numbers = text.lower().removeprefix("verbose").lstrip(",").partition(":")
    if kind in ("", "none", "closest"):
        return None
    if kind not in ("per_task", "single", "map_gpu"):
        raise Invalid(f"allotd does not support {kind}; use per_task, single or map_gpu")
    return kind, [values.count(number) for number in numbers.split(",")]
