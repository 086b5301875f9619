"""Which events a request may log, judged by its own token at its place in the log."""

from collections import ChainMap
from typing import Any, NamedTuple

from allotd.daemon.writer.lookups import Recall
from allotd.events.commands import JobSubmitted, StopRequested
from allotd.events.data import DAEMON, Fact
from allotd.events.decisions import JobPlaced, TokenIssued, TokenRevoked
from allotd.events.envelope import Event
from allotd.events.errors import Forbidden, Unauthenticated, Unprocessable
from allotd.events.facts import AllocationReported
from allotd.events.record import Record
from allotd.projections.projection import State

Token = Record[TokenIssued]
"""The record that issued a token. A name can be issued again, so the name alone is not enough."""


class _Tie(NamedTuple):
    """The job that an allocation belongs to, and the nodes it was placed or reported on."""

    job: str
    task: str | None
    nodes: tuple[str | None, ...]


class Permissions:
    """Sees the state, and the records ahead in the same commit, which are not applied yet."""

    def __init__(self, state: State, recall: Recall) -> None:
        self._state, self._recall = state, recall
        self._accepted: dict[tuple[str, str], Any] = {}
        self._batch: dict[tuple[str, str], Any] = {}
        self._ahead = ChainMap(self._batch, self._accepted)

    def begin_batch(self, token: Token | None) -> None:
        """Forget the last batch, unless it was accepted, and refuse a token that is revoked."""
        self._batch.clear()
        if token is None:
            return
        current = self._state.tokens.get(token.subject)
        if not current or current.seq != token.seq or ("revoked", token.subject) in self._ahead:
            raise Unauthenticated("the token has been revoked")

    def accept_batch(self) -> None:
        self._accepted.update(self._batch)

    def note(self, record: Record[Any]) -> None:
        """Follow a record that changes who may do what."""
        data, subject = record.data, record.subject
        if isinstance(data, AllocationReported):
            self._note_report(record)
        elif isinstance(data, JobSubmitted):
            self._batch["owner", subject] = record.principal
        elif isinstance(data, JobPlaced):
            for each in data.allocations:
                self._batch["tie", each.id] = _Tie(subject, each.task, (each.node, each.node))
        elif isinstance(data, TokenRevoked):
            self._batch["revoked", subject] = True

    def check(self, token: Token, event: Event) -> None:
        name, role = token.subject, token.data.role
        if role == "admin":
            if event.source == DAEMON and event.data.ABOUT != "token":
                raise Forbidden(f"the `source` {DAEMON} is the daemon's own")
            return
        if event.source is not None and event.source.partition("/")[0] != name:
            raise Forbidden(f"`source` must be {name}, or start with {name}/")
        if role == "agent":
            self._check_agent(token.data.node, event)
        elif role == "submitter":
            self._check_submitter(name, event)
        else:
            raise Forbidden(f"the role {role} may not post events")

    def _check_agent(self, node: str | None, event: Event) -> None:
        data = event.data
        if not isinstance(data, Fact):
            raise Forbidden(f"the role agent may post facts, and {event.type} is a command")
        if node is None:
            return
        bound = f"this token is bound to the node {node}"
        if data.ABOUT == "node":
            if event.subject != node:
                raise Forbidden(f"{bound}, and can't speak for {event.subject}")
            return
        tie = self._tie(event.subject)
        if not (node in tie.nodes if tie else event.subject.startswith(f"{node}/")):
            raise Forbidden(
                f"{bound}: {event.subject} was not placed there, "
                f"and is not a foreign allocation whose id starts with {node}/"
            )
        if isinstance(data, AllocationReported):
            if data.node != node:
                raise Forbidden(f"{bound}, and can't report `data.node` {data.node}")
            job, task = (tie.job, tie.task) if tie else (None, None)
            if data.job not in (None, job) or data.task not in (None, task):
                raise Forbidden(f"{bound}, and can't tie an allocation to a `job` or `task`")

    def _check_submitter(self, name: str, event: Event) -> None:
        if isinstance(event.data, JobSubmitted):
            if event.data.user is not None:
                raise Forbidden("only an admin may submit a job for another `user`")
            return
        if isinstance(event.data, StopRequested):
            tie = self._tie(event.subject)
            if tie is None or self._owner(tie.job) != name:
                raise Forbidden(f"{event.subject} is not a task of a job that {name} submitted")
        elif event.data.ABOUT != "job":
            raise Forbidden(
                f"the role submitter may submit and change jobs, but not post {event.type}"
            )
        elif (owner := self._owner(event.subject)) is None:
            raise Unprocessable(f"there is no job {event.subject}")
        elif owner != name:
            raise Forbidden(f"the job {event.subject} belongs to {owner}")

    def _owner(self, id: str) -> str | None:
        if job := self._state.jobs.get(id):
            return job.owner
        return self._ahead.get(("owner", id)) or self._recall.owners.get(id)

    def _tie(self, id: str) -> _Tie | None:
        tie: _Tie | None = self._batch.get(("tie", id)) or self._accepted.get(("tie", id))
        if tie:
            return tie
        if allocation := self._state.allocations.get(id):
            placed_on = allocation.placement.node if allocation.placement else None
            nodes = (allocation.node, placed_on)
            return _Tie(allocation.job, allocation.task, nodes) if allocation.job else None
        last = self._recall.summaries.get(id)
        return _Tie(last.job, last.task, (last.node, None)) if last and last.job else None

    def _note_report(self, record: Record[AllocationReported]) -> None:
        """A report can tie an allocation to a job, or move one that is tied."""
        report, tie = record.data, self._tie(record.subject)
        if not (tie or report.job):
            return
        known = self._state.allocations.get(record.subject)
        if tie is None and report.job:
            self._batch["tie", record.subject] = _Tie(report.job, report.task, (report.node, None))
        elif tie and record.newer_than(known.report if known else None):
            placed_on = tie.nodes[1]
            job = tie.job if placed_on else report.job or tie.job
            self._batch["tie", record.subject] = _Tie(job, tie.task, (report.node, placed_on))
