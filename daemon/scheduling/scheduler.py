"""The scheduler's entry point. The daemon, the simulator and the tests all call `decide`."""

from collections import defaultdict
from itertools import islice
from typing import NamedTuple

from allotd.daemon.scheduling.actions import ACTIONS, admit
from allotd.daemon.scheduling.cache.backlog import Backlog
from allotd.daemon.scheduling.cache.change_feed import Intake
from allotd.daemon.scheduling.cache.running_tasks import Occupants
from allotd.daemon.scheduling.cycle import Cycle, SweepProgress
from allotd.daemon.scheduling.placement import nominations, placing
from allotd.daemon.scheduling.policies import POLICIES
from allotd.daemon.scheduling.reconcile.jobs import Upkeep
from allotd.daemon.scheduling.reconcile.retention import Archiver
from allotd.events.config import Config
from allotd.events.decisions import JobReleased
from allotd.events.envelope import Event
from allotd.projections.fit.node_table import NodeTable
from allotd.projections.fit.task_classes import shape_of
from allotd.projections.projection import State
from allotd.projections.state.cluster import Changes
from allotd.projections.state.jobs import Hold, Job

# Jobs submitted together pass their delays together. One wake-up serves this span of them.
_WAKE_SPACING_SECONDS = 0.25
# A new policy learns from this many of the latest jobs.
_JOBS_OBSERVED_ANEW = 10_000


class Plan(NamedTuple):
    decisions: list[Event]
    wake_at: float
    """When to decide again if nothing else happens: now if there is more to do, or infinity."""


