"""What a config makes of a submission: its queue and its memory, and whether it is allowed."""

import math
from collections.abc import Iterable
from itertools import islice
from typing import Any

from msgspec.structs import replace

from allotd.events import limits
from allotd.events.commands import JobSubmitted, JobUpdated, Task
from allotd.events.config import Config
from allotd.events.errors import Forbidden, Unprocessable
from allotd.events.quantities import Resources
from allotd.events.record import Record
from allotd.events.times import describe_duration
from allotd.projections.state.cluster import State
from allotd.projections.state.pools import Pool, Pools
from allotd.projections.state.posters import is_admins, names_of, user_of
from allotd.projections.state.queues import Queue, build_queues, default_time_limit
from allotd.projections.state.users import Directory
from allotd.projections.wording import some


class Admission:
    """It serves one commit, under the state's config or under one that is ahead in the commit."""

    def __init__(self, state: State, config: Config | None = None) -> None:
        self._state, self.config = state, config or state.config
        self.queues = build_queues(config) if config else state.queues
        self._directory = Directory(config) if config else state.directory
        self._pools = Pools(config) if config else state.pools
        self._has_budgets = bool(config or state.purses)
        self._labelled: set[str] = set()

    def completed(self, record: Record[JobSubmitted]) -> JobSubmitted:
        """The job with what it left to the config, which is how it is logged."""
        spec = record.data
        if spec.pods or self._is_history(record):
            return spec
        if self._directory.lists_anyone and not spec.names_queue and (home := self._home(record)):
            spec = replace(spec, queue=home)
        if self._pools.default and not spec.pool:
            spec = replace(spec, pool=self._pools.default)
        return self.with_default_memory(spec)

    def with_default_memory(self, spec: JobSubmitted) -> JobSubmitted:
        queue = self.queues.get(spec.queue)
        while queue and not queue.spec.default_memory:
            queue = queue.parent
        if queue and (default := queue.spec.default_memory):
            sizes = (
                0 if task.exclusive else default.for_task(task.resources) for task in spec.tasks
            )
            spec = _with_memory(spec, sizes)
        return spec

    def queue_named(self, path: str) -> Queue:
        if path not in self.queues:
            known = ", ".join(islice(self.queues, 20))
            raise Unprocessable(f"unknown `queue` {path[:300]!r}; there are {known}")
        return self.queues[path]

    def check(self, record: Record[JobSubmitted], queue: Queue) -> None:
        spec = record.data
        if spec.pods:
            _check_namespace(queue, spec.pods.namespace)
        elif self._directory.submitters:
            self._check_submitter(record)
        if spec.pool:
            self._check_pools(spec)
        self.check_limits(record, spec, queue)
        if self._has_budgets and not (spec.time_limit or self._is_history(record)):
            given = self._pools.time_limit(spec, default_time_limit(queue))
            _check_has_limit(given, queue)

    def check_limits(
        self, record: Record[JobSubmitted | JobUpdated], spec: JobSubmitted | None, queue: Queue
    ) -> None:
        """`spec` is that of the job which is submitted or changed."""
        asked = record.data
        if asked.time_limit:
            bounds = {f"queue {queue.path}": queue.longest_time_limit}
            if spec and spec.pool:
                bounds[f"the pool {spec.pool}"] = self._pools.longest_time_limit(spec)
            for whose, longest in bounds.items():
                if asked.time_limit > longest:
                    most = describe_duration(longest)
                    raise Unprocessable(f"`time_limit` is over the {most} that {whose} allows")
            _check_has_limit(asked.time_limit, queue)
        of_pods = isinstance(asked, JobSubmitted) and asked.pods
        if (asked.priority is not None or asked.nice) and (of_pods or not self._is_admins(record)):
            wanted = (asked.priority or 0) - min(asked.nice or 0, 0)
            for ancestor in queue.lineage():
                highest = ancestor.spec.max_priority
                if highest is not None and wanted > highest:
                    raise Forbidden(f"`priority` is over the {highest} that {ancestor.path} allows")

    def account_of(self, record: Record[JobSubmitted]) -> str | None:
        """Whom the job's waiting tasks count against. Pods and history count against nobody."""
        if record.data.pods or self._is_history(record):
            return None
        return record.data.user or user_of(self._state, record) or record.principal

    def _is_admins(self, record: Record[Any]) -> bool:
        return is_admins(self._state, record, self._directory)

    def _is_history(self, record: Record[JobSubmitted]) -> bool:
        """An import submits what ran elsewhere on hold, and in its user's name."""
        return record.data.held and record.data.user is not None

    def _home(self, record: Record[JobSubmitted]) -> str | None:
        state, directory = self._state, self._directory
        if user := record.data.user:
            last = state.users.by_name[user].last_session if user in state.users.by_name else None
            names = directory.names_of(user, last.data.groups if last else ())
        else:
            names = names_of(state, record, directory) if user_of(state, record) else set()
        return next(iter(directory.queues_of(names)), None)

    def _check_submitter(self, record: Record[JobSubmitted]) -> None:
        names = names_of(self._state, record, self._directory)
        path = self._directory.closed_to(names, record.data.queue)
        if path is None or self._is_admins(record):
            return
        who = record.as_user if record.session else record.principal
        problem = f"{who} is not among the submitters of {path}"
        if who in self._directory.submitters[path]:
            problem += f", where {who} means a token of that name; list them through a group"
        elif own := self._directory.queues_of(names):
            problem += f", but of {some(own)}"
        raise Forbidden(problem)

    def _check_pools(self, spec: JobSubmitted) -> None:
        for name in spec.pools:
            if pool := self._pools.specs.get(name):
                if not pool.is_open_to(spec.queue):
                    raise Forbidden(f"the pool {name} is not open to queue {spec.queue}")
            elif name not in self._labelled:
                nodes, label = self._state.nodes.values(), Pool(name).label
                if not any(node.labels.get(label) == "true" for node in nodes):
                    known = {n for node in nodes for n in self._pools.of_node(node.id, node.labels)}
                    listed = some(known | self._pools.specs.keys()) or "none"
                    raise Unprocessable(f"unknown `pool` {name!r}; there are {listed}")
                self._labelled.add(name)


