"""Commands about jobs, allocations and nodes."""

import math
import re
from typing import Annotated, Any, Literal, get_args

import msgspec
from msgspec.structs import force_setattr, replace

from allotd.events import limits
from allotd.events.affinity import Affinities, Preferences, Spreads, Terms, check_terms
from allotd.events.affinity import Requirement as Requirement  # It is public under this name.
from allotd.events.codec import to_plain
from allotd.events.data import Command, Count, Name, Priority, Strict, check_name
from allotd.events.errors import Invalid
from allotd.events.indices import Indices, first_indices, parse_indices
from allotd.events.pods import NAMESPACE_PREFIX, Pods
from allotd.events.quantities import WHOLE_GPU, Resources
from allotd.events.signal_names import SignalName
from allotd.events.signals import Audience
from allotd.events.times import Deadline, Duration, Time

TaskCount = Annotated[int, msgspec.Meta(ge=1, le=limits.JOB_TASKS)]
Signal = Literal["stop", "kill"]

Digest = Annotated[str, msgspec.Meta(pattern="^[0-9a-f]{64}$", max_length=64)]
Dependency = Literal["after", "after_any", "after_failed", "after_started"]

Notice = Literal["started", "succeeded", "failed", "cancelled", "requeued"]

DEFAULT_QUEUE = "DEFAULT".lower()
"""This very object stands for no queue at all. An equal string names the default queue."""

_OF_PODS = {"tasks", "queue", "priority", "min_available", "user", "name", "preempts", "pods"}
_OF_PODS |= {"preemptible", "within", "max_per_node"}
_OF_A_POD = {"resources", "name", "count", "min_available", "tolerations", "affinity", "prefer"}
_OF_A_POD |= {"labels", "near", "apart", "spread"}


class Mount(Strict, frozen=True):
    """A host's folder in a container, at `target` or else at the same path."""

    source: str
    target: str | None = None
    read_only: bool = False


class EarlyWarning(Strict, frozen=True):
    """A signal that a task gets this long `before` its time limit, and first when it is evicted."""

    signal: SignalName
    before: Duration
    to: Audience = "all"


class Task(Strict, frozen=True):
    """A group of `count` like tasks.

    `entrypoint` replaces the image's, and `command` follows it. With no image, the two are run
    as one command. `environment`, `script` and `upload` are the digests of attachments. `near`,
    `apart` and `spread` are rules about the `labels` of the same owner's other tasks. A `paced`
    task is slowed to the speed of the reader of its output, rather than lose any of it. A `slurm`
    task is treated on its node as Slurm's scripts expect.
    """

    resources: Resources
    name: Name | None = None
    count: TaskCount = 1
    min_available: Count = 0
    command: tuple[str, ...] | None = None
    image: str | None = None
    env: dict[str, str] | None = None
    env_file: str | None = None
    workdir: str | None = None
    output: str | None = None
    selector: dict[Name, str | tuple[str, ...]] | None = None
    tolerations: tuple[Name, ...] = ()
    max_per_node: TaskCount | None = None
    entrypoint: tuple[str, ...] | None = None
    indices: str | None = None
    leader: bool = False
    nodes: tuple[Name, ...] | None = None
    exclude: tuple[Name, ...] = ()
    exclusive: bool = False
    error: str | None = None
    mounts: tuple[Mount, ...] = ()
    environment: Digest | None = None
    script: Digest | None = None
    upload: Digest | None = None
    token: bool = False
    interactive: bool = False
    idle: bool = False
    overwrite: bool = False
    affinity: Terms = ()
    labels: dict[str, str] | None = None
    near: Affinities = ()
    apart: Affinities = ()
    spread: Spreads = ()
    paced: bool = False
    slurm: bool = False
    prefer: Preferences = ()

    def __post_init__(self) -> None:
        if self.indices is not None:
            count = len(parse_indices(self.indices))
            if self.count not in (1, count):
                raise Invalid(f"`count` is {self.count}, but there are {count} `indices`")
            force_setattr(self, "count", count)

    @property
    def all_indices(self) -> Indices:
        return first_indices(self.count) if self.indices is None else parse_indices(self.indices)

    @property
    def attachments(self) -> dict[str, str]:
        """Digests by field."""
        named = {"environment": self.environment, "script": self.script, "upload": self.upload}
        return {field: digest for field, digest in named.items() if digest}

    @property
    def arguments(self) -> tuple[str, ...]:
        return (*(self.entrypoint or ()), *(self.command or ()))

    @property
    def rules(self) -> int:
        """How many rules it has about other tasks."""
        return len(self.near) + len(self.apart) + len(self.spread)

    def check(self, path: str) -> None:
        gpu = self.resources.gpu
        if gpu > WHOLE_GPU and gpu % WHOLE_GPU:
            raise Invalid(f"`{path}.resources.gpu` must be whole devices, or a share of one device")
        if self.name is not None:
            check_name(f"{path}.name", self.name)
        if self.min_available > self.count:
            raise Invalid(f"`{path}.min_available` is more than its `count` of {self.count}")
        for label, allowed in (self.selector or {}).items():
            if allowed == ():
                raise Invalid(f"`{path}.selector` allows no value for {label!r}")
        for variable, value in (self.env or {}).items():
            if not variable or "=" in variable or "\0" in variable + value:
                raise Invalid(f"`{path}.env` can't set the variable {variable!r}")
        files = self.env_file, self.workdir, self.output, self.error
        for text in (*self.arguments, self.image, *files):
            if text and "\0" in text:
                raise Invalid(f"`{path}` holds a NUL character in {text[:60]!r}")
        check_terms(self.affinity, f"{path}.affinity")
        for preference in self.prefer:
            check_terms(preference.affinity, f"{path}.prefer")
        for field in ("near", "apart", "spread") if self.rules else ():
            for rule in getattr(self, field):
                rule.check(f"{path}.{field}")
        if self.nodes == ():
            raise Invalid(f"`{path}.nodes` names no node")
        if self.mounts:
            self._check_mounts(path)
        if self.idle and (self.arguments or self.image or self.script or self.interactive):
            raise Invalid(f"`{path}` is `idle`, and so can have nothing to run")

    def _check_mounts(self, path: str) -> None:
        if not self.image:
            raise Invalid(f"`{path}.mounts` are for a container, and it has no `image`")
        for folder in (each for mount in self.mounts for each in (mount.source, mount.target)):
            # An engine would take these characters for the end of the path.
            if folder is not None and not re.fullmatch(r"/[^:,\0]*", folder):
                cause = "is not an absolute path without : and ,"
                raise Invalid(f"`{path}.mounts`: {folder[:200]!r} {cause}")


