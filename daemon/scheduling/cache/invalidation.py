"""The one place that brings the caches up to date, and clears the verdicts that may be stale."""

import math
from collections.abc import Collection
from dataclasses import dataclass, field

import numpy as np

from allotd.daemon.scheduling.cache.backlog import UNIQUE
from allotd.daemon.scheduling.cache.caches import Caches
from allotd.projections.constraints.labels import Ints
from allotd.projections.fit.scratch_table import ScratchTable
from allotd.projections.fit.waiting import depends_on_peers, reservers_in
from allotd.projections.state.cluster import Changes
from allotd.projections.state.jobs import Job, ReservedRoom
from allotd.projections.state.totals import total


@dataclass(slots=True)
class ClusterChanges:
    """What has changed since placement last ran to its end."""

    rows: set[int] = field(default_factory=set)
    """The nodes that changed in any way."""
    room_grew: bool = False
    """On a node, or under a quota."""

    def __bool__(self) -> bool:
        return self.room_grew or bool(self.rows)


class Invalidator:
    def __init__(self, caches: Caches) -> None:
        self._caches, self._table, self._backlog = caches, caches.table, caches.backlog
        self._state, self._verdicts = caches.table.state, caches.backlog.verdicts
        self._changes = ClusterChanges()
        self._grown: set[int] = set()
        self._left: tuple[list[int], Ints] | None = None
        """The rows that the last cycle took from, and the free room that it left there."""
        self._layout = self._census = self._grants = -1
        self._windows = self._state.windows
        self._reserved: dict[str, ReservedRoom | None] = {}
        self._changed_reservers: set[str] = set()

    def config_changed(self) -> None:
        self._verdicts.clear(slice(None))
        self._backlog.reconfigure()
        self._changes.rows.update(self._table.reserved)

    def follow(self, changes: Changes, now: float) -> None:
        """Bring the caches up to date."""
        state, caches, backlog = self._state, self._caches, self._backlog
        ids = changes.jobs | dict.fromkeys(backlog.backoffs.expired(now))
        jobs = [state.jobs[id] for id in ids if id in state.jobs]
        # The table waits while there is nothing to place, and only foreign work changes.
        if jobs or backlog or state.reserving:
            self._sync_table()
        backlog.tidy()
        for id in ids if len(jobs) < len(ids) else ():
            if id not in state.jobs:
                backlog.drop(id)
        for key in [key for key in caches.searched if not backlog.classes_of(key[0])]:
            del caches.searched[key]
        for job in jobs:
            backlog.refresh(job, now)
            if job.total > 1:
                self._job_changed(job)
        backlog.relearn(changes.learned, now)
        self._changed_reservers |= ids.keys() & state.reserving.keys()
        caches.running.note_changes(changes.allocations)
        updated = changes.updated | caches.running.follow_sparing(jobs, now)
        caches.running.note_updates(updated)
        # A priority decides what may be evicted on a node, and a time limit when it is free.
        nodes = {each.node for id in updated for each in state.attempts_of(id)}
        self._changes.rows.update(self._table.rows[id] for id in nodes if id in self._table.rows)

    def before_placing(self, now: float) -> ClusterChanges:
        """Clear each verdict that the changes since the last call could have overturned."""
        changes, self._changes = self._changes, ClusterChanges()
        grown, self._grown = self._grown | self._grown_since_placing(), set()
        reserved = {id: job.reserved for id, job in self._state.reserving.items()}
        released = any(reserved.get(id) is not room for id, room in self._reserved.items())
        reservers, self._changed_reservers = self._changed_reservers & reserved.keys(), set()
        self._reserved = reserved
        # A nominee can begin to wait while its nodes stay as they are, as a moved task does.
        self._caches.due_nominations |= {id: None for id in reserved if id in reservers}
        changes.room_grew |= released or bool(grown)

        surroundings = self._table.layout, self._state.census.version
        windows_changed = self._windows is not self._state.windows
        if windows_changed:
            changes.rows.update(self._table.reserved)
        if released or windows_changed or (self._layout, self._census) != surroundings:
            self._census, self._windows = self._state.census.version, self._state.windows
            self._verdicts.clear(np.flatnonzero(self._verdicts.kept_out))
            self._verdicts.schedulable[:] = False  # A task that shuns it may have come.
        if self._layout != self._table.layout:
            self._layout = self._table.layout
            self._layout_changed()
        if self._grants != self._table.grants:
            self._grants = self._table.grants
            self._verdicts.clear(np.flatnonzero(self._backlog.facts.exclusive))
        if grown:
            self._nodes_grew(grown)
        if changes.room_grew:
            self._room_grew()
        if reserved and (changes or reservers):
            self._reserved_room_changed(changes.rows, reservers)
        self._restart_sweeps(released or bool(reservers or changes.rows), now)
        return changes

    def after_placing(self, scratch: ScratchTable) -> None:
        if rows := scratch.changed_rows():
            self._left = rows, scratch.free[:, rows]

    def carry_over(self, changes: ClusterChanges) -> None:
        """Placement stopped early, so its later steps have yet to see these changes."""
        self._changes.rows |= changes.rows
        self._changes.room_grew = changes.room_grew

    def _grown_since_placing(self) -> set[int]:
        """Verdicts rest on what a cycle left. The live table never shows that, if as much room is
        freed in the commit that takes it.
        """
        if self._left is None:
            return set()
        (rows, left), self._left = self._left, None
        has_grown = (self._table.free[: len(left), rows] > left).any(axis=0)
        return set(np.array(rows)[has_grown].tolist())

    def _sync_table(self) -> None:
        changed, grown = self._table.sync()
        self._changes.rows.update(changed)
        self._grown.update(grown)

    def _job_changed(self, job: Job) -> None:
        for eq_class in self._backlog.classes_of(job.id):
            # Such a class holds only this job, whose other tasks may have moved.
            if depends_on_peers(*eq_class.head()):
                self._verdicts.clear(eq_class.index)

    def _layout_changed(self) -> None:
        verdicts = self._verdicts
        verdicts.feasible[:] = verdicts.infeasible[:] = False
        verdicts.schedulable[:] = verdicts.unschedulable[:] = False
        # A node's new label can move a job that stays `within` one to other nodes.
        verdicts.blocked[self._backlog.facts.family == UNIQUE] = False

    def _nodes_grew(self, rows: Collection[int]) -> None:
        if self._verdicts.blocked.any():
            ready = [row for row in rows if self._table.ready[row]]
            backlog, reservers = self._backlog, reservers_in(self._state)
            enough = backlog.within_totals(self._table) | backlog.may_use_reserved_room(reservers)
            self._verdicts.blocked &= ~(enough & backlog.might_fit(self._table, ready))

    def _room_grew(self) -> None:
        verdicts = self._verdicts
        verdicts.unreservable[:] = verdicts.tried_backfill[:] = False
        if verdicts.over_quota.any():
            waiting = verdicts.over_quota & self._backlog.facts.waiting
            verdicts.over_quota &= ~self._backlog.asking_at_most(waiting, self._room_under_max)
            for id in self._state.reserving:  # Its own nomination is not in its way.
                for eq_class in self._backlog.classes_of(id):
                    verdicts.over_quota[eq_class.index] = False

    def _room_under_max(self, path: str) -> list[float]:
        room: dict[str, float] = {}
        for queue in self._state.queues[path].lineage():
            for name, left in queue.max.headroom(total([queue.allocated, queue.nominated])).items():
                room[name] = min(room.get(name, math.inf), left)
        return self._table.column_of(room, math.inf)

    def _reserved_room_changed(self, rows: set[int], changed_jobs: set[str]) -> None:
        backlog, verdicts, queues = self._backlog, self._verdicts, []
        for job in self._state.reserving.values():
            on_changed_node = not rows.isdisjoint(self._table.reserved_rows(job))
            if on_changed_node or job.id in changed_jobs:
                queues.append(backlog.queue_number(job.queue))
            if on_changed_node and job.reservation and job.reservation.starts:
                verdicts.tried_backfill[:] = False
        affected = np.isin(backlog.facts.queue, queues)
        privileged = backlog.may_use_reserved_room(reservers_in(self._state))
        verdicts.over_quota &= ~privileged
        verdicts.blocked &= ~(affected & privileged)
        verdicts.tried_reserved_room[affected] = False

    def _restart_sweeps(self, changed: bool, now: float) -> None:
        """A sweep is finished before the next begins, or the last classes would never be tried."""
        for sweep, tried in (
            (self._caches.preempt_sweep, self._verdicts.tried_preempt),
            (self._caches.reclaim_sweep, self._verdicts.tried_reclaim),
            (self._caches.consolidate_sweep, self._verdicts.tried_consolidate),
            (self._caches.idle_sweep, self._verdicts.tried_idle),
        ):
            sweep.outdated |= changed
            if sweep.outdated and not sweep.cycles and sweep.rest_until <= now:
                tried[:] = sweep.outdated = False
