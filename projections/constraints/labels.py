"""An index of nodes by label and taint. Nodes are rows, numbered as in the node table."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

NodeMask = NDArray[np.bool_]
"""One entry for each node."""
Ints = NDArray[np.int64]

_CACHED_CELLS = 2**21


class Domains(NamedTuple):
    """The nodes, grouped by their value of one label. Domains are numbered in order of value."""

    numbers: NDArray[np.intp]
    """Each node's domain, or `total` if it lacks the label."""
    total: int

    def sums(self, amounts: NDArray[Any]) -> NDArray[Any]:
        return np.bincount(self.numbers, amounts, self.total + 1)[:-1]


class LabelIndex:
    def __init__(self) -> None:
        self.size = 0
        self.rows_by_name: dict[str, int] = {}
        self.rows_by_taint: dict[str, set[int]] = {}
        self._rows_by_label: dict[str, dict[str, set[int]]] = {}
        self._domains: dict[str | tuple[str, ...], Domains] = {}

    def add(self, row: int, labels: dict[str, str], taints: tuple[str, ...]) -> None:
        self.size = max(self.size, row + 1)
        self._domains.clear()
        for label, value in labels.items():
            self._rows_by_label.setdefault(label, {}).setdefault(value, set()).add(row)
        for taint in taints:
            self.rows_by_taint.setdefault(taint, set()).add(row)

    def remove(self, row: int, labels: dict[str, str], taints: tuple[str, ...]) -> None:
        self._domains.clear()
        for label, value in labels.items():
            _discard(self._rows_by_label[label], value, row)
        for taint in set(taints):
            _discard(self.rows_by_taint, taint, row)

    def rows_by_value(self, label: str) -> dict[str, set[int]]:
        return self._rows_by_label.get(label, {})

    def mask(self, groups: Iterable[Iterable[int]]) -> NodeMask:
        """The nodes that are in any of these groups of rows."""
        mask = np.zeros(self.size, np.bool_)
        for rows in groups:
            mask[list(rows)] = True
        return mask

    def domains(self, label: str) -> Domains:
        if label not in self._domains:
            if len(self._domains) * self.size > _CACHED_CELLS:
                self._domains.clear()
            rows = self.rows_by_value(label)
            numbers = [len(rows)] * self.size
            for number, value in enumerate(sorted(rows)):
                for row in rows[value]:
                    numbers[row] = number
            self._domains[label] = Domains(np.array(numbers, np.intp), len(rows))
        return self._domains[label]

    def nested_domains(self, labels: tuple[str, ...]) -> Domains:
        """Those of the last label, told apart by the others: each zone may have a rack 1."""
        if len(labels) == 1:
            return self.domains(labels[0])
        if labels not in self._domains:
            labelled = self.domains(labels[-1]).numbers < self.domains(labels[-1]).total
            paths = np.array([self.domains(label).numbers for label in labels])
            found, inverse = np.unique(paths[:, labelled], axis=1, return_inverse=True)
            numbers = np.full(self.size, found.shape[1], np.intp)
            numbers[labelled] = inverse.ravel()
            self._domains[labels] = Domains(numbers, found.shape[1])
        return self._domains[labels]


def _discard(index: dict[str, set[int]], key: str, row: int) -> None:
    index[key].discard(row)
    if not index[key]:
        del index[key]
