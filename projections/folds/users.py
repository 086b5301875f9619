"""Folds of events about people."""

from allotd.events.record import Applied, Record
from allotd.events.users import UserDisabled, UserEnabled, UserSignedIn
from allotd.projections.state.cluster import State
from allotd.projections.state.jobs import Job


def signed_in(state: State, record: Record[UserSignedIn]) -> Applied:
    state.users.begin(record)
    return "applied"


def disabled(state: State, record: Record[UserDisabled]) -> Applied:
    user = state.users.of(record.subject)
    user.disabling, user.void_before = record, record.seq
    for job in state.jobs.values():
        if job.user == record.subject and not (job.held or job.outcome):
            _hold_with_user(state, job, held=True)
    return "applied"


def enabled(state: State, record: Record[UserEnabled]) -> Applied:
    """Whoever next signs in under the name at a provider is then taken to be its bearer."""
    if not state.users.is_disabled(record.subject):
        return "superseded"
    user = state.users.of(record.subject)
    user.disabling = user.known_as = None
    for job in state.jobs.values():
        if job.held_with_user and job.user == record.subject:
            _hold_with_user(state, job, held=False)
    return "applied"


def _hold_with_user(state: State, job: Job, *, held: bool) -> None:
    job.held_with_user = held
    state.update_job(job, job.priorities, job.time_limit, held=held)
    state.recompute_job(job)