class Scheduler:
    """Keeps indexes over one state. If a plan is not applied whole, close it and make another."""

    def __init__(self, state: State) -> None:
        self.state = state
        self._start()

    def _start(self) -> None:
        state = self.state
        self.table = NodeTable(state)
        self._intake = Intake(state)
        self._backlog = Backlog(self.table)
        self._occupants = Occupants(self.table, self._backlog.queue_number)
        self._upkeep, self._archiver = Upkeep(), Archiver()
        self._config: Config | None = None
        self._placement = state.config.placement
        self._policy = POLICIES[self._placement]()
        self._holds_outdated = False
        self._observed_up_to = 0
        self._layout = -1
        self._still_loosened = False
        self._holds: dict[str, Hold | None] = {}
        self._changed_holders: set[str] = set()
        self._sweeps: dict[str, SweepProgress] = defaultdict(SweepProgress)
        self._revisions: dict[str, float] = {}
        self._searched: dict[tuple[str, str], set[int]] = {}

    def close(self) -> None:
        self.table.close()
        self._intake.close()

    def decide(self, now: float) -> Plan:
        if self.table.is_wasteful:
            self.close()
            self._start()
        changes = self._intake.take()
        if self._config is not self.state.config:
            self._configure()
        self._follow(changes, now)
        cycle = Cycle(
            self.table,
            self._backlog,
            self._occupants,
            self._policy,
            now,
            self._sweeps,
            self._revisions,
            self._searched,
        )
        self._upkeep.run(cycle, changes)
        self._archiver.follow(cycle, changes)
        if self._intake.behind:
            # Nothing may be placed or archived by indexes that are out of date.
            return Plan(cycle.decisions, now)
        self._archiver.run(cycle)
        if self._holds_outdated:
            self._holds_outdated = False
            _release_holds(cycle)
        if self._backlog and not cycle.halted:
            self._place(cycle)
        cycle.wake(self._backlog.backoffs.next_at)
        return Plan(cycle.decisions, now if cycle.decisions else max(cycle.wake_at, now))

    def _configure(self) -> None:
        self._config = self.state.config
        if self._placement != self._config.placement:
            self._placement = self._config.placement
            self._policy = POLICIES[self._config.placement]()
            latest = islice(reversed(self.state.jobs.values()), _JOBS_OBSERVED_ANEW)
            self._observe([job for job in latest if job.seq <= self._observed_up_to][::-1])
        self._holds_outdated = True
        self._backlog.forget_verdicts()
        self.table.touched |= dict.fromkeys(self.table.kept)

    def _follow(self, changes: Changes, now: float) -> None:
        """Bring the indexes up to date."""
        state, backlog = self.state, self._backlog
        ids = changes.jobs | dict.fromkeys(backlog.backoffs.expired(now))
        jobs = [state.jobs[id] for id in ids if id in state.jobs]
        if jobs or backlog:
            self.table.sync()
        else:
            self.table.note_changes()
        backlog.tidy()
        if len(jobs) < len(ids):
            for id in ids:
                if id not in state.jobs:
                    backlog.drop(id)
        for key in [key for key in self._searched if not backlog.lines_of(key[0])]:
            del self._searched[key]
        for job in jobs:
            backlog.refresh(job, now)
        self._changed_holders |= ids.keys() & state.holders.keys()
        new = [job for job in jobs if job.seq > self._observed_up_to]
        self._observe(new)
        # What was reported before its job was known becomes an occupant only now.
        early = {id: None for job in new for id in state.attempts.get(job.id, ())}
        changes.allocations |= early
        self._occupants.note_changes(changes.allocations)
        self._occupants.note_updates(changes.updated)
        # What may be evicted there, or when room there is free, has changed.
        nodes = {each.node for id in changes.updated for each in state.attempts_of(id)}
        rows = (self.table.rows[id] for id in nodes if id in self.table.rows)
        self.table.touched |= dict.fromkeys(sorted(rows))

    def _observe(self, jobs: list[Job]) -> None:
        for job in jobs:
            self._observed_up_to = max(self._observed_up_to, job.seq)
            for group in job.groups.values():
                self._policy.observe(shape_of(job, group), group.task.count)

    def _place(self, cycle: Cycle) -> None:
        self._reopen(cycle)
        try:
            for step in (nominations.take_up, admit.admit, *map(ACTIONS.get, cycle.config.actions)):
                if step and not cycle.halted:
                    cycle.effort = 0
                    step(cycle)
        finally:
            self.table.rollback()
        cycle.pace_costly_searches()
        if cycle.halted:
            # The steps that were skipped have yet to see these changes.
            self.table.touched |= cycle.touched
            self._still_loosened = cycle.loosened
        for delay in (cycle.config.preemption_delay, cycle.config.reserve_after):
            passes_at = self._backlog.next_to_have_waited(delay, cycle.now)
            cycle.wake(max(passes_at, cycle.now + _WAKE_SPACING_SECONDS))

    def _reopen(self, cycle: Cycle) -> None:
        """Forget the failures that what has changed could have mended."""
        table, backlog = self.table, self._backlog
        grown, cycle.touched = list(table.grown), table.touched
        table.grown, table.touched = {}, {}
        holds = {id: job.hold for id, job in self.state.holders.items()}
        let_go = any(holds.get(id) is not hold for id, hold in self._holds.items())
        changed, self._changed_holders = self._changed_holders & holds.keys(), set()
        cycle.holds_changed = let_go or bool(changed)
        cycle.loosened = let_go or bool(grown) or self._still_loosened
        self._holds, self._still_loosened = holds, False
        if self._layout != table.layout:
            self._layout = table.layout
            for verdict in ("hopeless", "possible", "stalled", "viable"):
                backlog.flag(verdict)[:] = False
            # A node's new label can move a job that stays `within` one to other nodes.
            backlog.flag("closed")[backlog.facts["kind"] < 0] = False
        if cycle.loosened:
            backlog.flag("unreservable")[:] = False
        if cycle.holds_changed or cycle.touched:
            for progress in self._sweeps.values():
                progress.outdated = True
        placing.reopen(cycle, grown, changed)


def _release_holds(cycle: Cycle) -> None:
    """Holds that the new config would not make again are let go."""
    config = cycle.config
    for job in cycle.state.holders.values():
        if job.hold and job.hold.claim:
            kept = "preempt" in config.actions or "reclaim" in config.actions
        else:
            maker = "enqueue" if job.status == "pending" else "allocate"
            overdue = job.queued_at + config.reserve_after <= cycle.now
            kept = maker in config.actions and overdue
        if not kept and cycle.backlog.lines_of(job.id):
            cycle.decide(job.id, JobReleased("the config changed"))
            cycle.halted = True
