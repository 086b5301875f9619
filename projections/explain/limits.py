"""Which limit of a queue is in the way, and whose use it counts."""

from collections.abc import Hashable
from functools import cached_property

from allotd.events.quantities import describe, to_number
from allotd.projections.explain.cause import Cause
from allotd.projections.fit import quotas
from allotd.projections.fit.feasibility import is_infeasible, is_stranded
from allotd.projections.fit.gangs import Party
from allotd.projections.fit.gate import Gate
from allotd.projections.fit.node_table import NodeTable
from allotd.projections.fit.task_classes import shape_of
from allotd.projections.fit.waiting import asks
from allotd.projections.state.jobs import Job
from allotd.projections.state.queues import copy_queues

LIMIT_WORDS = {
    "max": "max",
    "user_max": "max for one user",
    "non_preemptible_max": "max for non-preemptible work",
}
# A bound on one answer's work. Admitted jobs of any further kind are taken to be able to start.
_KINDS_EXAMINED = 500


class Limits:
    """Serves any number of questions about one state at one time."""

    def __init__(self, table: NodeTable, now: float) -> None:
        self._table, self._state, self._now = table, table.state, now

    def in_the_way(self, party: Party, usable: list[Job]) -> Cause | None:
        """`usable` are the jobs whose reservations the party may use."""
        job, state, demand = party.job, self._state, party.demand
        queue = state.queues[job.queue]
        if found := quotas.breach(queue, job, demand, holds=False):
            return _over(job, found, "holds")
        gated = job.status == "pending" and "enqueue" in state.config.actions
        if gated and any(quotas.limits_on(queue, job)):
            found, _ = self._gate.judge(job, demand)
            if found:
                return _over(job, found, "holds or has been promised")
        if any(member.held for member in queue.lineage()):
            queue = copy_queues(state.queues)[job.queue]
            for other in usable:
                if other.hold:
                    queue.hold(other, other.hold.demand, -1, claim=False)
            if found := quotas.breach(queue, job, demand):
                cause = _over(job, found, "holds or has reserved")
                cause.reason = "reserved"
                return cause
        return None

    @cached_property
    def _gate(self) -> Gate:
        """The gate as `enqueue` sees it: admitted jobs that can't start do not fill it."""
        queues = copy_queues(self._state.queues)
        stalled: dict[Hashable, bool] = {}
        for job in self._state.jobs.values():
            if job.committed and job.not_before <= self._now:
                kind = _kind(job)
                if kind not in stalled and len(stalled) < _KINDS_EXAMINED:
                    stalled[kind] = self._is_stalled(job)
                if stalled.get(kind):
                    queues[job.queue].commit(job, job.committed, -1)
        return Gate(self._state, queues)

    def _is_stalled(self, job: Job) -> bool:
        groups = asks(job)
        parties = (Party(self._table, job, group) for group in groups)
        return bool(groups) and all(is_infeasible(each) or is_stranded(each) for each in parties)


def numbers_of(job: Job, found: quotas.Breach) -> dict[str, float | str]:
    name = found.resource
    return {
        "queue": found.queue,
        "limit": found.limit,
        "resource": name,
        "max": to_number(name, found.most),
        "used": to_number(name, found.used),
        "wanted": to_number(name, found.wanted),
        **({"user": job.account} if found.limit == "user_max" else {}),
    }


def _over(job: Job, found: quotas.Breach, verb: str) -> Cause:
    wanted, used, most = (
        describe(found.resource, units) for units in (found.wanted, found.used, found.most)
    )
    if found.limit == "max":
        problem = f"queue {found.queue} {verb} {used} and its max is {most}"
    else:
        holder = f"user {job.account}" if found.limit == "user_max" else "non-preemptible work"
        limit = LIMIT_WORDS[found.limit]
        problem = f"{holder} {verb} {used} in queue {found.queue}, whose {limit} is {most}"
    return Cause("queue_max", f"It wants {wanted}, but {problem}", numbers_of(job, found))


def _kind(job: Job) -> Hashable:
    groups = tuple(
        (shape_of(job, each), each.waiting, each.task.min_available) for each in job.groups.values()
    )
    return groups, job.minimum, job.queue, job.spec.within, job.spec.preemptible
