"""Checks commands against state, and against the events ahead of them that are not applied yet."""

from collections import ChainMap
from typing import Any

from allotd.daemon.writer.lookups import Recall
from allotd.events import commands, facts
from allotd.events.config import Config
from allotd.events.decisions import JobPlaced, TokenIssued, TokenRevoked
from allotd.events.errors import Conflict, Forbidden, NotFound, Unprocessable
from allotd.events.record import Record
from allotd.events.times import describe_duration
from allotd.projections.projection import State
from allotd.projections.state.jobs import Job
from allotd.projections.state.queues import Queue, build_queues, longest_time_limit

_QUEUES = ("queues", "")


class Checker:
    def __init__(self, state: State, recall: Recall) -> None:
        self._state, self._recall = state, recall
        self._accepted: dict[tuple[str, str], Any] = {}
        self._batch: dict[tuple[str, str], Any] = {}
        self._ahead = ChainMap(self._batch, self._accepted)
        self._queues = state.queues

    def begin_batch(self) -> None:
        """Forget the last batch, unless it was accepted."""
        self._batch.clear()
        self._queues = self._accepted.get(_QUEUES, self._state.queues)

    def accept_batch(self) -> None:
        self._accepted.update(self._batch)

    def note_decision(self, record: Record[Any]) -> None:
        if isinstance(record.data, JobPlaced) and record.data.lenders:
            loans = self._accepted.setdefault(("loans", record.subject), {})
            loans |= dict.fromkeys(record.data.lenders, record.time)

    def check(self, record: Record[Any]) -> None:
        subject, data, principal = record.subject, record.data, record.principal
        match data:
            case facts.AllocationReported():
                if data.node in self._state.nodes or ("node", data.node) in self._ahead:
                    self._batch["allocation", subject] = True
            case facts.AllocationEnded():
                self._batch["allocation", subject] = True
            case facts.AllocationStatus() | facts.NodeUpdated():
                pass
            case commands.JobSubmitted():
                self._check_submission(subject, data, principal)
            case facts.NodeRegistered() | facts.NodeRemoved():
                if record.newer_than(self._last_coming_or_going(subject)):
                    self._batch["node", subject] = record
            case commands.JobUpdated():
                if queue := self._queues.get(self._queue_of(subject)):
                    self._check_limits(queue, data, principal)
                if data.time_limit and (job := self._state.jobs.get(subject)):
                    self._check_loans(job, data.time_limit)
            case commands.JobCancelled():
                self._queue_of(subject)
                self._batch["cancelled", subject] = True
            case commands.StopRequested():
                self._check_allocation(subject)
            case commands.NodeCordoned() | commands.NodeUncordoned() | commands.NodeDrained():
                last = self._last_coming_or_going(subject)
                if last is None or isinstance(last.data, facts.NodeRemoved):
                    raise Unprocessable(f"unknown node {subject!r}")
            case Config():
                self._check_config(data)
            case TokenIssued() | TokenRevoked():
                self._check_token(subject, isinstance(data, TokenIssued))

    def _last_coming_or_going(self, id: str) -> Record[Any] | None:
        """The newest of a node's registrations and removals."""
        known: Record[Any] | None = None
        if node := self._state.nodes.get(id):
            known = node.registration if node.exists else node.removal
        last: Record[Any] | None = self._ahead.get(("node", id), known)
        return last

    def _job_exists(self, id: str) -> bool:
        key = ("job", id)
        ahead = key in self._batch or key in self._accepted
        return ahead or id in self._state.jobs or id in self._recall.jobs

    def _queue_of(self, id: str) -> str:
        if not self._job_exists(id):
            raise Unprocessable(f"unknown job {id!r}")
        job = self._state.jobs.get(id)
        return job.queue if job else str(self._ahead.get(("job", id), ""))

    def _check_allocation(self, id: str) -> None:
        known = id in self._state.allocations or id in self._recall.allocations
        if not (known or ("allocation", id) in self._ahead):
            raise Unprocessable(f"unknown allocation {id!r}")

    def _check_submission(self, id: str, spec: commands.JobSubmitted, principal: str) -> None:
        if self._job_exists(id):
            raise Conflict(f"the job id {id!r} is in use")
        queue = self._queues.get(spec.queue)
        if queue is None:
            known = ", ".join(list(self._queues)[:20])
            raise Unprocessable(f"unknown `queue` {spec.queue[:300]!r}; there are {known}")
        for dependency in spec.after:
            if not self._job_exists(dependency):
                raise Unprocessable(f"`after` names the unknown job {dependency!r}")
        if names := self._bound_names(principal):
            for member in queue.lineage():
                allowed = member.spec.submitters
                if allowed is not None and "*" not in allowed and names.isdisjoint(allowed):
                    raise Forbidden(f"{principal} is not among the submitters of {member.path}")
        self._check_limits(queue, spec, principal)
        self._batch["job", id] = spec.queue

    def _check_limits(
        self, queue: Queue, asked: commands.JobSubmitted | commands.JobUpdated, principal: str
    ) -> None:
        if asked.time_limit and asked.time_limit > (longest := longest_time_limit(queue)):
            most = describe_duration(longest)
            raise Unprocessable(f"`time_limit` is over the {most} that queue {queue.path} allows")
        if asked.priority is not None and self._bound_names(principal):
            for member in queue.lineage():
                highest = member.spec.max_priority
                if highest is not None and asked.priority > highest:
                    raise Forbidden(f"`priority` is over the {highest} that {member.path} allows")

    def _check_loans(self, job: Job, time_limit: float) -> None:
        """A job that was backfilled must still end before the reservation starts."""
        loans = (job.borrowed if job.allocated else {}) | self._ahead.get(("loans", job.id), {})
        for id, since in loans.items() if time_limit > job.time_limit else ():
            hold = self._state.holders[id].hold if id in self._state.holders else None
            if hold and hold.starts and since + time_limit > hold.starts:
                most = describe_duration(max(hold.starts - since, job.time_limit))
                raise Unprocessable(
                    f"`time_limit` can be at most {most}: "
                    f"job {job.id} runs in room that is reserved for job {id}"
                )

    def _bound_names(self, principal: str) -> set[str]:
        """The names that a queue may know this caller by. An admin has none, and is not bound."""
        token = self._state.tokens.get(principal)
        if token is None:
            return {principal}
        return set() if token.data.role == "admin" else {principal, token.data.user or principal}

    def _check_config(self, config: Config) -> None:
        queues = build_queues(config)
        if dropped := self._queues.keys() - queues.keys():
            jobs = self._state.jobs.values()
            work = {job.id: job.queue for job in jobs if job.queue in dropped and not job.outcome}
            work |= {id: queue for (kind, id), queue in self._ahead.items() if kind == "job"}
            for id, path in work.items():
                if path in dropped and ("cancelled", id) not in self._ahead:
                    raise Unprocessable(f"queue {path} can't be dropped: job {id!r} is unfinished")
            for path in sorted(dropped):
                if self._queues[path].allocated:
                    raise Unprocessable(f"queue {path} can't be dropped: it still runs tasks")
        self._queues = self._batch[_QUEUES] = queues

    def _check_token(self, name: str, issuing: bool) -> None:
        exists = self._ahead.get(("token", name), name in self._state.tokens)
        if issuing and exists:
            raise Conflict(f"the token name {name!r} is in use")
        if not issuing and not exists:
            raise NotFound(f"unknown token {name!r}")
        self._batch["token", name] = issuing
