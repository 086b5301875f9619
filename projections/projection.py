"""Cluster state: the log, folded."""

from collections.abc import Callable
from typing import Any

from allotd.events import commands, decisions, facts
from allotd.events.config import Config
from allotd.events.record import Outcome, Record
from allotd.projections.folds import allocations, clock, cluster, jobs, nodes
from allotd.projections.folds.allocations import Fold
from allotd.projections.history.trend import Trend
from allotd.projections.state.cluster import Books
from allotd.projections.state.jobs import Job


def _while_open(change: Callable[[Books, Job, Record[Any]], None]) -> Fold:
    """Nothing changes a job that has finished."""

    def fold(books: Books, record: Record[Any]) -> Outcome:
        job = books.jobs.get(record.subject)
        if job is None or job.outcome:
            return "superseded"
        change(books, job, record)
        books.settle_job(job)
        return "applied"

    return fold


FOLDS: dict[type, Fold] = {
    facts.NodeRegistered: nodes.registered,
    facts.NodeUpdated: nodes.updated,
    facts.NodeRemoved: nodes.removed,
    facts.AllocationReported: allocations.reported,
    facts.AllocationStatus: allocations.status,
    facts.AllocationEnded: allocations.ended,
    commands.JobSubmitted: jobs.submitted,
    commands.JobUpdated: _while_open(jobs.updated),
    commands.JobCancelled: _while_open(jobs.cancelled),
    commands.StopRequested: allocations.stop_requested,
    commands.NodeCordoned: nodes.cordoned,
    commands.NodeDrained: nodes.cordoned,
    commands.NodeUncordoned: nodes.uncordoned,
    Config: cluster.config_changed,
    decisions.JobAdmitted: _while_open(jobs.admitted),
    decisions.JobPlaced: _while_open(jobs.placed),
    decisions.JobReserved: _while_open(jobs.reserved),
    decisions.JobClaimed: _while_open(jobs.claimed),
    decisions.JobReleased: _while_open(jobs.released),
    decisions.JobRetrying: _while_open(jobs.retrying),
    decisions.JobRequeued: _while_open(jobs.requeued),
    decisions.JobHeld: _while_open(jobs.held),
    decisions.JobFinished: _while_open(jobs.finished),
    decisions.JobArchived: jobs.archived,
    decisions.AllocationPreempted: allocations.preempted,
    decisions.AllocationDismissed: allocations.dismissed,
    decisions.AllocationArchived: allocations.archived,
    decisions.NodeLost: nodes.lost,
    decisions.NodeReturned: nodes.returned,
    decisions.NodeArchived: nodes.archived,
    decisions.TokenIssued: cluster.token_issued,
    decisions.TokenRevoked: cluster.token_revoked,
    decisions.RulesAdopted: cluster.rules_adopted,
    decisions.ClockStepped: clock.stepped,
}


class State(Books):
    def __init__(self) -> None:
        super().__init__()
        self.trend = Trend()
        self.set_back: list[tuple[int, float]] = []
        """The `seq` and time of each record that set the clock back."""

    def apply(self, record: Record[Any]) -> Outcome:
        if record.recorded >= self.trend.due:
            self.trend.advance(self, record.recorded)
        elif record.recorded < self.recorded and isinstance(record.data, decisions.ClockStepped):
            self.trend = Trend(began=record.recorded)
            self.set_back.append((record.seq, record.recorded))
        self.seq, self.recorded = record.seq, record.recorded
        for id, removal in record.archived.nodes.items() if record.archived else ():
            if id not in self.nodes:
                nodes.recall(self, id, removal, record)
        return FOLDS[type(record.data)](self, record)
