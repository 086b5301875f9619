"""Checks commands against state, and against the events ahead of them that are not applied yet."""

from collections import ChainMap
from itertools import chain
from typing import Any, get_args

from msgspec.structs import replace

from allotd.events import commands, facts, limits
from allotd.events.config import Config
from allotd.events.data import Data
from allotd.events.decisions import JobFinished, JobPlaced, TokenIssued, TokenRevoked
from allotd.events.errors import Conflict, Forbidden, Invalid, NotFound, TooLarge, Unprocessable
from allotd.events.indices import Indices, parse_indices
from allotd.events.record import Record
from allotd.events.times import describe_duration
from allotd.events.users import UserDisabled, UserEnabled, UserSignedIn, check_user
from allotd.events.windows import WindowClosed, WindowOpened
from allotd.projections.checks import configs, revisions
from allotd.projections.checks.lookups import Lookups
from allotd.projections.checks.submissions import Admission
from allotd.projections.folds.updates import DEPENDENCIES
from allotd.projections.state.budgets import most_cost
from allotd.projections.state.cluster import State
from allotd.projections.state.dependencies import task_named
from allotd.projections.state.jobs import Job
from allotd.projections.state.posters import user_of
from allotd.projections.state.queues import Queue
from allotd.projections.state.stays import microseconds
from allotd.projections.state.totals import add, total
from allotd.projections.state.windows import Window, describe_window

_ADMISSION = ("admission", "")
_WINDOWS = ("windows", "")
_INDICES = ("indices", "")


