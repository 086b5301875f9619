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
        self._counts: dict[str, Ints] = {}
        for each in table.state.attempts.get(job.id, {}).values():
            if each.live and each.node:
                self._rows.setdefault(each.task or "", []).append(table.rows[each.node])

    @property
    def anchor(self) -> int | None:
        """A node that the job is on."""
        return next((rows[0] for rows in self._rows.values() if rows), None)

    def by_node(self, group: str) -> Ints:
        if group not in self._counts:
            rows = np.array(self._rows.get(group, ()), np.intp)
            self._counts[group] = np.bincount(rows, minlength=self._size)
        return self._counts[group]

    def add(self, group: str, row: int) -> None:
        self._rows.setdefault(group, []).append(row)
        if group in self._counts:
            self._counts[group][row] += 1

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
