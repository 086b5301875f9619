"""Checks of sign-ins, of what those who signed in submitted, and of budgets."""

from collections.abc import Iterator

from allotd.events.commands import JobSubmitted
from allotd.events.data import DAEMON
from allotd.events.decisions import JobPlaced
from allotd.events.record import Record
from allotd.events.users import UserSignedIn
from allotd.projections.audit.pending import PendingState, demand_of
from allotd.projections.audit.placements import STAMPING_SECONDS
from allotd.projections.state.posters import is_admins, names_of


def was_vouched_for(pending: PendingState, record: Record[UserSignedIn]) -> Iterator[str]:
    state, name, issuer = pending.state, record.subject, record.data.issuer
    if record.principal == DAEMON:
        if not (state.config.oidc and state.config.oidc.issuer == issuer):
            yield f"{issuer} is not the config's provider"
    elif (token := state.tokens.get(record.principal)) is None or token.data.role != "login":
        yield f"{record.principal} may not vouch for anyone"
    if name == "root" or state.users.is_disabled(name):
        yield f"{name} may not sign in"


def may_submit(pending: PendingState, record: Record[JobSubmitted]) -> Iterator[str]:
    state, directory = pending.state, pending.state.directory
    if state.users.has_ended(record.as_user, record.session or 0):
        yield f"the session of {record.as_user} has ended"
    names = names_of(state, record, directory)
    if not is_admins(state, record) and (path := directory.closed_to(names, record.data.queue)):
        yield f"{record.as_user} is not among the submitters of {path}"


def within_budget(pending: PendingState, record: Record[JobPlaced]) -> Iterator[str]:
    """Overdue tasks use a little more between the decision and its stamp, which is allowed for."""
    job = pending.state.jobs[record.subject]
    queue = pending.state.queues.get(job.queue)
    for purse in queue.purses if queue else ():
        if (key := ("spare", purse.path)) not in pending.worked_out:
            pending.worked_out[key] = purse.spare(record.recorded)
        held, placed = pending.state.queues[purse.path].allocated, pending.promised[purse.path]
        demand = demand_of(record.data.allocations)
        for name, spare in pending.worked_out[key].items():
            seconds = placed.get(name, 0) + demand.get(name, 0) * (job.time_limit + job.grace)
            slack = (held.get(name, 0) + 1) * STAMPING_SECONDS
            if demand.get(name) and seconds > spare / 1e6 + slack:
                yield f"job {job.id} could overdraw the {name} hours of queue {purse.path}"
