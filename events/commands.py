"""Commands about jobs, allocations and nodes."""

import math
import re
from typing import Annotated, Literal, get_args

import msgspec
from msgspec.structs import force_setattr

from allotd.events import limits
from allotd.events.data import Command, Count, Name, Priority, Strict, check_name
from allotd.events.errors import Invalid
from allotd.events.indices import Indices, parse_indices
from allotd.events.quantities import WHOLE_GPU, Resources
from allotd.events.signal_names import SignalName
from allotd.events.signals import Audience
from allotd.events.times import Deadline, Duration

TaskCount = Annotated[int, msgspec.Meta(ge=1, le=limits.JOB_TASKS)]
Signal = Literal["stop", "kill"]

Digest = Annotated[str, msgspec.Meta(pattern="^[0-9a-f]{64}$", max_length=64)]
Dependency = Literal["after", "after_any", "after_failed", "after_started"]

DEFAULT_QUEUE = "default"

_WHOLE_NUMBER = re.compile(r"[+-]?[0-9]{1,19}")


class Mount(Strict, frozen=True):
    """A host's folder in a container, at `target` or else at the same path."""

    source: str
    target: str | None = None
    read_only: bool = False


class Requirement(Strict, frozen=True):
    """A test of a node's `label`, or without one of its id. `above` and `below` compare whole
    numbers.
    """

    label: Name | None = None
    operator: Literal["in", "not_in", "exists", "absent", "above", "below"] = "in"
    values: tuple[str, ...] = ()

    def holds(self, value: str | None) -> bool:
        if self.operator in ("in", "not_in"):
            return (value in self.values) == (self.operator == "in")
        if self.operator in ("exists", "absent"):
            return (value is None) == (self.operator == "absent")
        if value is None or not _WHOLE_NUMBER.fullmatch(value):
            return False
        difference = int(value) - int(self.values[0])
        return difference > 0 if self.operator == "above" else difference < 0

    def check(self, path: str) -> None:
        if self.operator in ("above", "below"):
            if len(self.values) != 1 or not _WHOLE_NUMBER.fullmatch(self.values[0]):
                raise Invalid(f"`{path}`: `{self.operator}` takes one whole number")
        elif bool(self.values) != (self.operator in ("in", "not_in")):
            raise Invalid(f"`{path}`: `values` go with `in` and `not_in`, which need some")


class EarlyWarning(Strict, frozen=True):
    """A signal that a task gets this long `before` its time limit, and first when it is evicted."""

    signal: SignalName
    before: Duration
    to: Audience = "all"


class Task(Strict, frozen=True):
    """A group of `count` like tasks.

    `entrypoint` replaces the image's, and `command` follows it. With no image, the two are run
    as one command. `environment`, `script` and `upload` are the digests of attachments.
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
    affinity: tuple[tuple[Requirement, ...], ...] = ()

    def __post_init__(self) -> None:
        if self.indices is not None:
            count = len(parse_indices(self.indices))
            if self.count not in (1, count):
                raise Invalid(f"`count` is {self.count}, but there are {count} `indices`")
            force_setattr(self, "count", count)

    @property
    def all_indices(self) -> Indices | range:
        return range(self.count) if self.indices is None else parse_indices(self.indices)

    @property
    def attachments(self) -> dict[str, str]:
        """Digests by field."""
        named = {"environment": self.environment, "script": self.script, "upload": self.upload}
        return {field: digest for field, digest in named.items() if digest}

    @property
    def arguments(self) -> tuple[str, ...]:
        return (*(self.entrypoint or ()), *(self.command or ()))

    @property
    def needs_later_agent(self) -> bool:
        """Whether an agent of 0.1.0 can't run it as it is meant."""
        files = self.error or self.mounts or self.environment or self.script or self.upload
        runs = self.token or self.interactive or self.idle or self.overwrite
        return bool(files or runs or (self.image and self.entrypoint is not None))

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
        for term in self.affinity:
            for requirement in term:
                requirement.check(f"{path}.affinity")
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

    Only an admin may name a `user`, whom it then runs as and is charged to.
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


class JobUpdated(Command, frozen=True):
    """Changes the fields that it names."""

    TYPE = "job.updated"
    ABOUT = "job"

    priority: Priority | None = None
    time_limit: Duration | None = None
    held: bool | None = None

    def check(self) -> None:
        _check_time_limit(self.time_limit)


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


class JobSignalled(TasksCommand, frozen=True, kw_only=True):
    """Sends a signal to the tasks that run now, or to those of them with these `indices`."""

    TYPE = "job.signalled"

    signal: SignalName
    to: Audience = "all"


class RequeueRequested(TasksCommand, frozen=True):
    """Stops the tasks that run, to run them again. Those named in `indices` may have ended."""

    TYPE = "job.requeue_requested"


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
