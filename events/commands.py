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
    """A group of like tasks."""

    resources: Resources
    """What each task takes."""
    name: Name | None = None
    """By default, its position from `0`."""
    count: TaskCount = 1
    """How many tasks it has."""
    min_available: Count = 0
    """How many of them the gang must include."""
    command: tuple[str, ...] | None = None
    """A list of arguments."""
    image: str | None = None
    """The container image to run."""
    env: dict[str, str] | None = None
    """Variables, which stay in the log."""
    env_file: str | None = None
    """A dotenv file on the node."""
    workdir: str | None = None
    """The folder that it starts in."""
    output: str | None = None
    """A file on the node that also gets its output."""
    selector: dict[Name, str | tuple[str, ...]] | None = None
    """Maps a node label to its allowed value, or a list of them."""
    tolerations: tuple[Name, ...] = ()
    """The taints that do not keep it off a node."""
    max_per_node: TaskCount | None = None
    """The most of these tasks on one node."""
    entrypoint: tuple[str, ...] | None = None
    """Arguments that replace the image's entrypoint. `command` follows them, with or without an
    image.
    """
    indices: str | None = None
    """In place of `count`, such as `1,5-9:2`."""
    leader: bool = False
    """The job succeeds when this group has, and its other tasks are then stopped without blame."""
    nodes: tuple[Name, ...] | None = None
    """The only nodes to use."""
    exclude: tuple[Name, ...] = ()
    """Nodes to stay off."""
    exclusive: bool = False
    """Each task takes all of a node where no other task runs."""
    error: str | None = None
    """A file for standard error."""
    mounts: tuple[Mount, ...] = ()
    """A container's folders from the node, each `{source, target?, read_only?}`."""
    environment: Digest | None = None
    """The digest of an attachment of variables."""
    script: Digest | None = None
    """That of a program."""
    upload: Digest | None = None
    """That of a folder."""
    token: bool = False
    """It gets a job token."""
    interactive: bool = False
    """Its command starts when someone attaches."""
    idle: bool = False
    """It runs nothing, and holds its room for steps."""
    overwrite: bool = False
    """Its files are not appended to."""
    affinity: Terms = ()
    """Terms, of which a node must meet one. Each is a list of `{label?, operator?, values?}` that
    must all hold. The operators are `in` (the default), `not_in`, `exists`, `absent`, `above` and
    `below`. Without a `label`, the node's id is tested.
    """
    labels: dict[str, str] | None = None
    """What the next three test."""
    near: Affinities = ()
    """A list of `{match?, within?}`. It must share a node, or a value of the node label `within`,
    with tasks that `match`.
    """
    apart: Affinities = ()
    """The same, where it must not."""
    spread: Spreads = ()
    """A list of `{match?, within?, max_skew?, min_domains?, among?, tolerated_only?}`, which keeps
    such tasks even.
    """
    paced: bool = False
    """It waits for the reader of its output."""
    slurm: bool = False
    """Its node treats it as Slurm's scripts expect."""
    prefer: Preferences = ()
    """A list of `{affinity, weight?}`. It takes a node with the most weight that has room."""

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
    """Asks for a job to be run."""

    TYPE = "job.submitted"
    ABOUT = "job"

    tasks: Annotated[tuple[Task, ...], msgspec.Meta(min_length=1)]
    """Its groups of like tasks."""
    queue: str = DEFAULT_QUEUE
    """A dotted path. If left out, the first queue that lists its user is taken."""
    priority: Priority = 0
    """Higher goes first."""
    min_available: TaskCount | Literal["all"] = 1
    """How many tasks must start together, or `all`. More than one makes a gang."""
    preemptible: bool = True
    """Whether its tasks may be evicted."""
    time_limit: Duration | None = None
    """How long a task may run. By default, its pool's or queue's limit."""
    retries: Count = 0
    """The job fails when its tasks have failed more often."""
    after: tuple[Name, ...] = ()
    """Jobs that must first succeed."""
    on_lost: Literal["retry", "wait", "fail"] = "retry"
    """A task that is lost with its node is placed again, or with `wait` awaited, or with `fail`
    fatal.
    """
    within: Name | None = None
    """A node label, such as `rack`. All its tasks get one value of it."""
    held: bool = False
    """It waits to be released."""
    user: Name | None = None
    """The Unix user that it runs as and is charged to. Only an admin may name one."""
    name: Name | None = None
    """A label, which many jobs may share."""
    annotations: dict[Name, str] | None = None
    """Text for the submitter's own tools."""
    on_failure: Literal["stop", "continue"] = "stop"
    """With `continue` it is an array, whose tasks fail one by one."""
    max_running: TaskCount | None = None
    """The most tasks that are active at once."""
    after_any: tuple[Name, ...] = ()
    """Jobs that must first end."""
    after_failed: tuple[Name, ...] = ()
    """Jobs that must first fail."""
    after_started: tuple[Name, ...] = ()
    """Jobs that must first start."""
    not_before: Deadline | None = None
    """Its earliest start: a time, or a duration from now."""
    stop_signal: SignalName | None = None
    """What asks its tasks to stop, in place of TERM."""
    grace: Duration | None = None
    """How long they then have. By default, the agent's."""
    warning: EarlyWarning | None = None
    """`{signal, before, to?}` is sent ahead of its time limit, and of an eviction."""
    on_timeout: Literal["fail", "requeue"] = "fail"
    """With `requeue`, a task at its limit runs again."""
    max_restarts: Count = 100
    """How often it may."""
    on_evicted: Literal["requeue", "fail"] = "requeue"
    """With `fail`, a task that is evicted or drained does not run again."""
    max_per_node: TaskCount | None = None
    """The most of its tasks on one node."""
    preempts: bool = True
    """Whether it may evict others."""
    pods: Pods | None = None
    """The pods that it stands for, from a bridge. It is placed once, as their controller makes any
    replacement.
    """
    nice: Priority = 0
    """It is taken off `priority`, for ordering only."""
    pool: Name | None = None
    """The pool to run in, or several with commas."""
    notify: tuple[Notice, ...] | None = None
    """Which of `started`, `succeeded`, `failed`, `cancelled` and `requeued` its owner is told of.
    """
    after_each: tuple[Name, ...] = ()
    """Arrays whose task of the same index must first succeed."""
    moldable: bool = False
    """A gang with a `leader` starts with as many tasks as fit, and keeps that size."""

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
    """Changes the fields that it names. A `priority` alone clears `nice`.

    With `indices`, only those tasks are `held`. An empty `pool` and a `max_running` of 0 are none.
    Its place, shape and dependencies change only while no task is on a node, and its queue only
    before it has run.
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
    """Ends a job and stops its tasks, or only those with these `indices`, unless it is a gang."""

    TYPE = "job.cancelled"


class JobWithdrawn(Command, frozen=True):
    """Ends a job of pods that have gone or changed, or that could not all be bound."""

    TYPE = "job.withdrawn"
    ABOUT = "job"

    message: str


class JobSignalled(TasksCommand, frozen=True, kw_only=True):
    """Signals the tasks that run, or those with these `indices`, or only their `step`."""

    TYPE = "job.signalled"

    signal: SignalName
    to: Audience = "all"
    step: Count | None = None


class RequeueRequested(TasksCommand, frozen=True):
    """Stops the tasks that run, to run them again. Those named in `indices` may have ended.

    A job that has ended is opened again, and an array then runs the tasks that did not succeed.
    With `failed`, only an array's failed tasks run again.
    """

    TYPE = "job.requeue_requested"

    failed: bool = False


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
    """Cordons the node, and moves what still runs at the `deadline`: a time, or a duration."""

    TYPE = "node.drained"
    ABOUT = "node"

    reason: str | None = None
    deadline: Deadline | None = None


def _check_time_limit(time_limit: Duration | None) -> None:
    if time_limit == 0.0:
        raise Invalid("`data.time_limit` must be longer than 0; `never` means no limit")