class JobSubmitted(Command, frozen=True):
    """Asks for a job to be run. `within` keeps its tasks to one value of that node label.

    Only an admin may name a `user`, whom it then runs as and is charged to. A job of `pods`
    is placed once, and has no retries: their controller makes any replacement. `nice` is taken
    off the `priority` for ordering, and has no part in evictions. A `moldable` gang starts with as
    many tasks as there is room for, and keeps that size.
    """

    TYPE = "job.submitted"
    ABOUT = "job"

    tasks: Annotated[tuple[Task, ...], msgspec.Meta(min_length=1)]
    queue: str = DEFAULT_QUEUE
    priority: Priority = 0
    min_available: TaskCount | Literal["all"] = 1
    preemptible: bool = True
    time_limit: Duration | None = None
    retries: Count = 0
    after: tuple[Name, ...] = ()
    on_lost: Literal["retry", "wait", "fail"] = "retry"
    within: Name | None = None
    held: bool = False
    user: Name | None = None
    name: Name | None = None
    annotations: dict[Name, str] | None = None
    on_failure: Literal["stop", "continue"] = "stop"
    max_running: TaskCount | None = None
    after_any: tuple[Name, ...] = ()
    after_failed: tuple[Name, ...] = ()
    after_started: tuple[Name, ...] = ()
    not_before: Deadline | None = None
    stop_signal: SignalName | None = None
    grace: Duration | None = None
    warning: EarlyWarning | None = None
    on_timeout: Literal["fail", "requeue"] = "fail"
    max_restarts: Count = 100
    on_evicted: Literal["requeue", "fail"] = "requeue"
    max_per_node: TaskCount | None = None
    preempts: bool = True
    pods: Pods | None = None
    nice: Priority = 0
    pool: Name | None = None
    notify: tuple[Notice, ...] | None = None
    after_each: tuple[Name, ...] = ()
    moldable: bool = False

    @property
    def is_plain_array(self) -> bool:
        """An index then names one task, which ends on its own."""
        return self.on_failure == "continue" and len(self.tasks) == 1

    @property
    def names_queue(self) -> bool:
        return self.queue is not DEFAULT_QUEUE

    @property
    def pools(self) -> list[str]:
        """With commas, `pool` names several, of which any will do."""
        return self.pool.split(",") if self.pool else []

    def dependencies(self) -> list[tuple[Dependency, str]]:
        if not (self.after or self.after_any or self.after_failed or self.after_started):
            return []
        return [(kind, job) for kind in get_args(Dependency) for job in getattr(self, kind)]

    def attachments(self) -> set[str]:
        named = (task for task in self.tasks if task.environment or task.script or task.upload)
        return {digest for task in named for digest in task.attachments.values()}

    def task_names(self) -> list[str]:
        """A group without a name is known by its position."""
        return [task.name or str(position) for position, task in enumerate(self.tasks)]

    def check(self) -> None:
        total = 0
        for position, task in enumerate(self.tasks):
            task.check(f"data.tasks[{position}]")
            total += task.count
        if total > limits.JOB_TASKS:
            raise Invalid(f"`data.tasks` count {total} in all; the limit is {limits.JOB_TASKS}")
        if self.min_available != "all" and self.min_available > total:
            raise Invalid(f"`data.min_available` is more than the job's {total} tasks")
        together = total if self.min_available == "all" else self.min_available
        together = max(together, sum(task.min_available for task in self.tasks))
        if together > limits.GANG_TASKS:
            raise Invalid(
                f"`data.min_available` makes a gang of {together} tasks; "
                f"the limit is {limits.GANG_TASKS}"
            )
        if together > 1 and sum(t.count * t.rules for t in self.tasks) > limits.GANG_RULES:
            raise Invalid(
                f"the tasks of a gang have at most {limits.GANG_RULES} `near`, `apart` and "
                "`spread` rules between them"
            )
        if together > 1 and len(self.tasks) > limits.GANG_GROUPS:
            raise Invalid(
                f"`data.tasks` has {len(self.tasks)} groups; a gang's limit is {limits.GANG_GROUPS}"
            )
        if len(self.tasks) > 1 and len(set(self.task_names())) < len(self.tasks):
            raise Invalid("`data.tasks` has two groups with the same `name`")
        for kind, job in self.dependencies():
            check_name(f"data.{kind}", job)
        if self.name is not None:
            check_name("data.name", self.name)
        if self.user is not None:
            check_name("data.user", self.user)
            if any(task.token for task in self.tasks):
                raise Invalid("a job that is submitted for another `user` can't have a `token`")
        if self.max_running and self.max_running < together:
            raise Invalid(f"`data.max_running` is less than its gang of {together}")
        if self.on_failure == "continue" and (
            together > 1 or any(task.leader or task.min_available for task in self.tasks)
        ):
            raise Invalid("with `on_failure: continue`, a job can't be a gang or have a `leader`")
        if self.not_before and self.not_before.instant(0) == math.inf:
            raise Invalid("`data.not_before` can't be never; submit the job `held`")
        _check_time_limit(self.time_limit)
        if self.pods:
            self._check_pods(self.pods)
        if self.after_each and not self.is_plain_array:
            raise Invalid("only an array of one group can have `after_each`")
        if self.moldable:
            self._check_moldable()

    def _check_moldable(self) -> None:
        *whole, last = self.tasks
        if last.leader or not any(task.leader for task in whole):
            raise Invalid("a `moldable` job needs a `leader`, which is not its last group")
        if self.max_running or any(task.min_available < task.count for task in whole):
            raise Invalid("only the last group of a `moldable` job may start with fewer tasks")

    def _check_pods(self, pods: Pods) -> None:
        counts = [task.count for task in self.tasks]
        if any([*map(len, lists)] != counts for lists in (pods.uids, pods.names)):
            raise Invalid("`data.pods` needs lists for each group, with one for each task")
        if self.user != NAMESPACE_PREFIX + pods.namespace:
            raise Invalid(f"the `user` of a job of pods is {NAMESPACE_PREFIX}{pods.namespace}")
        if self.min_available == 1 < sum(map(len, pods.uids)):
            raise Invalid("a job of several pods is a gang, so it needs a `min_available`")
        given = [*to_plain(self).keys() - _OF_PODS]
        given += (field for task in self.tasks for field in to_plain(task).keys() - _OF_A_POD)
        if given:
            raise Invalid(f"a job of pods can't have `{min(given)}`")


