"""Hands the scheduler what changed in the state, a bounded amount in each cycle."""

from collections.abc import Callable

from allotd.projections.state.cluster import Changes, State

# The unit is the cost of one changed allocation.
WORK_PER_CYCLE = 20_000
_WORK_PER_GROUP = 4
# Nothing is placed until all changes are seen. The allowance grows each time the feed has been
# behind for this many cycles, so that a steady flood can't stop placement for ever.
_PATIENCE_CYCLES = 16


class ChangeFeed:
    def __init__(self, state: State) -> None:
        self._state = state
        self._unseen: Changes | None = None
        self._cycles_behind = 0

    @property
    def behind(self) -> bool:
        """Whether the last `take` left changes for the next."""
        return self._cycles_behind > 0

    def close(self) -> None:
        if self._unseen:
            self._state.unwatch(self._unseen)

    def take(self) -> Changes:
        # Watching starts at the first cycle. A replay or a follower runs none, so its changes would
        # pile up.
        unseen = self._unseen = self._unseen or self._state.watch()
        allowance = WORK_PER_CYCLE * (1 + self._cycles_behind // _PATIENCE_CYCLES)
        taken = unseen.take()
        taken.jobs, unseen.jobs = _split(taken.jobs, self._groups, allowance)
        taken.updated, unseen.updated = _split(taken.updated, self._attempts, allowance)
        if len(taken.allocations) > allowance:
            taken.allocations, unseen.allocations = _split(taken.allocations, _one, allowance)
        left = unseen.jobs or unseen.updated or unseen.allocations
        self._cycles_behind = self._cycles_behind + 1 if left else 0
        return taken

    def _groups(self, id: str) -> int:
        job = self._state.jobs.get(id)
        if job is None:
            return 1
        work = 0
        for task in job.spec.tasks:
            work += _WORK_PER_GROUP + len(task.resources.units) // 4
        return work

    def _attempts(self, id: str) -> int:
        return 1 + len(self._state.attempts.get(id, ()))


def _one(id: str) -> int:
    return 1


def _split(
    ids: dict[str, None], work: Callable[[str], int], allowance: int
) -> tuple[dict[str, None], dict[str, None]]:
    """The first ids that use up the allowance, and the rest."""
    first: dict[str, None] = {}
    for id in ids:
        if allowance <= 0:
            break
        allowance -= work(id)
        first[id] = None
    for id in first:
        del ids[id]
    return first, ids