def is_same_request(given: JobSubmitted, logged: JobSubmitted) -> bool:
    """Whether a submission that is sent again is the one that was completed and logged."""
    given = given if given.names_queue else replace(given, queue=logged.queue)
    given = given if given.pool else replace(given, pool=logged.pool)
    if len(given.tasks) == len(logged.tasks):
        given = _with_memory(given, (task.resources.get("memory", 0) for task in logged.tasks))
    return given == logged


def _with_memory(spec: JobSubmitted, sizes: Iterable[int]) -> JobSubmitted:
    def given(task: Task, size: int) -> Task:
        if "memory" in task.resources or not size:
            return task
        memory = min(size, limits.QUANTITY_UNITS)
        return replace(task, resources=Resources.of({**task.resources.numbers, "memory": memory}))

    tasks = tuple(map(given, spec.tasks, sizes))
    return spec if tasks == spec.tasks else replace(spec, tasks=tasks)


def _check_has_limit(time_limit: float, queue: Queue) -> None:
    ancestor: Queue | None = queue
    while ancestor and time_limit == math.inf:
        if ancestor.spec.budget:
            raise Unprocessable(
                f"queue {ancestor.path} has a budget, so a job needs a `time_limit`"
            )
        ancestor = ancestor.parent


def _check_namespace(queue: Queue, namespace: str) -> None:
    """A queue that names its submitters is closed to pods, unless it names namespaces too."""
    for ancestor in queue.lineage():
        allowed = ancestor.spec.namespaces
        submitters = ancestor.spec.listed if ancestor is queue else ancestor.spec.submitters
        if allowed is None:
            allowed = ("*",) if submitters is None or "*" in submitters else ()
        if "*" not in allowed and namespace not in allowed:
            raise Forbidden(f"{namespace} is not among the `namespaces` of queue {ancestor.path}")
