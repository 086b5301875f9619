"""Which limit of a queue is in the way, and whose use it counts."""

from collections.abc import Hashable
from functools import cached_property

from allotd.events.quantities import to_number
from allotd.projections.explain.cause import Cause
from allotd.projections.fit import quotas
from allotd.projections.fit.feasibility import is_infeasible, waits_for_more_than_room
from allotd.projections.fit.funds import Funds
from allotd.projections.fit.gate import Gate
from allotd.projections.fit.requests import PlacementRequest
from allotd.projections.fit.scratch_table import ScratchTable
from allotd.projections.fit.task_classes import task_class_of
from allotd.projections.fit.waiting import requests_of
from allotd.projections.state.jobs import Job
from allotd.projections.state.queues import copy_queues
from allotd.projections.state.quotas import Breach, UnguaranteedRoom
from allotd.projections.state.totals import Totals

# This bounds the work of one answer. Admitted jobs beyond this many kinds are assumed to be
# schedulable.
_KINDS_EXAMINED = 500


class Limits:
    """Serves any number of questions about one state at one time."""

    def __init__(self, table: ScratchTable, now: float) -> None:
        self._table, self._state, self._now = table, table.state, now
        self.funds = Funds(table.state, now)

    def in_the_way(self, job: Job, demand: Totals, usable: list[Job]) -> Cause | None:
        """The quota that blocks `demand`, for a job that may use the reservations of `usable`."""
        state = self._state
        queue = state.queues[job.queue]
        if found := quotas.breach(queue, job, demand, reserved=False):
            return _over(found, "holds")
        gated = job.status == "pending" and "enqueue" in state.config.actions
        if gated and any(queue.quotas_on(job)):
            found, _ = self._gate.judge(job, demand)
            if found:
                return _over(found, "holds or has been promised")
        if any(ancestor.reserved for ancestor in queue.lineage()):
            queue = copy_queues(state.queues)[job.queue]
            for other in usable:
                if other.reserved:
                    queue.reserve(other, other.reserved.demand, -1, nominated=False)
            if found := quotas.breach(queue, job, demand):
                cause = _over(found, "holds or has reserved")
                cause.reason = "reserved"
                return cause
        return None

    @cached_property
    def _gate(self) -> Gate:
        """The gate as `enqueue` sees it, without the admitted jobs that can't start."""
        queues = copy_queues(self._state.queues)
        unschedulable: dict[Hashable, bool] = {}
        for job in self._state.jobs.values():
            if job.committed and job.not_before <= self._now:
                kind = _kind(job)
                if kind not in unschedulable and len(unschedulable) < _KINDS_EXAMINED:
                    unschedulable[kind] = self._is_unschedulable(job)
                if unschedulable.get(kind) or self.funds.shortfall(job, job.committed):
                    queues[job.queue].commit(job, job.committed, -1)
        return Gate(self._state, queues)

    def _is_unschedulable(self, job: Job) -> bool:
        groups = requests_of(job)
        requests = (PlacementRequest(self._table, job, group) for group in groups)
        return bool(groups) and all(
            is_infeasible(each) or waits_for_more_than_room(each) for each in requests
        )


def numbers_of(found: Breach) -> dict[str, float | str]:
    name, quota = found.resource, found.quota
    return {
        "queue": quota.queue,
        "limit": quota.KEY,
        "resource": name,
        "max": to_number(name, found.limit),
        "used": to_number(name, found.used),
        "wanted": to_number(name, found.wanted),
        **({"user": quota.scope} if quota.scope else {}),
    }


def _over(found: Breach, verb: str) -> Cause:
    quota, amounts = found.quota, (found.wanted, found.used, found.limit)
    wanted, used, most = (quota.describe(found.resource, units) for units in amounts)
    if found.is_queue_max:
        problem = f"queue {quota.queue} {verb} {used} and its max is {most}"
    elif isinstance(quota, UnguaranteedRoom):
        problem = (
            f"other queues' guarantees leave {most} for non-preemptible work in queue "
            f"{quota.queue}, and such work {verb} {used} of that"
        )
    else:
        subject = quota.SUBJECT.format(quota.scope)
        problem = f"{subject} {verb} {used} in queue {quota.queue}, whose {quota.TITLE} is {most}"
    return Cause("queue_max", f"It wants {wanted}, but {problem}", numbers_of(found))


def _kind(job: Job) -> Hashable:
    groups = tuple(
        (task_class_of(job, each), each.waiting, each.task.min_available)
        for each in job.groups.values()
    )
    return groups, job.minimum, job.queue, quotas.quota_key(None, job)
