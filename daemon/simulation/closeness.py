"""Counts the gangs that had room in one of the narrowest domains, and those that got one."""

from collections import Counter

from allotd.events.decisions import Placement
from allotd.projections.fit.live_table import LiveTable
from allotd.projections.fit.task_classes import task_class_of
from allotd.projections.state.cluster import State
from allotd.projections.state.jobs import Job


class Closeness:
    """It measures by its own `topology`, so that a config without one can be compared."""

    def __init__(self, state: State, topology: tuple[str, ...]) -> None:
        self._table, self._topology = LiveTable(state) if topology else None, topology
        self.could = self.did = 0

    def note(self, job: Job, placements: tuple[Placement, ...]) -> None:
        """Call it before the placement is applied. Each group's room is counted by itself."""
        if (table := self._table) is None or len(placements) < 2:
            return
        table.sync()
        domains = table.labels.nested_domains(self._topology)
        used = {domains.numbers[table.rows[each.node]] for each in placements}
        did = len(used) == 1 and domains.total not in used
        enough = [
            domains.sums(table.room_for(task_class_of(job, job.groups[group]))) >= count
            for group, count in Counter(each.task for each in placements).items()
        ]
        self.did += did
        self.could += did or any(map(all, zip(*enough, strict=True)))
