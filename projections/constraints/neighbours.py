"""A task's `near`, `apart` and `spread`, which depend on what runs around a node.

They mean what Kubernetes' required pod affinity, anti-affinity and topology spread do.
`audit/neighbours.py` checks them.
"""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np
from msgspec import Struct

from allotd.events.affinity import Neighbours, Spread, Terms
from allotd.events.commands import Task
from allotd.projections.constraints.labels import Domains, Ints, LabelIndex, NodeMask
from allotd.projections.constraints.nodes import (
    Affinity,
    Cluster,
    Tolerations,
    describe_requirement,
)
from allotd.projections.state.census import Census, Profile
from allotd.projections.state.jobs import Job
from allotd.projections.state.totals import Totals
from allotd.projections.wording import some

# This many profiles or nodes take about a unit of the scheduler's effort to visit.
_VISITS_PER_EFFORT = 8


class NeighbourRules(Struct, frozen=True, cache_hash=True, gc=False):
    """Part of the class of a task that has labels or rules."""

    profile: Profile
    near: tuple[Neighbours, ...]
    spread: tuple[Spread, ...]
    cluster: Cluster
    tolerations: Tolerations

    @classmethod
    def of(cls, job: Job, task: Task) -> "NeighbourRules | None":
        if (profile := job.profile(task)) is None:
            return None
        on_nodes = Cluster(job.cluster), Tolerations(task.tolerations)
        return cls(profile, task.near, task.spread, *on_nodes)

    @property
    def has_rules(self) -> bool:
        return bool(self.near or self.spread or self.profile.apart)

    @property
    def may_be_first(self) -> bool:
        """Whether it is itself what it wants to be near, and so may start where there is none."""
        labels = dict(self.profile.labels)
        return all(rule.matches(labels) for rule in self.near)


Placed = tuple[NeighbourRules | None, int]
"""A task, and its node's row."""


class Verdict(NamedTuple):
    """The nodes that pass one rule. `name` is what `why` counts the others under."""

    name: str
    rule: Neighbours
    passing: NodeMask

    @property
    def phrase(self) -> str:
        tasks = some([*map(describe_requirement, self.rule.match)], " and ") or "any labels"
        domain = self.rule.within or "node"
        return _PHRASES[self.name].format(tasks=f"tasks with {tasks}", domain=domain)


_PHRASES = {
    "apart": "it may not share a {domain} with {tasks}",
    "repelled": "tasks that run may not share a {domain} with {tasks}, such as this",
    "near": "it must share a {domain} with {tasks}",
    "spread": "it must keep {tasks} spread evenly by {domain}",
}