class CommandChecker:
    """Serves one commit. `event_types.py` says which method checks each type of event."""

    def __init__(self, state: State, lookups: Lookups) -> None:
        self._state, self._lookups = state, lookups
        self._accepted: dict[tuple[str, str], Any] = {}
        self._batch: dict[tuple[str, str], Any] = {}
        self._ahead = ChainMap(self._batch, self._accepted)
        self._admission = self._accepted[_ADMISSION] = Admission(state)

    def begin_batch(self) -> None:
        """Forget the last batch, unless it was accepted."""
        self._batch.clear()
        self._admission = self._accepted[_ADMISSION]

    def accept_batch(self) -> None:
        self._accepted.update(self._batch)

    def completed(self, record: Record[Any]) -> Data:
        change = record.data
        if isinstance(change, Config):
            token, before = self._state.tokens.get(record.principal), self._admission.config
            if token and token.data.role == "bridge":
                return configs.of_bridge(change, before, token.data.cluster or "")
            return configs.of_admin(change, before)
        if isinstance(change, commands.JobSubmitted):
            return self._admission.completed(record)
        assert isinstance(change, commands.JobUpdated)
        if change.tasks and (spec := self._spec(record.subject)):
            tasks = self._admission.with_default_memory(change.applied_to(spec)).tasks
            return change if tasks == change.tasks else replace(change, tasks=tasks)
        return change

    def note_decision(self, record: Record[Any]) -> None:
        if isinstance(placed := record.data, JobPlaced):
            self._accepted["started", record.subject] = True
            if self._state.purses:
                self._note_promise(self._state.jobs[record.subject], placed)
            if placed.lenders:
                loans = self._accepted.setdefault(("loans", record.subject), {})
                loans |= dict.fromkeys(placed.lenders, record.time)
        elif isinstance(record.data, JobFinished):
            self._accepted["finished", record.subject] = True

    def _note_promise(self, job: Job, placed: JobPlaced) -> None:
        demand = total(each.resources for each in placed.allocations)
        for purse in self._state.queues[job.queue].purses:
            add(self._accepted.setdefault(("promised", purse.path), {}), most_cost(job, demand))
        add(self._accepted.setdefault(("placed", job.id), {}), demand)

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
        id, spec = record.subject, record.data
        if self._job_exists(id):
            raise Conflict(f"the job id {id!r} is in use")
        self._check_entry(record)
        if spec.after_each or spec.dependencies():
            self._check_dependencies(spec, spec)
        self._batch["job", id], self._batch["spec", id] = spec.queue, spec
        self._count_open(spec.queue, 1)

    def _check_entry(self, record: Record[commands.JobSubmitted], tasks: int | None = None) -> None:
        """Whether the caller may put this job, or so many `tasks` of it, in its queue."""
        queue = self._admission.queue_named(record.data.queue)
        self._admission.check(record, queue)
        if queue.counts_waiting:
            self._check_waiting(record, queue, tasks)

    def _check_dependencies(
        self, named: commands.JobSubmitted | commands.JobUpdated, spec: commands.JobSubmitted
    ) -> None:
        for kind in get_args(commands.Dependency):
            for id in getattr(named, kind) or ():
                if self._job_exists(id):
                    continue
                if not (task := task_named(id)):
                    raise Unprocessable(f"`{kind}` names the unknown job {id!r}")
                if task[1] not in self._array(task[0], kind).all_indices:
                    raise Unprocessable(f"job {task[0]} has no task with the index {task[1]}")
        for id in named.after_each or ():
            self._count_indices(self._array(id, "after_each").count + spec.tasks[0].count)

    def _array(self, id: str, field: str) -> commands.Task:
        spec = None if id in self._lookups.jobs else self._spec(id)
        if spec is None:
            raise Unprocessable(f"`{field}` names the job {id!r}, which is unknown or archived")
        if not spec.is_plain_array:
            raise Unprocessable(f"`{field}` names job {id}, which is not an array of one group")
        return spec.tasks[0]

    def _count_indices(self, count: int) -> None:
        self._batch[_INDICES] = named = self._batch.get(_INDICES, 0) + count
        if named > limits.BATCH_INDICES:
            raise TooLarge(f"the batch's `indices` name over {limits.BATCH_INDICES} tasks")

    def _is_over(self, id: str) -> bool:
        job, ends = self._state.jobs.get(id), (("cancelled", id), ("finished", id))
        if self._ahead.get(("reopened", id)):
            return False
        return bool(job and job.outcome) or any(map(self._ahead.get, ends))

    def _check_revision(self, record: Record[commands.JobUpdated]) -> None:
        """One that is logged always applies, so the archive and the index can follow the log."""
        id, change, before = record.subject, record.data, self._spec(record.subject)
        if before is None or id in self._lookups.jobs or self._is_over(id):
            raise Unprocessable(f"job {id} has finished")
        self._refuse_pods(record, "change them in Kubernetes")
        job, after = self._state.jobs.get(id), change.applied_to(before)
        after.check()
        revisions.check(self._state, id, before, change, is_placed=("started", id) in self._ahead)
        if change.revisions.keys() & DEPENDENCIES:
            revisions.refuse_cycle(self._state, id, after, self._spec)
        self._check_dependencies(change, after)
        if change.queue or change.pool is not None or change.tasks:
            asked = job.priorities if job else None
            wish = replace(after, priority=asked.asked, nice=asked.nice) if asked else after
            more = sum(task.count for task in after.tasks)
            more -= sum(task.count for task in before.tasks) * (after.queue == before.queue)
            self._check_entry(replace(record, data=wish), more)  # type: ignore[arg-type]
        self._count_open(before.queue, -1)
        self._count_open(after.queue, 1)
        self._batch["job", id], self._batch["spec", id] = after.queue, after

    def job_updated(self, record: Record[commands.JobUpdated]) -> None:
        self._queue_of(record.subject)
        if record.data.revisions:
            self._check_revision(record)
        if record.data.indices is not None and (spec := self._spec(record.subject)):
            if not spec.is_plain_array:
                raise Unprocessable("only the tasks of an array of one group are held one by one")
            self._check_indices(record.subject, spec, parse_indices(record.data.indices))
        if queue := self._admission.queues.get(self._queue_of(record.subject)):
            self._admission.check_limits(record, self._spec(record.subject), queue)
        if record.data.time_limit and (job := self._state.jobs.get(record.subject)):
            self._check_loans(job, record.data.time_limit)
            self._check_windows(job, record.data.time_limit)
            if job.queue in self._state.queues:
                self._check_budgets(job, record)

    def requeue_requested(self, record: Record[commands.RequeueRequested]) -> None:
        self._refuse_pods(record, "delete them, and their controller makes new ones")
        spec = self._spec(record.subject)
        if record.data.failed and spec and spec.on_failure != "continue":
            raise Unprocessable(
                f"job {record.subject} is not an array, so its failed tasks run again by its "
                "`retries`; leave out `failed`"
            )
        self.tasks_exist(record)
        if spec is None or (id := record.subject) in self._lookups.jobs:
            raise Unprocessable(f"job {record.subject} is archived, so submit it again")
        if self._is_over(id):
            if record.data.indices and spec.on_failure != "continue":
                raise Unprocessable(f"job {id} has ended and is no array, so leave out `indices`")
            chosen, job = record.data.chosen, self._state.jobs.get(id)
            count = (
                len(chosen) if chosen else job.failed_tasks if record.data.failed and job else None
            )
            entry = replace(spec, priority=0, nice=0)
            self._check_entry(replace(record, data=entry), count)  # type: ignore[arg-type]
            self._count_open(spec.queue, 1)
            self._batch["reopened", id] = True

    def tasks_exist(self, record: Record[commands.TasksCommand]) -> None:
        self._queue_of(record.subject)
        spec, chosen = self._spec(record.subject), record.data.chosen
        if spec is None or chosen is None:
            return
        self._check_indices(record.subject, spec, chosen)
        together = spec.min_available != 1 or any(task.min_available for task in spec.tasks)
        if together and not isinstance(record.data, commands.JobSignalled):
            raise Unprocessable(f"job {record.subject} is a gang, so leave out `indices`")

    def _check_indices(self, id: str, spec: commands.JobSubmitted, chosen: Indices) -> None:
        self._count_indices(len(chosen) * len(spec.tasks))
        unknown = ~chosen.none
        for task in spec.tasks:
            unknown -= chosen.subset(task.all_indices)
        if unknown:
            index = chosen[unknown.first_position]
            raise Unprocessable(f"job {id} has no task with the index {index}")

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
        return self._ahead.get(("spec", id)) or (job.spec if job else None)

    def _end(self, record: Record[Any]) -> None:
        if (path := self._queue_of(id := record.subject)) and not self._is_over(id):
            self._count_open(path, -1)
        self._batch["cancelled", id], self._batch["reopened", id] = True, False

    def config_changed(self, record: Record[Config]) -> None:
        admission = Admission(self._state, record.data)
        for path in sorted(self._admission.queues.keys() - admission.queues.keys()):
            live = self._state.queues.get(path)
            if (live.open_jobs if live else 0) + self._ahead.get(("open", path), 0):
                id = self._an_open_job(path)
                raise Unprocessable(f"queue {path} can't be dropped: job {id!r} is unfinished")
            if live and live.allocated:
                raise Unprocessable(f"queue {path} can't be dropped: it still runs tasks")
        self._admission = self._batch[_ADMISSION] = admission

    def window_opened(self, record: Record[WindowOpened]) -> None:
        window = Window.of(record)
        if window.end <= window.start:
            raise Invalid(f"the window would end before it starts: {describe_window(window)}")
        if window.end <= record.recorded:
            raise Invalid(f"the window would be over already: {describe_window(window)}")
        if window.spec.queue is not None and window.spec.queue not in self._admission.queues:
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

    def user_signed_in(self, record: Record[UserSignedIn]) -> None:
        name, data, provider = record.subject, record.data, self._admission.config.oidc
        if self._ahead.get(("disabled", name), self._state.users.is_disabled(name)):
            raise Forbidden(f"the user {name} is disabled")
        if data.issuer is None:
            return
        if provider is None or provider.issuer != data.issuer:
            raise Forbidden(f"{data.issuer} is no longer the cluster's provider")
        user = self._state.users.by_name.get(name)
        known = self._ahead.get(("known as", name), user and user.known_as)
        if known and known[0] == data.issuer and known[1] != data.subject:
            raise Forbidden(
                f"someone else has signed in as {name} before. If the name has changed hands, an "
                "admin disables and enables it"
            )
        self._batch["known as", name] = data.issuer, data.subject

    def user_disabled(self, record: Record[UserDisabled]) -> None:
        check_user("subject", record.subject)
        if record.subject == user_of(self._state, record):
            raise Unprocessable("an admin can't disable their own user")
        self._batch["disabled", record.subject] = True

    def user_enabled(self, record: Record[UserEnabled]) -> None:
        self._batch["disabled", record.subject] = False

    def _token_exists(self, name: str) -> bool:
        return bool(self._ahead.get(("token", name), name in self._state.tokens))

    def _count_open(self, path: str, change: int) -> None:
        key = "open", path
        self._batch[key] = change + self._batch.get(key, self._accepted.get(key, 0))

    def _an_open_job(self, path: str) -> str:
        known = (j.id for j in self._state.jobs.values() if j.queue == path and not j.outcome)
        new = (id for (kind, id), queue in self._ahead.items() if (kind, queue) == ("job", path))
        reopened = (id for kind, id in self._ahead if kind == "reopened")
        unfinished = (id for id in chain(known, new, reopened) if not self._is_over(id))
        return next(unfinished, "that ends in this commit")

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
        return str(self._ahead.get(("job", id), job.queue if job else ""))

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

    def _check_waiting(
        self, record: Record[commands.JobSubmitted], queue: Queue, tasks: int | None
    ) -> None:
        account = self._admission.account_of(record)
        tasks = sum(task.count for task in record.data.tasks) if tasks is None else tasks
        if not account or tasks <= 0:
            return
        for ancestor in queue.lineage():
            if (most := ancestor.spec.user_max_waiting) is None:
                continue
            key, live = (f"waiting {account}", ancestor.path), self._state.queues.get(ancestor.path)
            added = self._ahead.get(key, 0) + tasks
            waiting = added + (live.waiting_by_user.get(account, 0) if live else 0)
            if waiting > most:
                raise Unprocessable(
                    f"{account} would have {waiting} tasks waiting in queue {ancestor.path}, "
                    f"whose `user_max_waiting` is {most}"
                )
            self._batch[key] = added

    def _check_budgets(self, job: Job, record: Record[commands.JobUpdated]) -> None:
        """A longer time limit is promised to each task that runs, as a start would be."""
        former = self._ahead.get(("limit", job.id), job.time_limit)
        longer = microseconds(record.data.time_limit or 0) - microseconds(former)
        running = total([job.allocated, self._ahead.get(("placed", job.id), {})])
        for purse in self._state.queues[job.queue].purses if longer > 0 and running else ():
            promised = self._ahead.get(("promised", purse.path), {})
            for name, spare in purse.spare(record.recorded).items():
                left, units = spare - promised.get(name, 0), running.get(name, 0)
                if units * longer > max(left, 0):
                    most = describe_duration(int(former + max(left, 0) / units / 1e6))
                    raise Unprocessable(
                        f"`time_limit` can be at most {most}: more would overdraw the budget of "
                        f"queue {purse.path}"
                    )
            more = {name: units * longer for name, units in running.items()}
            self._batch["promised", purse.path] = total([promised, more])
        self._batch["limit", job.id] = max(former, record.data.time_limit or 0)
