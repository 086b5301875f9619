"""Recounts every total and index from scratch, and compares."""

from collections import Counter
from collections.abc import Iterable

from msgspec.structs import astuple

from allotd.events.quantities import WHOLE_GPU
from allotd.projections.state.allocations import Allocation
from allotd.projections.state.census import Census
from allotd.projections.state.cluster import State, derive_profile
from allotd.projections.state.devices import lay_out
from allotd.projections.state.footprints import Footprints
from allotd.projections.state.jobs import Job
from allotd.projections.state.queues import Queue
from allotd.projections.state.quotas import ScopeUsage
from allotd.projections.state.totals import Totals, add_under, total


class StateError(AssertionError):
    """The running totals disagree with a recount. This is a bug, never bad input."""


def validate(state: State) -> None:
    everything = list(state.allocations.values())
    active = [each for each in everything if each.active]
    existing = [node for node in state.nodes.values() if node.exists]
    _same("capacity", state.capacity, total(node.capacity for node in existing))
    _same("allocated", state.allocated, _sum(each for each in active if each.job))
    _same("occupied", state.occupied, _sum(each for each in active if not each.job))
    _same_counts("nodes", state.node_counts, (node.status for node in state.nodes.values()))
    _same_counts("jobs", state.job_counts, (job.status for job in state.jobs.values()))
    _same("waiting", state.waiting_jobs, sum(job.derive_waits() for job in state.jobs.values()))
    _same_counts("allocations", state.allocation_counts, (each.status for each in everything))
    _same_counts("parked", state.parking.by_principal, (r.principal for _, r in state.parking))
    _same("holders", set(state.reserving), {job.id for job in state.jobs.values() if job.reserved})
    _same("removed", set(state.removed_nodes), set(state.nodes) - {node.id for node in existing})

    by_node: dict[str, list[Allocation]] = {id: [] for id in state.nodes}
    by_job: dict[str, list[Allocation]] = {}
    for allocation in everything:
        _same(
            f"attempt state of {allocation.id}",
            allocation.attempt_state,
            allocation.derive_attempt_state(),
        )
        if allocation.node and not allocation.end:
            by_node[allocation.node].append(allocation)
            parked = state.nodes[allocation.node].parks_whole(allocation)
            _same(f"whether {allocation.id} is parked", allocation.parked, parked)
        if allocation.job:
            by_job.setdefault(allocation.job, []).append(allocation)
    _same(
        "attempts",
        {job: set(attempts) for job, attempts in state.attempts.items()},
        {job: {each.id for each in attempts} for job, attempts in by_job.items()},
    )
    _validate_census(state, active)
    footprints = Footprints()
    for job in state.jobs.values():
        footprints.count_unarchived(job.owner, job.excess_bytes, 1)
        footprints.count_unfinished(job.owner, job.excess_bytes, 0 if job.outcome else 1)
    named = (digest for job in state.jobs.values() for digest in job.spec.attachments())
    _same_counts("attachments", state.attachments, named)
    _same("footprints", state.footprints, footprints)
    for id, here in by_node.items():
        _validate_node(state, id, here)
    by_queue: dict[str, list[Job]] = {path: [] for path in state.queues}
    for job in state.jobs.values():
        _validate_job(job, by_job.get(job.id, []))
        for queue in state.queues[job.queue].lineage() if job.queue in state.queues else ():
            by_queue[queue.path].append(job)
    for path, jobs in by_queue.items():
        _validate_queue(state.queues[path], jobs)
        if purse := state.purses.get(path):
            running = {a.id for job in jobs for a in by_job.get(job.id, ()) if a.active}
            _same(f"running on the budget of {path}", set(purse.running), running)


def _validate_census(state: State, active: list[Allocation]) -> None:
    census = Census()
    for each in active:
        profile = derive_profile(each, state.jobs.get(each.job or ""), each.task)
        _same(f"profile of {each.id}", each.profile, profile)
        if profile:
            census.add(profile, each.node or "")
    _same("census", state.census.contents, census.contents)


