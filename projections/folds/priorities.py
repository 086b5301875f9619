"""How far the priority that a job asks for counts against other users' jobs."""

from typing import Any

from allotd.events.commands import JobSubmitted, JobUpdated
from allotd.events.record import Record
from allotd.projections.editions import Since
from allotd.projections.state.cluster import State
from allotd.projections.state.jobs import Job
from allotd.projections.state.posters import is_admins
from allotd.projections.state.priorities import Priorities

_ORDINARY = Priorities(0, 0, 0)


def first_priorities(state: State, record: Record[JobSubmitted]) -> Priorities:
    spec = record.data
    if not (spec.priority or spec.nice):
        return _ORDINARY
    return _granting(state, record, spec, Priorities(spec.priority, spec.nice, 0))


def new_priorities(state: State, job: Job, record: Record[JobUpdated]) -> Priorities:
    change, priorities = record.data, job.priorities
    if change.priority is not None:
        priorities = priorities._replace(asked=change.priority, nice=change.nice or 0)
    elif change.nice is not None:
        priorities = priorities._replace(nice=change.nice)
    else:
        return priorities
    return _granting(state, record, job.spec, priorities)


def in_new_queue(state: State, job: Job, record: Record[JobUpdated]) -> Priorities:
    """What one queue granted does not carry over to another."""
    anew = _granting(state, record, job.spec, job.priorities._replace(granted=0))
    return anew._replace(granted=min(anew.granted, job.priorities.granted))


def _granting(
    state: State, record: Record[Any], spec: JobSubmitted, wish: Priorities
) -> Priorities:
    """An admin's word counts in full. A submitter's counts up to the queue's `max_priority`, or to
    what the job was granted before.
    """
    wanted = max(wish.asked, wish.own, 0)
    if state.edition < Since.RAISED_PRIORITY_NEEDS_A_GRANT or spec.pods or _is_admin(state, record):
        return wish._replace(granted=wanted)
    queue = state.queues.get(spec.queue)
    limits = [each.spec.max_priority for each in queue.lineage()] if queue else []
    allowed = min((limit for limit in limits if limit is not None), default=0)
    return wish._replace(granted=max(wish.granted, min(wanted, allowed)))


def _is_admin(state: State, record: Record[Any]) -> bool:
    """Only a simulation's jobs come with no token, and their priorities are meant."""
    is_simulated = not (record.job_token or record.session or record.principal in state.tokens)
    return is_simulated or is_admins(state, record)
