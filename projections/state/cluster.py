"""The cluster's entities and totals, and the code that keeps the two in step.

A fold changes what is known about an entity and then recomputes it: its old amounts are subtracted
from the totals, its status is derived again, and its new amounts are added. So the totals depend on
what is known, never on the order in which it was learned.
"""

import math
from collections.abc import Collection
from operator import attrgetter
from typing import Any, get_args

from msgspec import Struct

from allotd.events.config import Config
from allotd.events.decisions import TokenIssued
from allotd.events.record import Record
from allotd.projections.state import dependencies
from allotd.projections.state.allocations import Allocation
from allotd.projections.state.budgets import Purse
from allotd.projections.state.census import Census, Profile, cluster_realm, profile_of
from allotd.projections.state.footprints import Footprints
from allotd.projections.state.identities import Identities
from allotd.projections.state.job_classes import JobClasses
from allotd.projections.state.job_order import JobOrder
from allotd.projections.state.jobs import Group, Job, ReservedRoom
from allotd.projections.state.ledger import Ledger
from allotd.projections.state.lifecycles import ACTIVE, AllocationState, JobStatus, NodeStatus
from allotd.projections.state.nodes import Node
from allotd.projections.state.numbering import Numbering
from allotd.projections.state.parking import Parking
from allotd.projections.state.pools import Pools
from allotd.projections.state.priorities import Priorities
from allotd.projections.state.queues import build_queues
from allotd.projections.state.run_times import RunTimes
from allotd.projections.state.totals import Totals, add, minus
from allotd.projections.state.users import Directory, Users
from allotd.projections.state.windows import Window

_UNDER_WAY = ACTIVE - {"stopping"}


class Changes(Struct):
    """Ids of what changed since its watcher last looked. Dicts are used because their order is
    deterministic.
    """

    nodes: dict[str, None] = {}
    jobs: dict[str, None] = {}
    allocations: dict[str, None] = {}
    updated: dict[str, None] = {}
    """Jobs with a new priority or time limit, which holds for each of their allocations."""
    learned: dict[str, None] = {}
    """Accounts with a new run time."""

    def take(self) -> "Changes":
        taken = Changes(self.nodes, self.jobs, self.allocations, self.updated, self.learned)
        self.nodes, self.jobs, self.allocations, self.updated, self.learned = {}, {}, {}, {}, {}
        return taken


