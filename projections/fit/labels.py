"""Finds the nodes that a constraint allows, through an index of labels and taints."""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from allotd.events.facts import AGENT_VERSION_LABEL, ENGINE_LABEL, ONLY_USER_LABEL
from allotd.events.selectors import matching
from allotd.projections.fit.task_classes import Constraint

Mask = NDArray[np.bool_]


class Domains(NamedTuple):
    """The nodes, grouped by their value of one label. Domains are numbered in order of value."""

    numbers: NDArray[np.intp]
    """Each node's domain, or `total` if it lacks the label."""
    total: int

    def sums(self, amounts: NDArray[Any]) -> NDArray[Any]:
        return np.bincount(self.numbers, amounts, self.total + 1)[:-1]


class LabelIndex:
    def __init__(self) -> None:
        self._labelled: dict[str, dict[str, set[int]]] = {}
        self._tainted: dict[str, set[int]] = {}

    def add(self, row: int, labels: dict[str, str], taints: tuple[str, ...]) -> None:
        for label, value in labels.items():
            self._labelled.setdefault(label, {}).setdefault(value, set()).add(row)
        for taint in taints:
            self._tainted.setdefault(taint, set()).add(row)

    def remove(self, row: int, labels: dict[str, str], taints: tuple[str, ...]) -> None:
        for label, value in labels.items():
            _discard(self._labelled[label], value, row)
        for taint in set(taints):
            _discard(self._tainted, taint, row)

    def rows_by_value(self, label: str) -> dict[str, set[int]]:
        return self._labelled.get(label, {})

    def domains(self, label: str, size: int) -> Domains:
        rows = self.rows_by_value(label)
        numbers = [len(rows)] * size
        for number, value in enumerate(sorted(rows)):
            for row in rows[value]:
                numbers[row] = number
        return Domains(np.array(numbers, np.intp), len(rows))

    def filters(self, constraint: Constraint, size: int) -> Iterator[tuple[str, Mask]]:
        """Each filter by name, with the nodes that pass it."""
        for label, values in constraint.selector:
            rows = self.rows_by_value(label)
            yield "selector", mask_of((rows[v] for v in matching(label, values, rows)), size)
        tolerated = set(constraint.tolerations)
        repelling = (
            rows
            for taint, rows in self._tainted.items()
            if tolerated.isdisjoint(("*", taint, taint.partition("=")[0]))
        )
        yield "taint", ~mask_of(repelling, size)
        if constraint.needs_engine:
            bare = self.rows_by_value(ENGINE_LABEL).get("none", ())
            yield "no_container_engine", ~mask_of([bare], size)
        if constraint.agent_version > 1:
            agents = mask_of(self.rows_by_value(ENGINE_LABEL).values(), size)
            versions = self.rows_by_value(AGENT_VERSION_LABEL).items()
            recent = (rows for said, rows in versions if _at_least(said, constraint.agent_version))
            yield "old_agent", ~agents | mask_of(recent, size)
        if constraint.user is not None:
            private = self.rows_by_value(ONLY_USER_LABEL).items()
            others = (rows for user, rows in private if user != constraint.user)
            yield "other_user", ~mask_of(others, size)


def mask_of(groups: Iterable[Iterable[int]], size: int) -> Mask:
    mask = np.zeros(size, np.bool_)
    for rows in groups:
        mask[list(rows)] = True
    return mask


def _at_least(label: str, version: int) -> bool:
    return label.isdecimal() and len(label) < 10 and int(label) >= version


def _discard(index: dict[str, set[int]], key: str, row: int) -> None:
    index[key].discard(row)
    if not index[key]:
        del index[key]
