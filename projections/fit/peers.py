"""Where a job's tasks are, for the constraints that depend on that."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from allotd.projections.constraints.labels import Ints
from allotd.projections.fit.node_table import NodeTable
from allotd.projections.state.jobs import Job


class JobPeers:
    def __init__(self, table: NodeTable, job: Job) -> None:
        self._size = len(table)
        self._rows: dict[str, list[int]] = {}
        self._counts: dict[str | None, Ints] = {}
        for each in table.state.attempts.get(job.id, {}).values():
            if each.live and each.node:
                self._rows.setdefault(each.task or "", []).append(table.rows[each.node])

    @property
    def anchor(self) -> int | None:
        """A node that the job is on."""
        return next((rows[0] for rows in self._rows.values() if rows), None)

    def by_node(self, group: str | None) -> Ints:
        if group not in self._counts:
            groups = self._rows.values() if group is None else [self._rows.get(group, [])]
            rows = np.array([row for each in groups for row in each], np.intp)
            self._counts[group] = np.bincount(rows, minlength=self._size)
        return self._counts[group]

    def add(self, group: str, row: int) -> None:
        self._rows.setdefault(group, []).append(row)
        for key in self._counts.keys() & {group, None}:
            self._counts[key][row] += 1

    @contextmanager
    def supposing(self, tasks: list[tuple[str, int]]) -> Iterator[None]:
        for group, row in tasks:
            self.add(group, row)
        try:
            yield
        finally:
            for group, _ in tasks:
                self._rows[group].pop()
                self._counts.pop(group, None)
                self._counts.pop(None, None)
