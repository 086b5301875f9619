"""Folds of events about people."""

from allotd.events.record import Applied, Record
from allotd.events.users import UserDisabled, UserEnabled, UserSignedIn
from allotd.projections.state.cluster import State


def signed_in(state: State, record: Record[UserSignedIn]) -> Applied:
    state.users.begin(record)
    return "applied"


def disabled(state: State, record: Record[UserDisabled]) -> Applied:
    user = state.users.of(record.subject)
    user.disabling, user.void_before = record, record.seq
    for job in state.jobs.values():
        if job.user == record.subject and not (job.held or job.outcome):
            job.held_with_user = True
            state.update_job(job, job.priorities, job.time_limit, held=True)
            state.recompute_job(job)
    return "applied"


def enabled(state: State, record: Record[UserEnabled]) -> Applied:
    """Whoever next signs in under the name at a provider is then taken to be its bearer."""
    if not state.users.is_disabled(record.subject):
        return "superseded"
    user = state.users.of(record.subject)
    user.disabling = user.known_as = None
    for job in state.jobs.values():
        if job.held_with_user and job.user == record.subject:
            job.held_with_user = False
            state.update_job(job, job.priorities, job.time_limit, held=False)
            state.recompute_job(job)
    return "applied"