class JobUpdated(Command, frozen=True):
    """Changes the fields that it names. A `priority` without a `nice` clears that.

    With `indices`, only those tasks are `held`. An empty `pool` and a `max_running` of 0 are none.
    """

    TYPE = "job.updated"
    ABOUT = "job"

    priority: Priority | None = None
    time_limit: Duration | None = None
    held: bool | None = None
    nice: Priority | None = None
    indices: str | None = None
    name: Name | None = None
    annotations: dict[Name, str] | None = None
    notify: tuple[Notice, ...] | None = None
    not_before: Time | None = None
    max_running: Annotated[int, msgspec.Meta(ge=0, le=limits.JOB_TASKS)] | None = None
    on_lost: Literal["retry", "wait", "fail"] | None = None
    on_evicted: Literal["requeue", "fail"] | None = None
    queue: Name | None = None
    pool: Annotated[str, msgspec.Meta(max_length=limits.ID_CHARACTERS)] | None = None
    tasks: Annotated[tuple[Task, ...], msgspec.Meta(min_length=1)] | None = None
    min_available: TaskCount | Literal["all"] | None = None
    max_per_node: TaskCount | None = None
    moldable: bool | None = None
    after: tuple[Name, ...] | None = None
    after_any: tuple[Name, ...] | None = None
    after_failed: tuple[Name, ...] | None = None
    after_started: tuple[Name, ...] | None = None
    after_each: tuple[Name, ...] | None = None

    @property
    def revisions(self) -> dict[str, Any]:
        """The fields that take the place of those which were submitted."""
        names = self.__struct_fields__[self.__struct_fields__.index("name") :]
        given = {name: value for name in names if (value := getattr(self, name)) is not None}
        if self.not_before:
            given["not_before"] = Deadline(self.not_before)
        return given | {
            name: given[name] or None for name in given.keys() & {"pool", "max_running"}
        }

    def applied_to(self, spec: JobSubmitted) -> JobSubmitted:
        return replace(spec, **self.revisions, time_limit=self.time_limit or spec.time_limit)

    def check(self) -> None:
        _check_time_limit(self.time_limit)
        if self.indices is not None:
            parse_indices(self.indices)
            if self.held is None or self != JobUpdated(held=self.held, indices=self.indices):
                raise Invalid("`data.indices` go with `held` alone")


