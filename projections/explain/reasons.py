"""Waiting jobs, counted by why they wait."""

from collections.abc import Collection, Hashable, Iterable
from itertools import islice
from operator import attrgetter
from random import Random

from msgspec import Struct

from allotd.projections.explain.why import Explainer
from allotd.projections.fit.waiting import request_key
from allotd.projections.state.cluster import State
from allotd.projections.state.jobs import Job
from allotd.projections.views import Reason
from allotd.projections.views.bridges import Wait
from allotd.projections.wording import describe_breach

# Bounds on the work, however long the backlog. Past either, a random sample is counted.
MOST_JOBS = 2000
MOST_DIAGNOSES = 100

_FOR_WANT_OF_NODES = {
    "no_node_fits",
    "resources",
    "fragmentation",
    "gang",
    "neighbours",
    "window",
    "reserved",
}
_seq, _waits = attrgetter("submission.seq"), attrgetter("waits")


class ReasonCount(Struct):
    """`example` is the id of a recent one, which is likely to wait on."""

    reason: Reason | None
    jobs: int
    example: str


class Waiting(Struct):
    """If fewer are `examined` than there are `jobs`, the counts are estimates from a sample."""

    jobs: int
    examined: int
    reasons: list[ReasonCount]


def waiting_by_reason(explainer: Explainer) -> Waiting:
    waiting = [job for job in explainer.state.jobs.values() if _waits(job)]
    for most in (MOST_JOBS, MOST_DIAGNOSES):
        examined = waiting if len(waiting) <= most else Random(0).sample(waiting, most)
        kinds = _by_kind(explainer.state, examined)
        if len(kinds) <= MOST_DIAGNOSES:
            break
    by_reason: dict[Reason | None, list[Job]] = {}
    for alike in kinds:
        by_reason.setdefault(explainer.why(alike[0]).reason, []).extend(alike)
    reasons = [
        ReasonCount(reason, round(len(jobs) * len(waiting) / len(examined)), max(jobs, key=_seq).id)
        for reason, jobs in by_reason.items()
    ]
    return Waiting(len(waiting), len(examined), sorted(reasons, key=lambda count: -count.jobs))


def reasons_of(explainer: Explainer, jobs: Iterable[Job]) -> dict[str, Reason | None]:
    """The reason for each of these jobs that is waiting, up to a bound on their variety."""
    kinds = islice(_by_kind(explainer.state, filter(_waits, jobs)), MOST_DIAGNOSES)
    found = ((explainer.why(alike[0]).reason, alike) for alike in kinds)
    return {job.id: reason for reason, alike in found for job in alike}


def waits_of(explainer: Explainer, jobs: Iterable[Job]) -> dict[str, Wait]:
    """The same, for an autoscaler too. More nodes are no help to a job that a quota stops."""
    found, state = dict[str, Wait](), explainer.state
    for alike in islice(_by_kind(state, filter(_waits, jobs)), MOST_DIAGNOSES):
        why = explainer.why(alike[0])
        needs_nodes = why.reason in _FOR_WANT_OF_NODES
        for job in alike:
            is_limited = needs_nodes and state.queues[job.queue].binds(job)
            if is_limited and (breach := explainer.beyond_quotas.get(job.id)):
                found[job.id] = Wait("queue_max", describe_breach(breach), False)
            else:
                found[job.id] = Wait(why.reason, why.message, needs_nodes)
    return found


def _by_kind(state: State, jobs: Iterable[Job]) -> Collection[list[Job]]:
    kinds: dict[Hashable, list[Job]] = {}
    for job in jobs:
        kinds.setdefault(_kind(state, job), []).append(job)
    return kinds.values()


def _kind(state: State, job: Job) -> Hashable:
    """Jobs with equal keys wait for the same reason. A job that has run or been held gets its own
    key.
    """
    if job.held or job.blockers:
        return job.held, job.held_with_user
    if job.reserved or job.not_before or job.blocked or any(job.counts.values()):
        return job.id
    return job.status, request_key(state, job, None)
