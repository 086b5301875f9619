"""The scheduler's entry point. The daemon, the simulator and the tests all call `decide`."""

from itertools import islice
from typing import NamedTuple

from allotd.daemon.scheduling.actions import ACTIONS
from allotd.daemon.scheduling.actions.admit import admit
from allotd.daemon.scheduling.actions.idle import take_back
from allotd.daemon.scheduling.cache.caches import Caches
from allotd.daemon.scheduling.cache.change_feed import ChangeFeed
from allotd.daemon.scheduling.cache.invalidation import Invalidator
from allotd.daemon.scheduling.cycle import Cycle
from allotd.daemon.scheduling.placement import nominations
from allotd.daemon.scheduling.policies import POLICIES
from allotd.daemon.scheduling.reconcile.budgets import follow_budgets
from allotd.daemon.scheduling.reconcile.config import release_disallowed_room
from allotd.daemon.scheduling.reconcile.idleness import IdleWatch
from allotd.daemon.scheduling.reconcile.jobs import JobReconciler
from allotd.daemon.scheduling.reconcile.nodes import NodeReconciler
from allotd.daemon.scheduling.reconcile.retention import Archiver
from allotd.daemon.scheduling.reconcile.windows import close_ended_windows
from allotd.events.config import Config
from allotd.events.envelope import Event
from allotd.projections.fit.task_classes import task_class_of
from allotd.projections.state.cluster import Changes, State
from allotd.projections.state.jobs import Job

# A new policy learns from this many of the latest jobs.
_JOBS_OBSERVED_ANEW = 10_000


class Plan(NamedTuple):
    decisions: list[Event]
    wake_at: float
    """When to decide again if nothing else happens: now if there is more to do, or infinity."""


class Scheduler:
    """Keeps caches over one state. If a plan is not applied whole, close it and make another."""

    def __init__(self, state: State) -> None:
        self.state = state
        self._start()

    def _start(self) -> None:
        self.caches = Caches(self.state)
        self._invalidator = Invalidator(self.caches)
        self._feed = ChangeFeed(self.state)
        self._jobs, self._nodes, self._archiver = JobReconciler(), NodeReconciler(), Archiver()
        self._config: Config | None = None
        self._config_is_new = False
        self._placement = self.state.config.placement
        self._policy = POLICIES[self._placement]()
        self._observed_up_to = 0

    def close(self) -> None:
        self.caches.table.close()
        self._feed.close()

    def decide(self, now: float) -> Plan:
        if self.caches.table.is_wasteful:
            self.close()
            self._start()
        changes = self._feed.take()
        if self._config is not self.state.config:
            self._configure()
        self._follow(changes, now)
        cycle = Cycle(self.caches, self._policy, now)
        self._jobs.run(cycle, changes)
        self._nodes.run(cycle, changes)
        self._idleness.run(cycle, changes)
        close_ended_windows(cycle)
        self._archiver.follow(cycle, changes)
        if self._feed.behind:
            # The caches are out of date, so nothing may be placed or archived by them.
            return Plan(cycle.decisions, now)
        self._archiver.run(cycle)
        if self._config_is_new:
            self._config_is_new = False
            release_disallowed_room(cycle)
        if cycle.backlog and not cycle.halted:
            follow_budgets(cycle)
        if len(self.state.queues) > 1:
            rivals = cycle.waiting(admitted=None) & (not cycle.has_room_for_all)
            self.caches.shares.follow(cycle.backlog, rivals, now)
        if cycle.backlog and not cycle.halted:
            self._place(cycle)
        cycle.wake(min(cycle.backlog.backoffs.next_at, cycle.running.spared.next_at))
        return Plan(cycle.decisions, now if cycle.decisions else max(cycle.wake_at, now))

    def _configure(self) -> None:
        self._config, self._config_is_new = self.state.config, True
        self._invalidator.config_changed()
        self._idleness = IdleWatch(self.state)
        self.caches.idle_tasks.clear()
        if self._placement != self._config.placement:
            self._placement = self._config.placement
            self._policy = POLICIES[self._config.placement]()
            latest = islice(reversed(self.state.jobs.values()), _JOBS_OBSERVED_ANEW)
            self._observe([job for job in latest if job.seq <= self._observed_up_to][::-1])

    def _follow(self, changes: Changes, now: float) -> None:
        jobs = self.state.jobs
        new = [
            jobs[id] for id in changes.jobs if id in jobs and jobs[id].seq > self._observed_up_to
        ]
        self._observe(new)
        # An allocation that was reported before its job was known becomes that job's task only now.
        changes.allocations |= {
            id: None for job in new for id in self.state.attempts.get(job.id, ())
        }
        self._invalidator.follow(changes, now)

    def _observe(self, jobs: list[Job]) -> None:
        for job in jobs:
            self._observed_up_to = max(self._observed_up_to, job.seq)
            for group in job.groups.values():
                self._policy.observe(task_class_of(job, group), group.task.count)

    def _place(self, cycle: Cycle) -> None:
        cycle.changes = self._invalidator.before_placing(cycle.now)
        for step in (
            nominations.take_up,
            admit,
            *map(ACTIONS.get, cycle.config.actions),
            take_back,
        ):
            if step and not cycle.halted:
                cycle.effort = 0
                step(cycle)
        cycle.note_searches()
        self._invalidator.after_placing(cycle.table)
        if cycle.halted:
            self._invalidator.carry_over(cycle.changes)
        cycle.wake_after_wait(cycle.config.reserve_after, cycle.waiting(admitted=False))
