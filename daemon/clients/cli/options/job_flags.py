"""The flags that `run` and `submit` share. For `submit` they override the file."""

from dataclasses import dataclass, fields
from pathlib import Path
from typing import Annotated, Any, Literal

from cyclopts import Parameter
from msgspec.structs import replace

from allotd.api.client import Client
from allotd.daemon.clients.cli.errors import Failure
from allotd.daemon.clients.cli.options import arguments, attachments
from allotd.daemon.clients.cli.options.arguments import Repeated
from allotd.daemon.clients.cli.options.naming import job_id
from allotd.daemon.clients.exported_variables import exportable
from allotd.events import codec
from allotd.events.commands import JobSubmitted, Task

_AS_GIVEN = (
    *("on_failure", "max_running", "stop_signal", "grace"),
    *("on_timeout", "max_restarts", "on_evicted", "pool"),
)
_DEPENDENCIES = "after", "after_any", "after_failed", "after_started"


@Parameter(name="*", group="Job")
@dataclass(frozen=True, kw_only=True)
class JobFlags:
    """Parameters
    ----------
    job_name
        A label to find it by, which many jobs may share.
    indices
        Run a task for each of these, such as 0-999 or 1,5-9:2.
    on_failure
        With `continue` it is an array: a task that fails does not stop the others.
    max_running
        The most tasks to run at once.
    after
        Wait for this job to succeed.
    after_any
        Wait for this job to end, in any way.
    after_failed
        Wait for this job to fail.
    after_started
        Wait for this job to start.
    not_before
        Start no sooner than this time, or than this long from now.
    warning
        SIGNAL@TIME, such as USR1@5m: sent that long before the time limit, and first on an
        eviction. Add :main or :steps to send it only to those.
    stop_signal
        The signal that asks it to stop. By default, TERM.
    grace
        The time from then until it is killed. By default, the agent's.
    on_timeout
        With `requeue`, it runs again when it reaches its time limit.
    max_restarts
        How often it may do so. By default, 100 times.
    on_evicted
        With `fail`, it does not run again after an eviction.
    pool
        Only on the nodes of this pool.
    notify
        What to be told of, with commas: started, succeeded, failed, cancelled, requeued or none.
    node
        Only on this node. Repeat it for more.
    exclude
        Not on this node.
    exclusive
        Give each task a whole node.
    leader
        The name of the group of tasks whose end is the job's.
    error
        Append its standard error to this file, on the node.
    mount
        For an image: a folder of the node, as FOLDER[:TARGET][:ro].
    entrypoint
        For an image: the program to run in place of its own.
    upload
        Send this folder, less what git ignores, and start in a copy of it.
    export_env
        Pass on your whole environment. It is kept out of the log.
    job_token
        Give its tasks a token of their own, to start steps, requeue and submit.
    """

    job_name: str | None = None
    indices: str | None = None
    on_failure: Literal["stop", "continue"] | None = None
    max_running: int | None = None
    after: Repeated = ()
    after_any: Repeated = ()
    after_failed: Repeated = ()
    after_started: Repeated = ()
    not_before: str | None = None
    warning: str | None = None
    stop_signal: str | None = None
    grace: str | None = None
    on_timeout: Literal["fail", "requeue"] | None = None
    max_restarts: int | None = None
    on_evicted: Literal["requeue", "fail"] | None = None
    pool: str | None = None
    notify: str | None = None
    node: Repeated = ()
    exclude: Repeated = ()
    exclusive: bool = False
    leader: str | None = None
    error: str | None = None
    mount: Repeated = ()
    entrypoint: str | None = None
    upload: bool = False
    export_env: Annotated[bool, Parameter(alias="--export")] = False
    job_token: bool = False

    def applied_to(self, spec: JobSubmitted) -> JobSubmitted:
        if self == NO_FLAGS:
            return spec
        names = spec.task_names()
        if self.leader not in (None, *names):
            raise Failure(f"--leader {self.leader}: the job's groups are {', '.join(names[:20])}")
        plain = codec.to_plain(spec)
        for name, task in zip(names, plain["tasks"], strict=True):
            task |= self._task_fields() | ({"leader": True} if name == self.leader else {})
        for kind in _DEPENDENCIES:
            plain[kind] = [*plain.get(kind, ()), *getattr(self, kind)]
        changed = codec.convert(plain | self._job_fields(), JobSubmitted)
        changed.check()
        return changed

    async def resolved(self, client: Client) -> "JobFlags":
        """With the ids of the jobs that it names by number."""
        own = {field.name: getattr(self, field.name) for field in fields(self)}
        for kind in _DEPENDENCIES:
            own[kind] = tuple([await job_id(client, name) for name in own[kind]])
        return JobFlags(**own)

    async def attach(self, client: Client, specs: list[JobSubmitted]) -> list[JobSubmitted]:
        contents = {"upload": attachments.pack(Path.cwd())} if self.upload else {}
        if self.export_env:
            contents["environment"] = codec.encode(exportable(client.transport.credentials.token))
        digests: dict[str, Any] = {field: await client.upload(c) for field, c in contents.items()}

        def attached(task: Task) -> Task:
            # A batch script's environment is exported already, with Slurm's variables added.
            own = {"environment": task.environment} if task.script and task.environment else {}
            return replace(task, **digests | own)

        return [replace(spec, tasks=tuple(map(attached, spec.tasks))) for spec in specs]

    def _job_fields(self) -> dict[str, object]:
        given = {name: getattr(self, name) for name in _AS_GIVEN} | {
            "name": self.job_name,
            "notify": self.notify and [n for n in _names((self.notify.lower(),)) if n != "none"],
            "not_before": arguments.coming(self.not_before),
            "warning": self.warning and _warning(self.warning),
        }
        return {name: value for name, value in given.items() if value is not None}

    def _task_fields(self) -> dict[str, object]:
        given: dict[str, object] = {
            "indices": self.indices,
            "nodes": _names(self.node),
            "exclude": _names(self.exclude),
            "exclusive": self.exclusive,
            "error": self.error and arguments.file_pattern(self.error),
            "mounts": list(map(_mount, self.mount)),
            "token": self.job_token,
        }
        entrypoint = [self.entrypoint] if self.entrypoint else []
        replaced: dict[str, object] = {} if self.entrypoint is None else {"entrypoint": entrypoint}
        return {name: value for name, value in given.items() if value} | replaced


NO_FLAGS = JobFlags()


def _names(given: tuple[str, ...]) -> list[str]:
    return [name for text in given for name in text.split(",")]


def _warning(text: str) -> dict[str, str]:
    signal, at, rest = text.partition("@")
    before, _, to = rest.partition(":")
    if not (at and before):
        raise Failure(f"--warning takes SIGNAL@TIME, such as USR1@5m, not {text!r}")
    return {"signal": signal, "before": before, "to": to or "all"}


def _mount(text: str) -> dict[str, object]:
    source, _, target = text.removesuffix(":ro").removesuffix(":rw").partition(":")
    source = str(Path(source).absolute())
    return {"source": source, "target": target or None, "read_only": text.endswith(":ro")}
