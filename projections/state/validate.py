"""Recounts every total and index from scratch, and compares."""

from collections import Counter
from collections.abc import Iterable

from allotd.events.quantities import WHOLE_GPU
from allotd.projections.projection import State
from allotd.projections.state.allocations import Allocation
from allotd.projections.state.devices import lay_out
from allotd.projections.state.footprints import Footprints
from allotd.projections.state.jobs import Job
from allotd.projections.state.queues import Queue
from allotd.projections.state.totals import Tally, total


class BooksError(AssertionError):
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
    _same_counts("allocations", state.allocation_counts, (each.status for each in everything))
    _same_counts("parked", state.parking.by_principal, (r.principal for _, r in state.parking))
    _same("holders", set(state.holders), {job.id for job in state.jobs.values() if job.hold})
    _same("removed", set(state.removed_nodes), set(state.nodes) - {node.id for node in existing})

    by_node: dict[str, list[Allocation]] = {id: [] for id in state.nodes}
    by_job: dict[str, list[Allocation]] = {}
    for allocation in everything:
        _same(f"standing of {allocation.id}", allocation.standing, allocation.derive_standing())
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
    footprints = Footprints()
    for job in state.jobs.values():
        footprints.count_unarchived(job.owner, job.excess_bytes, 1)
        footprints.count_unfinished(job.owner, job.excess_bytes, 0 if job.outcome else 1)
    _same("footprints", state.footprints, footprints)
    for id, here in by_node.items():
        _validate_node(state, id, here)
    by_queue: dict[str, list[Job]] = {path: [] for path in state.queues}
    for job in state.jobs.values():
        _validate_job(job, by_job.get(job.id, []))
        for queue in state.queues[job.queue].lineage() if job.queue in state.queues else ():
            by_queue[queue.path].append(job)
    for path, jobs in by_queue.items():
        _validate_queue(state.queues[path], jobs, by_job)


def _validate_node(state: State, id: str, here: list[Allocation]) -> None:
    node = state.nodes[id]
    tasks = [each for each in here if each.active and each.job]
    _same(f"status of {id}", node.status, node.derive_status())
    _same(f"allocations on {id}", set(node.allocations), {each.id for each in here})
    _same(f"active on {id}", [each.active for each in here], [node.keeps(each) for each in here])
    _same(f"tasks on {id}", node.tasks, len(tasks))
    _same(f"allocated on {id}", node.allocated, _sum(tasks))
    _same(f"occupied on {id}", node.occupied, _sum(e for e in here if e.active and not e.job))
    _same(f"devices of {id}", node.layout, lay_out(node.capacity.gpu // WHOLE_GPU, here))


def _validate_job(job: Job, attempts: list[Allocation]) -> None:
    _same_counts(f"tasks of {job.id}", job.counts, (each.standing for each in attempts))
    for name, group in job.groups.items():
        own = [each for each in attempts if each.task == name]
        what = f"group {name} of {job.id}"
        _same_counts(what, group.counts, (each.standing for each in own))
        _same(f"waiting in {what}", group.waiting, job.derive_waiting(group))
        _same(f"lost in {what}", set(group.lost), {e.id for e in own if e.standing == "lost"})
        holding = (e.index for e in own if e.placement and e.standing not in ("failed", "void"))
        _same_counts(f"indexes of {what}", group.taken, holding)
    _same(f"waiting in {job.id}", job.waiting, sum(each.waiting for each in job.groups.values()))
    _same(f"allocated to {job.id}", job.allocated, _sum(each for each in attempts if each.active))
    _same(f"leaving {job.id}", job.leaving, _sum(e for e in attempts if e.status == "stopping"))
    if job.committed is not None:
        _same(f"minimum of {job.id}", job.committed, job.demand(job.next_tasks()))
    _same(f"status of {job.id}", job.status, job.derive_status())
    _same(f"commitment of {job.id}", job.committed, job.derive_commitment())
    if job.outcome:
        running = [each.id for each in attempts if each.active and each.status != "stopping"]
        _same(f"still running for {job.id}", running, [])


def _validate_queue(queue: Queue, jobs: list[Job], by_job: dict[str, list[Allocation]]) -> None:
    def active(among: Iterable[Job]) -> list[Allocation]:
        return [each for job in among for each in by_job.get(job.id, ()) if each.active]

    def load(among: list[Job]) -> Tally:
        return total([_sum(active(among)), *(job.committed or {} for job in among)])

    def by_priority(among: list[Job]) -> dict[int, Tally]:
        levels = {job.priority for job in among}
        loads = {level: load([job for job in among if job.priority == level]) for level in levels}
        return {level: tally for level, tally in loads.items() if tally}

    def claimed(among: list[Job]) -> Tally:
        return total(job.hold.demand for job in among if job.hold and job.hold.claim)

    own = [job for job in jobs if job.queue == queue.path]
    accounts = {job.account for job in jobs} if queue.spec.user_max else set()
    by_account = {one: _sum(active(job for job in jobs if job.account == one)) for one in accounts}
    capped: dict[str | None, list[Job]] = {}
    for job in jobs:
        for key in queue.caps_on(job):
            capped.setdefault(key, []).append(job)
    under_caps = {key: by_priority(among) for key, among in capped.items()}
    claimed_under_caps = {key: claimed(among) for key, among in capped.items()}
    waiting = (job.demand({g.name: g.waiting for g in job.groups.values()}) for job in jobs)
    recounted = {
        "allocated": _sum(active(jobs)),
        "leaving": _sum(each for each in active(jobs) if each.status == "stopping"),
        "non_preemptible": _sum(active(job for job in jobs if not job.spec.preemptible)),
        "pending": total(waiting),
        "committed": total(job.committed for job in jobs if job.committed),
        "held": total(job.hold.demand for job in jobs if job.hold),
        "claimed": claimed(jobs),
        "claimed_under_caps": {key: tally for key, tally in claimed_under_caps.items() if tally},
        "by_account": {key: tally for key, tally in by_account.items() if tally},
        "by_priority": by_priority(own),
        "under_caps": {key: levels for key, levels in under_caps.items() if levels},
        "open_jobs": sum(not job.outcome for job in own),
    }
    for field, expected in recounted.items():
        _same(f"{field} of queue {queue.path}", getattr(queue, field), expected)


def _sum(allocations: Iterable[Allocation]) -> Tally:
    return total(allocation.resources for allocation in allocations)


def _same_counts(what: str, kept: object, members: Iterable[object]) -> None:
    assert isinstance(kept, dict)
    _same(what, {key: count for key, count in kept.items() if count}, dict(Counter(members)))


def _same(what: str, kept: object, recounted: object) -> None:
    if kept != recounted:
        raise BooksError(f"{what}: the books have {kept}, and a recount gives {recounted}")
