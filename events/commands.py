"""Commands about jobs, allocations and nodes."""

from typing import Annotated, Literal

import msgspec

from allotd.events import limits
from allotd.events.data import Command, Count, Name, Priority, Strict, check_name
from allotd.events.errors import Invalid
from allotd.events.quantities import WHOLE_GPU, Resources
from allotd.events.times import Deadline, Duration

TaskCount = Annotated[int, msgspec.Meta(ge=1, le=limits.JOB_TASKS)]
Signal = Literal["stop", "kill"]

DEFAULT_QUEUE = "default"


class Task(Strict, frozen=True):
    """A group of `count` like tasks.

    `entrypoint` replaces the image's, and `command` follows it. With no image, the two are run
    as one command.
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

    @property
    def arguments(self) -> tuple[str, ...]:
        return (*(self.entrypoint or ()), *(self.command or ()))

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
        for text in (*self.arguments, self.image, self.env_file, self.workdir, self.output):
            if text and "\0" in text:
                raise Invalid(f"`{path}` holds a NUL character in {text[:60]!r}")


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
        for job in self.after:
            check_name("data.after", job)
        if self.user is not None:
            check_name("data.user", self.user)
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


class JobCancelled(Command, frozen=True):
    """Ends a job, and stops its tasks."""

    TYPE = "job.cancelled"
    ABOUT = "job"


class StopRequested(Command, frozen=True):
    """Asks for one allocation to be stopped. For its job, that counts as a failure."""

    TYPE = "allocation.stop_requested"
    ABOUT = "allocation"

    signal: Signal = "stop"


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