def _validate_node(state: State, id: str, here: list[Allocation]) -> None:
    node = state.nodes[id]
    tasks = [each for each in here if each.active and each.job]
    _same(f"status of {id}", node.status, node.derive_status())
    _same(f"allocations on {id}", set(node.allocations), {each.id for each in here})
    _same(f"active on {id}", [each.active for each in here], [node.keeps(each) for each in here])
    _same(f"tasks on {id}", node.tasks, len(tasks))
    _same(f"foreign on {id}", node.foreign_tasks, sum(e.active and not e.job for e in here))
    _same(f"exclusive on {id}", node.exclusive_tasks, sum(each.exclusive for each in tasks))
    _same(f"allocated on {id}", node.allocated, _sum(tasks))
    _same(f"occupied on {id}", node.occupied, _sum(e for e in here if e.active and not e.job))
    _same(
        f"devices of {id}",
        node.layout,
        lay_out(node.capacity.gpu // WHOLE_GPU, here, node.unhealthy_devices),
    )


def _validate_job(job: Job, attempts: list[Allocation]) -> None:
    _same_counts(f"tasks of {job.id}", job.counts, (each.attempt_state for each in attempts))
    for name, group in job.groups.items():
        own = [each for each in attempts if each.task == name]
        what = f"group {name} of {job.id}"
        _same_counts(what, group.counts, (each.attempt_state for each in own))
        _same(f"waiting in {what}", group.waiting, job.derive_waiting(group))
        _same(f"lost in {what}", set(group.lost), {e.id for e in own if e.attempt_state == "lost"})
        holding = (e.index for e in own if e.placement and job.holds_index(e.attempt_state))
        _same_counts(f"indexes of {what}", group.taken, holding)
        _same(f"freed in {what}", set(group.freed), group.launches.keys() - group.taken.keys())
    _same(f"waiting in {job.id}", job.waiting, sum(each.waiting for each in job.groups.values()))
    _same(f"active in {job.id}", job.active, sum(each.active for each in attempts))
    _same(f"allocated to {job.id}", job.allocated, _sum(each for each in attempts if each.active))
    _same(f"leaving {job.id}", job.leaving, _sum(e for e in attempts if e.status == "stopping"))
    if job.committed is not None:
        _same(f"minimum of {job.id}", job.committed, job.demand(job.next_tasks()))
    _same(f"status of {job.id}", job.status, job.derive_status())
    _same(f"commitment of {job.id}", job.committed, job.derive_commitment())
    if job.outcome:
        running = [each.id for each in attempts if each.active and each.status != "stopping"]
        _same(f"still running for {job.id}", running, [])


def _validate_queue(queue: Queue, jobs: list[Job]) -> None:
    """Jobs' own totals have been checked already."""
    own = [job for job in jobs if job.queue == queue.path]
    by_priority: dict[int, Totals] = {}
    for job in own:
        add_under(by_priority, job.priority, total([job.allocated, job.committed or {}]), 1)
    waiting = (job.demand({g.name: g.waiting for g in job.groups.values()}) for job in jobs)
    counts_waiting = queue.spec.user_max_waiting is not None
    recounted = {
        "allocated": total(job.allocated for job in jobs),
        "leaving": total(job.leaving for job in jobs),
        "pending": total(waiting),
        "committed": total(job.committed for job in jobs if job.committed),
        "reserved": total(job.reserved.demand for job in jobs if job.reserved),
        "nominated": total(job.nomination.demand for job in jobs if job.nomination),
        "by_priority": by_priority,
        "waiting_by_user": total({j.account: j.waiting} for j in jobs if counts_waiting),
        "open_jobs": sum(not job.outcome for job in own),
    }
    for field, expected in recounted.items():
        _same(f"{field} of queue {queue.path}", getattr(queue, field), expected)
    non_preemptible = _usage_of([job for job in own if not job.spec.preemptible], ScopeUsage())
    _same(
        f"non-preemptible work of {queue.path}",
        astuple(queue.non_preemptible),
        astuple(non_preemptible),
    )
    by_scope = {key: astuple(usage) for key, usage in queue.by_scope.items()}
    _same(f"quotas of queue {queue.path}", by_scope, _usage_by_scope(queue, jobs))


def _usage_by_scope(queue: Queue, jobs: list[Job]) -> dict[tuple[str, str], object]:
    usages: dict[tuple[str, str], ScopeUsage] = {}
    for kind in queue.scoped_quotas:
        for job in jobs:
            if (scope := kind.scope_of(job)) is not None:
                _usage_of([job], usages.setdefault((kind.KEY, scope), kind.USAGE()))
    return {key: astuple(usage) for key, usage in usages.items() if not usage.is_empty}


def _usage_of(jobs: list[Job], usage: ScopeUsage) -> ScopeUsage:
    for job in jobs:
        if job.active:
            usage.charge(job, job.allocated, 1)
            usage.mark_leaving(job, job.leaving, 1)
        if job.committed:
            usage.commit(job, job.committed, 1)
        if job.nomination:
            usage.nominate(job, job.nomination.demand, 1)
    return usage


def _sum(allocations: Iterable[Allocation]) -> Totals:
    return total(allocation.resources for allocation in allocations)


def _same_counts(what: str, kept: object, members: Iterable[object]) -> None:
    assert isinstance(kept, dict)
    _same(what, {key: count for key, count in kept.items() if count}, dict(Counter(members)))


def _same(what: str, kept: object, recounted: object) -> None:
    if kept != recounted:
        raise StateError(f"{what}: the state has {kept}, and a recount gives {recounted}")