class TasksCommand(Command, frozen=True):
    ABOUT = "job"

    indices: str | None = None

    @property
    def chosen(self) -> Indices | None:
        return None if self.indices is None else parse_indices(self.indices)

    def check(self) -> None:
        if self.indices is not None:
            parse_indices(self.indices)


class JobCancelled(TasksCommand, frozen=True):
    """Ends a job and stops its tasks, or only those with these `indices`."""

    TYPE = "job.cancelled"


class JobWithdrawn(Command, frozen=True):
    """Ends a job of pods that have gone or changed, or that could not all be bound."""

    TYPE = "job.withdrawn"
    ABOUT = "job"

    message: str


class JobSignalled(TasksCommand, frozen=True, kw_only=True):
    """Sends a signal to the tasks that run now, or to those of them with these `indices`.

    With `step`, only the processes of the step with that number get it.
    """

    TYPE = "job.signalled"

    signal: SignalName
    to: Audience = "all"
    step: Count | None = None


class RequeueRequested(TasksCommand, frozen=True):
    """Stops the tasks that run, to run them again. Those named in `indices` may have ended.

    A job that has ended is opened again.
    """

    TYPE = "job.requeue_requested"

    failed: bool = False
    """Only the tasks of an array that have failed for good. Those that run are left alone."""


class StopRequested(Command, frozen=True):
    """Asks for one allocation to be stopped. For its job, that counts as a failure."""

    TYPE = "allocation.stop_requested"
    ABOUT = "allocation"

    signal: Signal = "stop"


class AllocationEntered(Command, frozen=True):
    """Someone ran a `command` in a task, reached its `port`, or else attached to its terminal."""

    TYPE = "allocation.entered"
    ABOUT = "allocation"

    command: tuple[str, ...] | None = None
    port: int | None = None


class NodeCordoned(Command, frozen=True):
    """Nothing new is placed on the node."""

    TYPE = "node.cordoned"
    ABOUT = "node"

    reason: str | None = None


class NodeUncordoned(Command, frozen=True):
    """Ends a cordon or a drain."""

    TYPE = "node.uncordoned"
    ABOUT = "node"

    reason: str | None = None


class NodeDrained(Command, frozen=True):
    """Cordons the node, and at the `deadline` moves what still runs there."""

    TYPE = "node.drained"
    ABOUT = "node"

    reason: str | None = None
    deadline: Deadline | None = None


def _check_time_limit(time_limit: Duration | None) -> None:
    if time_limit == 0.0:
        raise Invalid("`data.time_limit` must be longer than 0; `never` means no limit")
