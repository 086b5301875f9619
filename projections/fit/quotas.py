"""Whether more work stays under a queue's limits."""

from collections.abc import Iterator, Mapping
from typing import Literal, NamedTuple

from allotd.events.quantities import Resources
from allotd.projections.state.jobs import Job
from allotd.projections.state.queues import Queue
from allotd.projections.state.totals import Tally, minus, total

Limit = Literal["max", "user_max", "non_preemptible_max"]


class Breach(NamedTuple):
    queue: str
    limit: Limit
    resource: str
    most: int
    used: int
    wanted: int


def limits_on(queue: Queue, job: Job) -> Iterator[tuple[Queue, Limit, Resources, Tally]]:
    """Each limit that binds a job of this queue, with what is allocated under it."""
    for member in queue.lineage():
        spec = member.spec
        if spec.max.units:
            yield member, "max", spec.max, member.allocated
        if spec.user_max.units:
            yield member, "user_max", spec.user_max, member.by_account.get(job.account, {})
        if spec.non_preemptible_max.units and not job.spec.preemptible:
            yield member, "non_preemptible_max", spec.non_preemptible_max, member.non_preemptible


def over(
    queue: Queue, limit: Limit, bound: Resources, used: Mapping[str, int], demand: Mapping[str, int]
) -> Breach | None:
    for resource, most in bound.items():
        wanted, taken = demand.get(resource, 0), used.get(resource, 0)
        if wanted and taken + wanted > most:
            return Breach(queue.path, limit, resource, most, taken, wanted)
    return None


def breach(queue: Queue, job: Job, demand: Tally, *, holds: bool = True) -> Breach | None:
    """The first limit that placing `demand` now would pass.

    Room held for others counts as used. A job with a reservation yields only to claims, so that
    two reservations under one max never wait for each other.
    """
    for member, limit, bound, used in limits_on(queue, job):
        if holds and member.held:
            used = total([used, _held_against(member, limit, job)])
        if found := over(member, limit, bound, used, demand):
            return found
    return None


def never_allowed(queue: Queue, job: Job, demand: Tally) -> Breach | None:
    """The first limit that `demand` would pass even in an idle queue."""
    for member, limit, bound, used in limits_on(queue, job):
        if found := over(member, limit, bound, {}, demand):
            return found._replace(used=used.get(found.resource, 0))
    return None


def claimed_under(queue: Queue, limit: Limit, job: Job) -> Tally:
    """What evictions are freeing for the jobs that share this limit with this one."""
    if limit == "max":
        return queue.claimed
    return queue.claimed_under_caps.get(job.account if limit == "user_max" else None, {})


def _held_against(queue: Queue, limit: Limit, job: Job) -> Tally:
    if job.hold is None and limit == "max":
        return queue.held
    claimed = claimed_under(queue, limit, job)
    return minus(claimed, job.hold.demand) if job.hold and job.hold.claim else claimed
