"""Who posted a record, as far as rights go. Checks, folds and audits all ask here."""

from typing import Any

from allotd.events.record import Record
from allotd.projections.state.cluster import State
from allotd.projections.state.users import Directory


def is_admins(state: State, record: Record[Any], directory: Directory | None = None) -> bool:
    """A `directory` stands in for that of the state, while a new config is not yet applied."""
    if record.job_token:
        return False
    if record.session:
        groups = state.users.groups_in(record.session)
        return (directory or state.directory).is_admin(record.as_user or "", groups)
    token = state.tokens.get(record.principal)
    return token is not None and token.data.role == "admin"


def groups_of(state: State, record: Record[Any]) -> tuple[str, ...]:
    """The groups that were vouched for. A job token has those of its job."""
    if job := state.job_of(record.job_token or ""):
        return job.member_of
    return state.users.groups_in(record.session)


def user_of(state: State, record: Record[Any]) -> str | None:
    if record.session or record.job_token:
        return record.as_user
    token = state.tokens.get(record.principal)
    return token.data.user if token else None


def names_of(state: State, record: Record[Any], directory: Directory) -> set[str]:
    """The entries of a queue's `submitters` that stand for the poster."""
    principal, user = record.principal, user_of(state, record)
    names = directory.names_of(user, groups_of(state, record)) if user else set()
    if record.session:
        # A listed name that is some token's means that token, and not a user who is called so.
        return names - {user} if user and state.identities.is_anothers(user) else names
    if job := state.job_of(record.job_token or ""):
        token = state.tokens.get(principal)
        if token and state.identities.of_token(token) != job.identity:
            return names | {job.account}
    return names | {principal}
