"""Whether more work stays under every quota."""

from collections.abc import Hashable

from allotd.projections.state.cluster import State
from allotd.projections.state.jobs import Job
from allotd.projections.state.queues import Queue
from allotd.projections.state.quotas import SCOPED_QUOTAS, Amounts, Breach, Quota
from allotd.projections.state.totals import Totals, add, minus, total


def breach(queue: Queue, job: Job, demand: Totals, *, reserved: bool = True) -> Breach | None:
    """The first quota that placing `demand` now would exceed.

    With `reserved`, room that is reserved for other jobs counts as used.
    """
    for quota in queue.quotas_on(job) if queue.binds(job) else ():
        used = _used(quota, job) if reserved else quota.usage.allocated
        if found := quota.breach(used, job, demand):
            return found
    return None


def beyond_quotas(state: State) -> dict[str, Breach]:
    """The waiting jobs that a quota would stop, however many nodes there were."""
    found, used = dict[str, Breach](), dict[Hashable, Totals]()
    waiting = (job for job in state.jobs.values() if job.waiting and not (job.held or job.blockers))
    for job in sorted(waiting, key=lambda job: (job.reserved is None, -job.priority, job.seq)):
        queue = state.queues.get(job.queue)
        quotas = [*queue.quotas_on(job)] if queue and queue.binds(job) else []
        demand = job.demand(job.next_tasks()) if quotas else {}
        totals = [used.setdefault(each.id, dict(each.usage.allocated)) for each in quotas]
        pairs = list(zip(quotas, totals, strict=True))
        if stop := next(filter(None, (q.breach(sum_, job, demand) for q, sum_ in pairs)), None):
            found[job.id] = stop
        else:
            for quota, sum_ in pairs:
                add(sum_, quota.usage.cost(job, demand))
    return found


def headroom(queue: Queue, job: Job) -> Totals:
    """The least that any quota leaves the job of each resource that it limits."""
    least: Totals = {}
    for quota in queue.quotas_on(job):
        for name, left in quota.headroom(_used(quota, job)).items():
            least[name] = min(least.get(name, left), left)
    return least


def never_allowed(queue: Queue, job: Job, demand: Totals) -> Breach | None:
    """The first quota that `demand` would exceed even in an idle queue."""
    for quota in queue.quotas_on(job):
        if found := quota.breach({}, job, demand):
            return found._replace(used=quota.usage.allocated.get(found.resource, 0))
    return None


def quota_key(queue: Queue | None, job: Job) -> Hashable:
    """Jobs of one queue with equal keys and equal demands are blocked by the same quotas."""
    if queue is None or not queue.binds(job):
        return job.spec.preemptible
    return *(kind.scope_of(job) for kind in SCOPED_QUOTAS), has_fixed_cost(queue, job)


def has_fixed_cost(queue: Queue, job: Job) -> bool:
    """Whether a quota counts something of the job other than the resources that it asks for."""
    return any(quota.usage.cost(job, {}) for quota in queue.quotas_on(job))


def _used(quota: Quota, job: Job) -> Amounts:
    usage = quota.usage
    return (
        total([usage.allocated, _reserved_for_others(quota, job)])
        if usage.reserved
        else usage.allocated
    )


def _reserved_for_others(quota: Quota, job: Job) -> Amounts:
    """A job with a reservation ignores the others, or two under one max would block each other."""
    usage = quota.usage
    if job.reserved is None:
        return usage.reserved
    if job.nomination:
        return minus(usage.nominated, usage.cost(job, job.nomination.demand))
    return usage.nominated
