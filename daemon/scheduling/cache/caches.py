"""All that the scheduler keeps from one cycle to the next, apart from timers and its policy."""

from collections.abc import Hashable
from dataclasses import dataclass

from allotd.daemon.scheduling.cache.backlog import Backlog
from allotd.daemon.scheduling.cache.running_tasks import RunningTasks
from allotd.daemon.scheduling.cache.shares import Shares
from allotd.projections.fit.gangs import DeadEnds
from allotd.projections.fit.live_table import LiveTable
from allotd.projections.state.cluster import State


@dataclass(slots=True)
class Sweep:
    """The progress of an action that goes through all classes over several cycles."""

    outdated: bool = False
    """The cluster has changed since it began."""
    cycles: int = 0
    """How many it has taken so far. It is 0 between sweeps."""
    rest_until: float = 0


class Caches:
    def __init__(self, state: State) -> None:
        self.table = LiveTable(state)
        self.backlog = Backlog(self.table)
        self.running = RunningTasks(self.table, self.backlog.queue_number)
        self.shares = Shares(state)
        self.dead_ends: DeadEnds = {}
        self.preempt_sweep, self.reclaim_sweep = Sweep(), Sweep()
        self.consolidate_sweep, self.idle_sweep = Sweep(), Sweep()
        self.idle_tasks: dict[str, None] = {}
        """The tasks whose GPUs have been idle long enough to be taken back."""
        self.due_nominations: dict[str, None] = {}
        """The jobs whose nominations have yet to be checked against the latest changes."""
        self.revisions: dict[str, float] = {}
        """When each reservation is next looked at."""
        self.searched: dict[tuple[str, str], set[Hashable]] = {}
        """The domains that each unfinished search for victims has tried, by job and purpose."""
