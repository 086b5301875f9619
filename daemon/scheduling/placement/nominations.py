"""Places nominated jobs in the room that was evicted for them, before any action runs.

A nomination that can no longer be met is released.
"""

from allotd.daemon.scheduling.cycle import Cycle
from allotd.daemon.scheduling.placement import placing
from allotd.daemon.scheduling.preemption.dry_run import DryRun, TooCostly
from allotd.events.decisions import JobReleased
from allotd.projections.fit.exclusive import granted_demand
from allotd.projections.fit.gangs import Binding, demand_of, surroundings_allow
from allotd.projections.fit.node_table import Location
from allotd.projections.fit.quotas import breach
from allotd.projections.state.jobs import Job

# Checking a nomination visits every task on its nodes, so one cycle visits only this many.
_TASKS_PER_CYCLE = 10_000


def take_up(cycle: Cycle) -> None:
    """A nomination is checked again when its nodes change, or if a quota could be in its way."""
    state, table, due = cycle.state, cycle.table, cycle.caches.due_nominations
    for job in state.reserving.values() if cycle.changes else ():
        if job.nomination and job.queue in state.queues:
            limited = state.queues[job.queue].purses or any(state.queues[job.queue].quotas_on(job))
            if limited or not cycle.changes.rows.isdisjoint(table.reserved_rows(job)):
                due[job.id] = None
    work = 0
    for id in list(due):
        if work > _TASKS_PER_CYCLE:
            cycle.wake(cycle.now)
            return
        del due[id]
        if (nominee := state.reserving.get(id)) and nominee.nomination:
            if cycle.backlog.classes_of(id):
                _take_up(cycle, nominee)
            work += sum(_crowd(cycle, row) for row in set(table.reserved_rows(nominee)))


def _crowd(cycle: Cycle, row: int) -> int:
    node = cycle.state.nodes.get(cycle.table.ids[row])
    return len(cycle.table.reserved[row]) + (len(node.allocations) if node else 0)


def _take_up(cycle: Cycle, job: Job) -> None:
    bindings = placing.own_slots(cycle, job)
    whole = job.is_gang and job.below_minimum
    requests = [bindings] if whole else [[binding] for binding in bindings]
    left = [request for request in requests if not _place(cycle, job, request, whole)]
    if len(left) < len(requests):
        cycle.backlog.drop(job.id)
    elif not _is_still_possible(cycle, job, bindings, whole):
        cause = "the room that it was nominated for is no longer enough"
        cycle.decide(job.id, JobReleased(cause), halt=True)
        cycle.backlog.drop(job.id)


def _place(cycle: Cycle, job: Job, bindings: list[Binding], whole: bool) -> bool:
    request = cycle.request_for(job, None if whole else bindings[0].group)
    demand, queue = demand_of(bindings), cycle.queues[job.queue]
    if len(bindings) != request.size or not (whole or cycle.unplaced(job, bindings[0].group)):
        return False
    if breach(queue, job, granted_demand(cycle.table, bindings), reserved=False):
        return False
    if not (_still_allowed(cycle, job, bindings) and cycle.affords(request, bindings)):
        return False
    savepoint = cycle.table.savepoint()
    _ignore_reserved_room(cycle, bindings, nominations_too=True)
    fits = placing.take_exactly(cycle, bindings)
    cycle.table.rollback(savepoint)
    if fits:
        # The table already counts the nominated room as taken, and the placement keeps it so.
        for binding in bindings:
            cycle.taken_up.setdefault(binding.location.row, []).append(binding)
        queue.reserve(job, demand, -1, nominated=True)
        cycle.admit(job)  # It is pending again if it ran only by a report, and that task is lost.
        cycle.place(request, bindings)
    return fits


def _ignore_reserved_room(cycle: Cycle, bindings: list[Binding], nominations_too: bool) -> None:
    """Each nomination on a node has its own victims, so none has to wait for another's."""
    for row in dict.fromkeys(binding.location.row for binding in bindings):
        for job, resources, devices in cycle.table.reserved[row]:
            if nominations_too or cycle.state.jobs[job].reservation:
                cycle.table.take(resources, Location(row, devices), -1)
        for binding in cycle.taken_up.get(row, ()) if nominations_too else ():
            cycle.table.take(binding.task_class.resources, binding.location)


def _still_allowed(cycle: Cycle, job: Job, bindings: list[Binding]) -> bool:
    """Labels can change, and so can where other tasks are."""
    if not surroundings_allow(cycle.table, job, bindings):
        return False
    rows: dict[str, list[int]] = {}
    for binding in bindings:
        rows.setdefault(binding.group, []).append(binding.location.row)
    for group, own in rows.items():
        request = cycle.request_for(job, group)
        if not request.allowed(request.parts[0], None)[own].all():
            return False
    if request.domain_label is None:
        return True
    domains = cycle.table.labels.domains(request.domain_label).numbers
    return len(set(domains[[binding.location.row for binding in bindings]].tolist())) == 1


def _is_still_possible(cycle: Cycle, job: Job, bindings: list[Binding], whole: bool) -> bool:
    """Whether the slots will be free once all that is stopping has ended."""
    if whole and len(bindings) != cycle.request_for(job, None).size:
        return False
    if not cycle.affords(cycle.request_for(job, None if whole else bindings[0].group), bindings):
        return False
    if not all(
        _still_allowed(cycle, job, each)
        for each in ([bindings] if whole else [[s] for s in bindings])
    ):
        return False
    cycle.running.sync()
    savepoint = cycle.table.savepoint()
    _ignore_reserved_room(cycle, bindings, nominations_too=False)
    dry_run = DryRun(cycle, whole_gangs=False)
    try:
        roomy = all(
            dry_run.room(binding.location.row).bears(binding.task_class, binding.location)
            for binding in bindings
        )
        demand = granted_demand(cycle.table, bindings)
        return roomy and not dry_run.breach(job, demand, nominated=demand_of(bindings))
    except TooCostly:
        return True  # It is looked at again as its victims end.
    finally:
        cycle.table.rollback(savepoint)
