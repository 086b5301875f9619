"""Moves finished work and removed nodes out of memory once the config's `retention` has passed."""

import math

from allotd.daemon.scheduling.cache.timers import Timers
from allotd.daemon.scheduling.cycle import EFFORT_PER_STEP, Cycle
from allotd.events.decisions import AllocationArchived, JobArchived, NodeArchived
from allotd.events.times import to_datetime
from allotd.projections.state.allocations import Allocation
from allotd.projections.state.cluster import Changes
from allotd.projections.state.jobs import Job
from allotd.projections.state.nodes import Node
from allotd.projections.views.entities import cancelled_indices, finish_time, measures_of

_RECHECK_SECONDS = 60


class Archiver:
    """The timers hold when each thing became idle, so a new `retention` needs no new timers."""

    def __init__(self) -> None:
        self._jobs, self._allocations, self._nodes = Timers(), Timers(), Timers()

    def follow(self, cycle: Cycle, changes: Changes) -> None:
        state = cycle.state
        for id in changes.jobs:
            job = state.jobs.get(id)
            if job and job.finished is not None:
                busy = job.counts["starting"] or job.counts["running"] or job.counts["leaving"]
                # Imported history finished long ago, and would otherwise be archived as soon as it
                # arrived.
                since = max(job.finished, job.submission.recorded)
                self._jobs.set(id, math.inf if busy else min(since, cycle.now))
        for id in changes.allocations:
            allocation = state.allocations.get(id)
            if allocation is None or allocation.active or allocation.job in state.jobs:
                self._allocations.set(id, math.inf)
            else:
                since = min(allocation.end.recorded, cycle.now) if allocation.end else cycle.now
                self._allocations.set(id, self._allocations.get(id, since))
        for id in changes.nodes:
            node = state.removed_nodes.get(id)
            idle = node and node.removal and node.is_forgettable and node.removal.recorded
            self._nodes.set(id, min(idle, cycle.now) if idle else math.inf)

    def run(self, cycle: Cycle) -> None:
        state, retention = cycle.state, cycle.config.retention
        if retention == math.inf:
            return
        for id in self._jobs.expired(cycle.now - retention, EFFORT_PER_STEP // 4):
            _archive_job(cycle, state.jobs[id])
            if cycle.is_full:
                break
        for id in self._allocations.expired(cycle.now - retention, EFFORT_PER_STEP // 2):
            allocation = state.allocations[id]
            node = None if allocation.end else state.nodes.get(allocation.node or "")
            if allocation.job not in state.jobs and not (node and node.parks(allocation.report)):
                cycle.decide(id, _summary(allocation))
        gone = list(self._nodes.expired(cycle.now - retention, EFFORT_PER_STEP // 2))
        reserved = _reserved_nodes(cycle) if gone else ()
        for id in gone:
            if id in reserved:
                self._nodes.set(id, cycle.now + _RECHECK_SECONDS)
            else:
                cycle.decide(id, _node_summary(state.nodes[id]))
        # A little late, so that rounding can't make it early.
        cycle.wake(
            min(self._jobs.next_at, self._allocations.next_at, self._nodes.next_at)
            + retention
            + 1e-5
        )


def _archive_job(cycle: Cycle, job: Job) -> None:
    attempts = cycle.state.attempts_of(job.id)
    finished = finish_time(job, attempts)
    # The last of them to end changes the job, which sets its timer again.
    if any(each.active for each in attempts) or job.outcome is None or finished is None:
        return
    for allocation in attempts:
        cycle.decide(allocation.id, _summary(allocation))
    summary = JobArchived(
        status=job.outcome,
        finished=to_datetime(finished),
        started=to_datetime(min(each.started for each in attempts)) if attempts else None,
        message=job.message,
        priority=job.priorities.own,
        time_limit=job.time_limit if job.time_limit < math.inf else None,
        failures=job.failures,
        succeeded=job.counts["succeeded"],
        failed=job.failed_tasks,
        cause=job.cause,
        cancelled=cancelled_indices(job),
        user=job.user,
        cancelled_by=job.cancelled_by,
        allocations=tuple(each.id for each in attempts),
    )
    cycle.decide(job.id, summary)


def _reserved_nodes(cycle: Cycle) -> set[str]:
    rooms = (job.reserved for job in cycle.state.reserving.values())
    return {slot.node for reserved in rooms if reserved for slot in reserved.slots}


def _node_summary(node: Node) -> NodeArchived:
    removal = node.removal
    assert removal is not None
    removed = to_datetime(removal.time)
    return NodeArchived(removed, removal.source, removal.id, node.capacity, node.labels)


def _summary(allocation: Allocation) -> AllocationArchived:
    return AllocationArchived(
        status=allocation.end.data.outcome if allocation.end else "lost",
        resources=allocation.resources,
        node=allocation.node,
        job=allocation.job,
        task=allocation.task,
        index=allocation.index,
        devices=allocation.pinned_devices,
        started=to_datetime(allocation.started) if allocation.started < math.inf else None,
        ended=to_datetime(allocation.end.time) if allocation.end else None,
        exit_code=allocation.exited.data.exit_code if allocation.exited else None,
        message=allocation.noted.data.message if allocation.noted else None,
        cause=allocation.cause,
        restarts=allocation.restarts,
        number=allocation.number,
        steps=allocation.steps,
        step_status=allocation.step_status,
        **measures_of(allocation.end.data if allocation.end else None),
    )
