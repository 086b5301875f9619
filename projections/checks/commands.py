"""Checks commands against state, and against the events ahead of them that are not applied yet."""

from collections import ChainMap
from itertools import chain, islice
from typing import Any

from allotd.events import commands, facts, limits
from allotd.events.config import Config
from allotd.events.decisions import JobPlaced, TokenIssued, TokenRevoked
from allotd.events.errors import Conflict, Forbidden, Invalid, NotFound, TooLarge, Unprocessable
from allotd.events.record import Record
from allotd.events.times import describe_duration
from allotd.events.windows import WindowClosed, WindowOpened
from allotd.projections.checks.lookups import Lookups
from allotd.projections.state.cluster import State
from allotd.projections.state.jobs import Job
from allotd.projections.state.queues import Queue, build_queues
from allotd.projections.state.windows import Window, describe_window

_QUEUES = ("queues", "")
_WINDOWS = ("windows", "")
_INDICES = ("indices", "")


class CommandChecker:
    """Serves one commit. `event_types.py` says which method checks each type of event."""

    def __init__(self, state: State, lookups: Lookups) -> None:
        self._state, self._lookups = state, lookups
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

    def always_valid(self, record: Record[Any]) -> None:
        """A fact about something unknown is parked, never refused."""

    def node_joined_or_left(self, record: Record[Any]) -> None:
        if record.newer_than(self._last_coming_or_going(record.subject)):
            self._batch["node", record.subject] = record

    def node_exists(self, record: Record[Any]) -> None:
        last = self._last_coming_or_going(record.subject)
        if last is None or isinstance(last.data, facts.NodeRemoved):
            raise Unprocessable(f"unknown node {record.subject!r}")

    def allocation_reported(self, record: Record[facts.AllocationReported]) -> None:
        if record.data.node in self._state.nodes or ("node", record.data.node) in self._ahead:
            self._batch["allocation", record.subject] = True

    def allocation_ended(self, record: Record[facts.AllocationEnded]) -> None:
        self._batch["allocation", record.subject] = True

    def allocation_exists(self, record: Record[Any]) -> None:
        id = record.subject
        known = id in self._state.allocations or id in self._lookups.allocations
        if not (known or ("allocation", id) in self._ahead):
            raise Unprocessable(f"unknown allocation {id!r}")

    def job_submitted(self, record: Record[commands.JobSubmitted]) -> None:
        id, spec, principal = record.subject, record.data, record.principal
        if self._job_exists(id):
            raise Conflict(f"the job id {id!r} is in use")
        queue = self._queues.get(spec.queue)
        if queue is None:
            known = ", ".join(islice(self._queues, 20))
            raise Unprocessable(f"unknown `queue` {spec.queue[:300]!r}; there are {known}")
        for kind, dependency in spec.dependencies():
            if not self._job_exists(dependency):
                raise Unprocessable(f"`{kind}` names the unknown job {dependency!r}")
        if spec.pods:
            _check_namespace(queue, spec.pods.namespace)
        elif names := self._bound_names(record):
            for ancestor in queue.lineage():
                allowed = ancestor.spec.submitters
                if allowed is not None and "*" not in allowed and names.isdisjoint(allowed):
                    raise Forbidden(f"{principal} is not among the submitters of {ancestor.path}")
        self._check_limits(queue, record)
        self._batch["job", id], self._batch["spec", id] = spec.queue, spec
        self._count_open(spec.queue, 1)

    def job_updated(self, record: Record[commands.JobUpdated]) -> None:
        if queue := self._queues.get(self._queue_of(record.subject)):
            self._check_limits(queue, record)
        if record.data.time_limit and (job := self._state.jobs.get(record.subject)):
            self._check_loans(job, record.data.time_limit)
            self._check_windows(job, record.data.time_limit)

    def requeue_requested(self, record: Record[commands.RequeueRequested]) -> None:
        self._refuse_pods(record, "delete them, and their controller makes new ones")
        spec = self._spec(record.subject)
        if record.data.failed and spec and spec.on_failure != "continue":
            raise Unprocessable(
                f"job {record.subject} is not an array, so its failed tasks run again by its "
                "`retries`; leave out `failed`"
            )
        self.tasks_exist(record)

    def tasks_exist(self, record: Record[commands.TasksCommand]) -> None:
        self._queue_of(record.subject)
        spec, chosen = self._spec(record.subject), record.data.chosen
        if spec is None or chosen is None:
            return
        self._batch[_INDICES] = named = self._batch.get(_INDICES, 0) + len(chosen) * len(spec.tasks)
        if named > limits.BATCH_INDICES:
            raise TooLarge(f"the batch's `indices` name over {limits.BATCH_INDICES} tasks")
        unknown = ~chosen.none
        for task in spec.tasks:
            unknown -= chosen.subset(task.all_indices)
        if unknown:
            index = chosen[unknown.first_position]
            raise Unprocessable(f"job {record.subject} has no task with the index {index}")
        together = spec.min_available != 1 or any(task.min_available for task in spec.tasks)
        if together and not isinstance(record.data, commands.JobSignalled):
            raise Unprocessable(f"job {record.subject} is a gang, so leave out `indices`")

    def job_signalled(self, record: Record[commands.JobSignalled]) -> None:
        self._refuse_pods(record, "use `kubectl exec`")
        self.tasks_exist(record)

    def job_cancelled(self, record: Record[commands.JobCancelled]) -> None:
        job = self._state.jobs.get(record.subject)
        if record.data.indices is not None or not (job and (job.is_spent or job.outcome)):
            # Its bridge would only submit them again.
            self._refuse_pods(record, "delete them in Kubernetes")
        if record.data.indices is None:
            self._end(record)
        else:
            self.tasks_exist(record)

    def job_withdrawn(self, record: Record[commands.JobWithdrawn]) -> None:
        self._end(record)
        if (spec := self._spec(record.subject)) and not spec.pods:
            raise Unprocessable(f"job {record.subject} has no pods, so cancel it")

    def _refuse_pods(self, record: Record[Any], instead: str) -> None:
        if (spec := self._spec(record.subject)) and spec.pods:
            raise Unprocessable(f"the tasks of job {record.subject} are pods: {instead}")

    def _spec(self, id: str) -> commands.JobSubmitted | None:
        job = self._state.jobs.get(id)
        return job.spec if job else self._ahead.get(("spec", id))

    def _end(self, record: Record[Any]) -> None:
        path, job = self._queue_of(record.subject), self._state.jobs.get(record.subject)
        if path and not (job and job.outcome) and ("cancelled", record.subject) not in self._ahead:
            self._count_open(path, -1)
        self._batch["cancelled", record.subject] = True

    def config_changed(self, record: Record[Config]) -> None:
        queues = build_queues(record.data)
        for path in sorted(self._queues.keys() - queues.keys()):
            live = self._state.queues.get(path)
            if (live.open_jobs if live else 0) + self._ahead.get(("open", path), 0):
                id = self._an_open_job(path)
                raise Unprocessable(f"queue {path} can't be dropped: job {id!r} is unfinished")
            if live and live.allocated:
                raise Unprocessable(f"queue {path} can't be dropped: it still runs tasks")
        self._queues = self._batch[_QUEUES] = queues

    def window_opened(self, record: Record[WindowOpened]) -> None:
        window = Window.of(record)
        if window.end <= window.start:
            raise Invalid(f"the window would end before it starts: {describe_window(window)}")
        if window.end <= record.recorded:
            raise Invalid(f"the window would be over already: {describe_window(window)}")
        if window.spec.queue is not None and window.spec.queue not in self._queues:
            raise Unprocessable(f"unknown `queue` {window.spec.queue[:300]!r}")
        for node in window.spec.nodes or ():
            if self._last_coming_or_going(node) is None:
                raise Unprocessable(f"unknown node {node!r}")
        self._batch[_WINDOWS] = self._windows() | {record.subject}
        if len(self._windows()) > limits.WINDOWS:
            raise Unprocessable(f"there can be at most {limits.WINDOWS} windows")

    def window_closed(self, record: Record[WindowClosed]) -> None:
        if record.subject not in self._windows():
            raise Unprocessable(f"unknown window {record.subject!r}")
        self._batch[_WINDOWS] = self._windows() - {record.subject}

    def _windows(self) -> set[str]:
        return set(self._ahead.get(_WINDOWS, self._state.windows))

    def token_issued(self, record: Record[TokenIssued]) -> None:
        if self._token_exists(record.subject):
            raise Conflict(f"the token name {record.subject!r} is in use")
        self._batch["token", record.subject] = True

    def token_revoked(self, record: Record[TokenRevoked]) -> None:
        if not self._token_exists(record.subject):
            raise NotFound(f"unknown token {record.subject!r}")
        self._batch["token", record.subject] = False

    def _token_exists(self, name: str) -> bool:
        return bool(self._ahead.get(("token", name), name in self._state.tokens))

    def _count_open(self, path: str, change: int) -> None:
        key = "open", path
        self._batch[key] = change + self._batch.get(key, self._accepted.get(key, 0))

    def _an_open_job(self, path: str) -> str:
        known = (j.id for j in self._state.jobs.values() if j.queue == path and not j.outcome)
        new = (id for (kind, id), queue in self._ahead.items() if (kind, queue) == ("job", path))
        return next(id for id in chain(known, new) if ("cancelled", id) not in self._ahead)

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
        return ahead or id in self._state.jobs or id in self._lookups.jobs

    def _queue_of(self, id: str) -> str:
        if not self._job_exists(id):
            raise Unprocessable(f"unknown job {id!r}")
        job = self._state.jobs.get(id)
        return job.queue if job else str(self._ahead.get(("job", id), ""))

    def _check_limits(
        self, queue: Queue, record: Record[commands.JobSubmitted | commands.JobUpdated]
    ) -> None:
        asked = record.data
        if asked.time_limit and asked.time_limit > (longest := queue.longest_time_limit):
            most = describe_duration(longest)
            raise Unprocessable(f"`time_limit` is over the {most} that queue {queue.path} allows")
        of_pods = isinstance(asked, commands.JobSubmitted) and asked.pods
        if (asked.priority is not None or asked.nice) and (of_pods or self._bound_names(record)):
            wanted = (asked.priority or 0) - min(asked.nice or 0, 0)
            for ancestor in queue.lineage():
                highest = ancestor.spec.max_priority
                if highest is not None and wanted > highest:
                    raise Forbidden(f"`priority` is over the {highest} that {ancestor.path} allows")

    def _check_loans(self, job: Job, time_limit: float) -> None:
        """A backfilled job must still end before the reservation whose room it uses starts."""
        loans = (job.borrowed if job.allocated else {}) | self._ahead.get(("loans", job.id), {})
        for id, since in loans.items() if time_limit > job.time_limit else ():
            reserved = self._state.reserving[id].reserved if id in self._state.reserving else None
            if reserved and reserved.starts and since + time_limit > reserved.starts:
                most = describe_duration(max(reserved.starts - since, job.time_limit))
                raise Unprocessable(
                    f"`time_limit` can be at most {most}: "
                    f"job {job.id} runs in room that is reserved for job {id}"
                )

    def _check_windows(self, job: Job, time_limit: float) -> None:
        """A task that was let in because it would end in time must still do so."""
        state = self._state
        is_longer = state.windows and time_limit > job.time_limit
        for each in state.attempts_of(job.id) if is_longer else ():
            for window in state.windows.values() if each.live and each.node else ():
                fitted = not window.bars(job.queue, each.timed_from + job.time_limit)
                if fitted and window.bars(job.queue, each.timed_from + time_limit):
                    node = state.nodes[each.node or ""]
                    if window.covers(node.id, node.labels):
                        most = describe_duration(window.start - each.timed_from)
                        raise Unprocessable(
                            f"`time_limit` can be at most {most}: the window {window.name} "
                            f"then starts on node {node.id}"
                        )

    def _bound_names(self, record: Record[Any]) -> set[str]:
        """The names that a queue's lists of users can match for this caller. An admin is exempt."""
        principal = record.principal
        token = self._state.tokens.get(principal)
        if job := self._state.job_of(record.job_token or ""):
            is_reissued = token and self._state.identities.of_token(token) != job.identity
            return {job.account} if is_reissued else {principal, job.account}
        if token is None:
            return {principal}
        return set() if token.data.role == "admin" else {principal, token.data.user or principal}


def _check_namespace(queue: Queue, namespace: str) -> None:
    """A queue that names its submitters is closed to pods, unless it names namespaces too."""
    for ancestor in queue.lineage():
        allowed, submitters = ancestor.spec.namespaces, ancestor.spec.submitters
        if allowed is None:
            allowed = ("*",) if submitters is None or "*" in submitters else ()
        if "*" not in allowed and namespace not in allowed:
            raise Forbidden(f"{namespace} is not among the `namespaces` of queue {ancestor.path}")
