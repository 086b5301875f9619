"""Audits a decision against the state just before it.

`allotd log verify` does this to a whole log, and the writer to each decision before its commit.
"""

from typing import Any

from allotd.events import decisions
from allotd.events.commands import JobSubmitted
from allotd.events.data import DAEMON, Decision
from allotd.events.record import Record
from allotd.projections.audit import people
from allotd.projections.audit.applying import applying
from allotd.projections.audit.pending import PendingState
from allotd.projections.event_types import EVENT_TYPES
from allotd.projections.state.cluster import State

_NONE = frozenset[str]()


def violations(state: State, record: Record[Any]) -> list[str]:
    """What is wrong with the record, if it is a decision. Call it before applying the record."""
    return violations_after(PendingState(state), record)


def violations_after(pending: PendingState, record: Record[Any]) -> list[str]:
    """The same, for a decision that follows others in a commit."""
    data = record.data
    audits = EVENT_TYPES[type(data)].audits
    if not isinstance(data, Decision):
        if isinstance(data, JobSubmitted):
            return list(people.may_submit(pending, record)) if record.session else []
        if record.principal != DAEMON or not audits:
            return []
    elif record.source != DAEMON:
        return [f"a decision has the source {record.source!r}"]
    fields = _NONE
    if data.ABOUT == "job":
        job = pending.state.jobs.get(record.subject)
        if job is None:
            return [f"job {record.subject} is unknown"]
        if (outcome := pending.outcome(job)) and not isinstance(data, decisions.JobArchived):
            return [f"job {job.id} has already {outcome}"]
        fields = job.job_class.fields
    found: list[str] = []
    for audit in applying(audits, pending.edition, fields):
        found += audit(pending, record)
    return found
