"""Gives each new attempt its allocation id and its task index."""

from collections.abc import Iterator
from heapq import merge
from itertools import chain, count

from allotd.events.decisions import Placement
from allotd.projections.fit.exclusive import granted
from allotd.projections.fit.gangs import Binding
from allotd.projections.fit.node_table import NodeTable
from allotd.projections.state.cluster import State
from allotd.projections.state.jobs import Group, Job


class AttemptNumbers:
    """Serves one cycle, whose earlier placements are not in the state yet."""

    def __init__(self, state: State) -> None:
        self._state = state
        self._indexes: dict[tuple[str, str], Iterator[tuple[int, str | None]]] = {}
        self._next_numbers: dict[str, int] = {}

    def placement(self, job: Job, binding: Binding, table: NodeTable) -> Placement:
        index, replaces = self._next_index(job, job.groups[binding.group])
        id, node = self._new_id(job), table.ids[binding.location.row]
        return Placement(id, binding.group, index, node, *granted(table, binding), replaces)

    def _next_index(self, job: Job, group: Group) -> tuple[int, str | None]:
        """A task index to place, and the lost attempt that it replaces."""
        if group.task.count == 1 and not (group.taken or group.lost):
            return group.indices[0], None
        key = (job.id, group.name)
        if key not in self._indexes:
            self._indexes[key] = _free_indexes(job, group)
        return next(self._indexes[key])

    def _new_id(self, job: Job) -> str:
        """The job's number makes it unique, so a long job id can be cut to keep it a legal id."""
        numbering = self._state.numbering
        stem = f"{job.id[:200]}@{numbering.of(job.seq)}"
        if job.seq < numbering.latest.seq:  # The lost records may have placed this job.
            stem += f"-{numbering.latest.number}"
        number = self._next_numbers.get(job.id) or len(self._state.attempts.get(job.id, ()))
        while (id := f"{stem}.{number}") in self._state.allocations:
            number += 1
        self._next_numbers[job.id] = number + 1
        return id


def _free_indexes(job: Job, group: Group) -> Iterator[tuple[int, str | None]]:
    indices = group.indices
    skipped = group.cancelled | group.blocked
    freed = (index for index in sorted(group.freed) if index not in skipped)
    # Reports can leave a task waiting whose indexes are all taken.
    unused = chain(merge(freed, _fresh(group)), count(indices[len(indices) - 1] + 1))
    if job.spec.on_lost == "retry":
        for id, lost in sorted(group.lost.items()):
            yield next(unused) if lost.index is None else lost.index, id
    for index in unused:
        yield index, None


def _fresh(group: Group) -> Iterator[int]:
    position = group.next_fresh(group.first_fresh)
    while position < group.task.count:
        yield group.indices[position]
        position = group.next_fresh(position + 1)