class Surroundings:
    """The tasks that run, and those that a scratch table has been told of since."""

    def __init__(self, census: Census, labels: LabelIndex, ids: list[str], exists: NodeMask):
        self._census, self._labels, self._ids, self._exists = census, labels, ids, exists
        self._added = Census()
        self._running: dict[tuple[str, Neighbours], Ints] = {}
        self._repelled: dict[tuple[str, Neighbours], Ints] = {}
        self._counted: dict[tuple[Terms, Cluster, Tolerations | None], NodeMask] = {}
        self._visits = 0

    def take_effort(self) -> int:
        effort, self._visits = divmod(self._visits, _VISITS_PER_EFFORT)
        return effort

    def add(self, rules: NeighbourRules | None, row: int, sign: int = 1) -> None:
        if rules:
            self._added.add(rules.profile, self._ids[row], sign)

    @contextmanager
    def supposing(self, tasks: Iterable[Placed] = ()) -> Iterator[Callable[[Placed], None]]:
        """Count these tasks for now, and any that are given to the function that it yields."""
        supposed: list[Placed] = []

        def suppose(task: Placed) -> None:
            self.add(*task)
            supposed.append(task)

        try:
            for task in tasks:
                suppose(task)
            yield suppose
        finally:
            for task in supposed:
                self.add(*task, -1)

    def allow(self, tasks: Iterable[Placed]) -> bool:
        """Whether these tasks can go to these rows, one after another."""
        with self.supposing() as suppose:
            for rules, row in tasks:
                if (passing := self.filter(rules)) is not None and not passing[row]:
                    return False
                suppose((rules, row))
        return True

    def filter(self, rules: NeighbourRules | None) -> NodeMask | None:
        """None if no rule bears on the task."""
        passing = None
        for verdict in self.verdicts(rules) if rules else ():
            passing = verdict.passing if passing is None else passing & verdict.passing
        return passing

    def verdicts(self, rules: NeighbourRules) -> Iterator[Verdict]:
        realm = rules.profile.realm
        for rule in rules.profile.apart:
            yield Verdict("apart", rule, ~self._beside(rule, self._matching(realm, rule)))
        for rule, nodes in self._census.rules_against(rules.profile):
            if (realm, rule) not in self._repelled:
                self._repelled[realm, rule] = self._by_row(nodes)
            yield Verdict("repelled", rule, ~self._beside(rule, self._repelled[realm, rule]))
        for rule, nodes in self._added.rules_against(rules.profile):
            yield Verdict("repelled", rule, ~self._beside(rule, self._by_row(nodes)))
        near = [(rule, self._beside(rule, self._matching(realm, rule))) for rule in rules.near]
        is_first = near and rules.may_be_first and not any(beside.any() for _, beside in near)
        for rule, beside in near:
            numbers, unlabelled = self.domains(rule)
            yield Verdict("near", rule, numbers < unlabelled if is_first else beside)
        for spread in rules.spread:
            yield Verdict("spread", spread, self._within_skew(rules, spread))

    def domains(self, rule: Neighbours) -> Domains:
        size = len(self._ids)
        return self._labels.domains(rule.within) if rule.within else Domains(np.arange(size), size)

    def _within_skew(self, rules: NeighbourRules, rule: Spread) -> NodeMask:
        domains, counted = self.domains(rule), self._counted_by(rules, rule)
        tasks = domains.sums(self._matching(rules.profile.realm, rule) * counted)
        in_use = domains.sums(counted) > 0
        least = tasks[in_use].min() if np.count_nonzero(in_use) >= rule.min_domains else 0
        itself = rule.matches(dict(rules.profile.labels))
        return np.append(tasks + itself - least <= rule.max_skew, False)[domains.numbers]

    def _counted_by(self, rules: NeighbourRules, rule: Spread) -> NodeMask:
        key = rule.among, rules.cluster, rules.tolerations if rule.tolerated_only else None
        if key not in self._counted:
            self._visits += len(self._ids)
            self._counted[key] = self._exists.copy()
            for each in filter(None, (Affinity(rule.among) if rule.among else None, *key[1:])):
                self._counted[key] &= each.filter(self._labels)
        return self._counted[key]

    def _beside(self, rule: Neighbours, tasks: Ints) -> NodeMask:
        """The nodes in the domains that have any of these tasks."""
        domains = self.domains(rule)
        return np.append(domains.sums(tasks) > 0, False)[domains.numbers]

    def _matching(self, realm: str, rule: Neighbours) -> Ints:
        # What the census has cached is not counted as effort, or a read could change a decision.
        if (realm, rule) not in self._running:
            self._running[realm, rule] = self._by_row(self._census.matching(realm, rule))
            self._visits += self._census.candidates(realm, rule) // 16
        return self._running[realm, rule] + self._by_row(self._added.matching(realm, rule))

    def _by_row(self, counts: Totals) -> Ints:
        tasks, rows = np.zeros(len(self._ids), np.int64), self._labels.rows_by_name
        tasks[[*map(rows.__getitem__, counts)]] = [*counts.values()]
        self._visits += _VISITS_PER_EFFORT + len(counts) // 16 + len(tasks) // 256
        return tasks