class State:
    def __init__(self) -> None:
        self.seq = 0
        self.recorded = 0.0
        self.numbering = Numbering()
        self.edition = 1
        """The edition of the folds and checks that the next record comes under."""
        self.config = Config()
        self.file_config: Config | None = None
        """The last config that the daemon loaded from a file."""
        self.tokens: dict[str, Record[TokenIssued]] = {}
        self.tokens_by_hash: dict[str, Record[TokenIssued]] = {}
        self.identities = Identities()
        self.users = Users()
        self.directory, self.pools = Directory(self.config), Pools(self.config)

        self.job_tokens: dict[str, str] = {}
        """The allocation of each job token, by its SHA-256."""
        self.attachments: Totals = {}
        """How many jobs name each digest."""

        self.nodes: dict[str, Node] = {}
        self.removed_nodes: dict[str, Node] = {}
        self.allocations: dict[str, Allocation] = {}
        self.jobs: dict[str, Job] = {}
        self.job_order = JobOrder()
        self.job_classes = JobClasses()
        self.queues = build_queues(self.config)
        self.dropped_queues: set[str] = set()
        """Finished jobs may still name these, and be charged to them if they come back."""
        self.parking = Parking()
        self.attempts: dict[str, dict[str, Allocation]] = {}
        """The allocations of each job, whether or not that job is known yet."""
        self.dependants: dict[str, list[str]] = {}
        self.gangs: dict[tuple[str, str], dict[str, Job]] = {}
        """The unfinished jobs of each gang of pods, by its cluster and its name."""
        self.reserving: dict[str, Job] = {}
        self.ledger = Ledger(self.config.half_life)
        self.purses: dict[str, Purse] = {}
        self.run_times = RunTimes()
        self.footprints = Footprints()
        self.census = Census()
        self.windows: dict[str, Window] = {}
        """It is replaced at each change, so that a cache can tell by its identity."""
        self.has_archive = False
        self.archived_until = -math.inf
        """When the last of the archived jobs finished."""

        self.capacity: Totals = {}
        self.allocated: Totals = {}
        self.occupied: Totals = {}
        self.node_counts = dict.fromkeys(get_args(NodeStatus), 0)
        self.job_counts = dict.fromkeys(get_args(JobStatus), 0)
        self.waiting_jobs = 0
        self.allocation_counts = dict.fromkeys(get_args(AllocationState), 0)
        self.watchers: list[Changes] = []
        self._work_watchers: list[Changes] = []

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "watchers": [], "_work_watchers": []}

    def gang_of(self, job: Job) -> Collection[Job]:
        """The job, with any others whose pods are of the same gang."""
        pods = job.spec.pods
        found = self.gangs.get((pods.cluster, pods.gang or "")) if pods else None
        return found.values() if found and job.id in found else (job,)

    def watch_nodes(self) -> Changes:
        """Start noting which nodes change. Everything that exists counts as changed."""
        changes = Changes(dict.fromkeys(self.nodes))
        self.watchers.append(changes)
        return changes

    def watch(self) -> Changes:
        """Track jobs and allocations too. Their ids pile up until they are taken, so take them
        regularly.
        """
        changes = self.watch_nodes()
        changes.jobs = dict.fromkeys(self.jobs)
        changes.allocations = dict.fromkeys(self.allocations)
        self._work_watchers.append(changes)
        return changes

    def unwatch(self, changes: Changes) -> None:
        self.watchers = [each for each in self.watchers if each is not changes]
        self._work_watchers = [each for each in self._work_watchers if each is not changes]

    def attempts_of(self, job: str) -> list[Allocation]:
        return list(self.attempts.get(job, {}).values())

    def job_of(self, allocation: str) -> Job | None:
        found = self.allocations.get(allocation)
        return self.jobs.get(found.job or "") if found else None

    def node_of(self, allocation: str) -> Node | None:
        found = self.allocations.get(allocation)
        return self.nodes.get(found.node or "") if found else None

    def count_node(self, node: Node, sign: int) -> None:
        self.node_counts[node.status] += sign
        if node.exists:
            add(self.capacity, node.capacity.units, sign)
            self.removed_nodes.pop(node.id, None)
        else:
            self.removed_nodes[node.id] = node
        node.cached_layout = None
        for changes in self.watchers:
            changes.nodes[node.id] = None

    def drop_node(self, node: Node) -> None:
        self.count_node(node, -1)
        del self.nodes[node.id], self.removed_nodes[node.id]
        self.ledger.forget_node(node.id)

    def add_allocation(self, id: str) -> Allocation:
        allocation = self.allocations[id] = Allocation(id)
        self.allocation_counts[allocation.status] += 1
        return allocation

    def drop_allocation(self, allocation: Allocation) -> None:
        self.ledger.settle(allocation, self.jobs.get(allocation.job or ""), self.recorded)
        self._charge(allocation, -1)
        self._link(allocation, None, None)
        del self.allocations[allocation.id]
        self.job_tokens.pop(allocation.job_token or "", None)
        self._recomputed(allocation, None)

    def recompute_allocation(self, allocation: Allocation) -> None:
        report, placement = allocation.report, allocation.placement
        where = report.data if report else placement
        if allocation.placed and placement:
            job_id: str | None = allocation.placed.subject
            task: str | None = placement.task
        else:
            job_id = allocation.named_job.data.job if allocation.named_job else None
            task = allocation.named_task.data.task if allocation.named_task else None
        node = self.nodes.get(where.node) if where else None
        job = self.jobs.get(job_id) if job_id else None
        status = _status(allocation, node, job)
        task = job.group(task).name if job else task
        former_job, profile = allocation.job, derive_profile(allocation, job, task)

        if (
            node
            and where
            and status in _UNDER_WAY
            and allocation.status in _UNDER_WAY
            and (allocation.node, former_job, allocation.task) == (node.id, job_id, task)
            and allocation.resources == where.resources
            and allocation.profile == profile
        ):
            self._progress(allocation, node, job, status)
        else:
            self._charge(allocation, -1)
            self._link(allocation, None if allocation.end else node, job_id)
            if where:
                allocation.node, allocation.resources = where.node, where.resources
            allocation.task, allocation.status, allocation.profile = task, status, profile
            allocation.parked = bool(status == "lost" and node and node.parks_whole(allocation))
            allocation.attempt_state = allocation.derive_attempt_state()
            self._charge(allocation, 1)
        self._recomputed(allocation, former_job)

    def book(self, allocation: Allocation) -> None:
        """Bring the ledger in step with a new placement, report or end."""
        if allocation.job in self.jobs:
            self.ledger.book(allocation, self.jobs[allocation.job])

    def learn(self, job: Job, seconds: float) -> None:
        self.run_times.learn(job, seconds)
        for changes in self._work_watchers:
            changes.learned[job.account] = None

    def recompute_job(self, job: Job) -> None:
        for group in job.groups.values() if job.waiting and job.launched and job.is_sized else ():
            self.recompute_group(job, group)
        status = job.derive_status()
        if status != job.status:
            self.job_counts[job.status] -= 1
            self.job_counts[status] += 1
            job.status = status
            if status == "running" and not job.has_started:
                job.has_started = True
                if job.id in self.dependants:
                    dependencies.job_started(self, job)
            if job.committed is not None or status == "admitted":
                self._commit(job, -1)
                job.committed = job.derive_commitment()
                self._commit(job, 1)
        if job.derive_waits() != job.waits:
            job.waits = not job.waits
            self.waiting_jobs += 1 if job.waits else -1
        for changes in self._work_watchers:
            changes.jobs[job.id] = None

    def recompute_group(self, job: Job, group: Group) -> None:
        if change := job.derive_waiting(group) - group.waiting:
            group.waiting += change
            job.waiting += change
            queue = self.queues.get(job.queue)
            if queue and queue.counts_waiting:
                queue.count_waiting(job, change)
            while queue:
                add(queue.pending, group.task.resources.units, change)
                queue = queue.parent

    def set_reserved(self, job: Job, reserved: ReservedRoom | None) -> None:
        self._count_reserved(job, -1)
        job.reserved = reserved
        self._count_reserved(job, 1)
        if reserved:
            self.reserving[job.id] = job
        else:
            self.reserving.pop(job.id, None)
        self.recompute_job(job)

    def update_job(self, job: Job, priorities: Priorities, time_limit: float, held: bool) -> None:
        """Without a budget, this costs the same however many tasks the job has."""
        if job.id in self.attempts and (priorities, time_limit) != (job.priorities, job.time_limit):
            for changes in self._work_watchers:
                changes.updated[job.id] = None
        queue = self.queues.get(job.queue)
        self._commit(job, -1)
        if queue and job.active:
            queue.charge(job, job.allocated, -1)
        job.priorities, job.priority = priorities, priorities.shared
        has_new_limit, job.time_limit, job.held = time_limit != job.time_limit, time_limit, held
        for purse in queue.purses if queue and has_new_limit else ():
            for allocation in filter(attrgetter("active"), self.attempts_of(job.id)):
                purse.count(job, allocation, -1)
                purse.count(job, allocation, 1)
        job.committed = job.derive_commitment()
        self._commit(job, 1)
        if queue and job.active:
            queue.charge(job, job.allocated, 1)

    def open_purses(self) -> None:
        """Give the queues their budgets, and count what runs against those."""
        self.purses = {}
        for path, queue in self.queues.items():
            queue.purses = queue.parent.purses if queue.parent else ()
            if queue.spec.budget:
                self.purses[path] = Purse(path, queue.spec.budget, self.ledger)
                queue.purses += (self.purses[path],)
        for job in self.jobs.values() if self.purses else ():
            for purse in (
                self.queues[job.queue].purses if job.active and job.queue in self.queues else ()
            ):
                for allocation in filter(attrgetter("active"), self.attempts_of(job.id)):
                    purse.count(job, allocation, 1)

    def stop_attempts(self, job: Job) -> None:
        """Mark all of a finished job's tasks as stopping. They keep their room, so only counts
        change.
        """
        for allocation in self.attempts.get(job.id, {}).values():
            if allocation.status in _UNDER_WAY and allocation.node:
                self._progress(allocation, self.nodes[allocation.node], job, "stopping")
                for changes in self._work_watchers:
                    changes.allocations[allocation.id] = None
        if job.allocated and (queue := self.queues.get(job.queue)):
            queue.mark_leaving(job, minus(job.allocated, job.leaving))
        job.leaving = job.allocated.copy()

    def charge_job(self, job: Job, sign: int) -> None:
        """Add or subtract all that a job counts for in its queues. Call it before and after
        changing them.
        """
        queue = self.queues.get(job.queue)
        if queue is None:
            return
        queue.open_jobs += 0 if job.outcome else sign
        self._commit(job, sign)
        self._count_reserved(job, sign)
        if job.waiting:
            queue.count_waiting(job, sign * job.waiting)
            pending = job.demand({name: group.waiting for name, group in job.groups.items()})
            for ancestor in queue.lineage():
                add(ancestor.pending, pending, sign)
        if job.active:
            queue.charge(job, job.allocated, sign)
            queue.mark_leaving(job, job.leaving, sign)

    def count_attempt(self, job: Job, allocation: Allocation, sign: int) -> None:
        """Count an allocation among its job's tasks, and charge it to the job's queues."""
        group, attempt_state = job.group(allocation.task), allocation.attempt_state
        if job.submission.data.pods:
            job.launched = True
        job.counts[attempt_state] += sign
        group.counts[attempt_state] += sign
        if allocation.placement and job.holds_index(attempt_state):
            index = allocation.placement.index
            if holders := group.taken.pop(index, 0) + sign:
                group.taken[index] = holders
                group.freed.pop(index, None)
                if sign > 0 and job.spec.on_failure == "continue":
                    group.latest[index] = allocation.id
            else:
                group.freed[index] = None
        if attempt_state == "lost":
            if sign > 0:
                group.lost[allocation.id] = allocation
            else:
                del group.lost[allocation.id]
        if allocation.status in ACTIVE:
            units, leaving = allocation.resources.units, allocation.status == "stopping"
            job.active += sign
            add(job.allocated, units, sign)
            if leaving:
                add(job.leaving, units, sign)
            if queue := self.queues.get(job.queue):
                queue.charge(job, units, sign)
                for purse in queue.purses:
                    purse.count(job, allocation, sign)
                if leaving:
                    queue.mark_leaving(job, units, sign)

    def adopt(self, job: Job, allocation: Allocation) -> None:
        """Count an allocation that was reported before its job was known."""
        allocation.task = job.group(allocation.task).name
        self.count_attempt(job, allocation, 1)
        self.ledger.book(allocation, job)
        if allocation.profile is None:
            allocation.profile = derive_profile(allocation, job, allocation.task)
            if allocation.profile and allocation.active and allocation.node:
                self.census.add(allocation.profile, allocation.node)

    def _progress(
        self, allocation: Allocation, node: Node, job: Job | None, status: AllocationState
    ) -> None:
        """A fast path for the commonest change, which alters the counts but not the resources."""
        self.allocation_counts[allocation.status] -= 1
        self.allocation_counts[status] += 1
        former, allocation.status = allocation.attempt_state, status
        allocation.attempt_state = allocation.derive_attempt_state()
        if job:
            for counts in (job.counts, job.group(allocation.task).counts):
                counts[former] -= 1
                counts[allocation.attempt_state] += 1
        elif not (allocation.job or allocation.resources.gpu):
            return
        node.cached_layout = None
        for changes in self.watchers:
            changes.nodes[node.id] = None

    def _link(self, allocation: Allocation, node: Node | None, job: str | None) -> None:
        id = allocation.id
        if (former := self.nodes.get(allocation.node or "")) and former is not node:
            former.allocations.pop(id, None)
        if node:
            node.allocations[id] = allocation
        if job != allocation.job:
            if allocation.job:
                del self.attempts[allocation.job][id]
                if not self.attempts[allocation.job]:
                    del self.attempts[allocation.job]
            if job:
                self.attempts.setdefault(job, {})[id] = allocation
            allocation.job = job

    def _charge(self, allocation: Allocation, sign: int) -> None:
        self.allocation_counts[allocation.status] += sign
        if allocation.node is None:
            return
        # One that has ended can outlive its node in memory.
        if node := self.nodes.get(allocation.node):
            for changes in self.watchers:
                changes.nodes[node.id] = None
        if node and allocation.status in ACTIVE:
            units = allocation.resources.units
            node.cached_layout = None
            if allocation.profile:
                self.census.add(allocation.profile, node.id, sign)
            if allocation.job:
                node.tasks += sign
                node.exclusive_tasks += sign * allocation.exclusive
                add(node.allocated, units, sign)
                add(self.allocated, units, sign)
            else:
                node.foreign_tasks += sign
                add(node.occupied, units, sign)
                add(self.occupied, units, sign)
        if allocation.job and (job := self.jobs.get(allocation.job)):
            self.count_attempt(job, allocation, sign)
            if sign > 0 or allocation.placement is None:
                self.recompute_group(job, job.group(allocation.task))

    def _recomputed(self, allocation: Allocation, former_job: str | None) -> None:
        if former_job != allocation.job and former_job in self.jobs:
            self.ledger.unbook(allocation, self.jobs[former_job])
            self.recompute_job(self.jobs[former_job])
        if allocation.job in self.jobs:
            self.recompute_job(job := self.jobs[allocation.job])
            if (job.awaited or job.followers) and allocation.index is not None:
                dependencies.tasks_changed(self, job, [allocation.index])
        for changes in self._work_watchers:
            changes.allocations[allocation.id] = None

    def _commit(self, job: Job, sign: int) -> None:
        if job.committed and (queue := self.queues.get(job.queue)):
            queue.commit(job, job.committed, sign)

    def _count_reserved(self, job: Job, sign: int) -> None:
        if job.reserved and job.queue in self.queues:
            self.queues[job.queue].reserve(
                job, job.reserved.demand, sign, job.reserved.is_nomination
            )


def derive_profile(allocation: Allocation, job: Job | None, task: str | None) -> Profile | None:
    if pod := allocation.report and allocation.report.data.pod:
        return profile_of(cluster_realm(pod.cluster), pod.labels, pod.apart)
    return job.profile(job.group(task).task) if job else None


def _status(allocation: Allocation, node: Node | None, job: Job | None) -> AllocationState:
    if allocation.end:
        return allocation.end.data.outcome
    if node is None or not node.keeps(allocation):
        return "lost"
    if allocation.dismissal or allocation.stop_requested:
        return "stopping"
    if job.outcome if job else allocation.job_archived:
        return "stopping"
    if allocation.progress and allocation.progress.newer_than(allocation.report):
        return allocation.progress.data.status
    return "running" if allocation.report else "placed"
