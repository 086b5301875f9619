"""Volcano's Job, as a job with a group for each of its tasks."""

from collections.abc import Iterator

from msgspec.structs import replace

from allotd.events.commands import DEFAULT_QUEUE, JobSubmitted
from allotd.events.data import Count
from allotd.events.envelope import Event
from allotd.events.kubernetes.objects import Metadata, Object, Template
from allotd.events.parser.dialects.kubernetes.jobs import job_id, task_of
from allotd.events.parser.dialects.kubernetes.labels import (
    placed_as_labelled,
    queue_of,
    scheduling_labels,
)
from allotd.events.parser.dialects.settings import name_the_rest
from allotd.events.parser.entries import Entry, Reading
from allotd.events.parser.text.documents import Document, Path
from allotd.events.quoting import quoted

_DEFAULT_RETRIES = 3
_TASK_KEYS = {"name", "replicas", "minAvailable", "policies", "template"}
_RESTARTS = ("RestartJob", "RestartTask", "RestartPod", "RestartPartition")
_FAILURES = {"*", "PodFailed", "TaskFailed"}


class _Policy(Object, frozen=True):
    action: str = ""
    event: str = ""
    events: tuple[str, ...] = ()
    exit_code: int | None = None
    timeout: str = ""

    @property
    def causes(self) -> set[str]:
        return {self.event, *self.events} - {""}

    @property
    def retries(self) -> bool:
        failures = self.exit_code is not None or not self.causes.isdisjoint(_FAILURES)
        return self.action in _RESTARTS and failures

    @property
    def is_carried(self) -> bool:
        """An evicted task always runs again here, and `retries` counts every kind of failure."""
        plain = self.exit_code is None and not self.timeout
        return plain and self.action in _RESTARTS and self.causes <= {*_FAILURES, "PodEvicted"}


class _Task(Object, frozen=True):
    template: Template
    name: str = ""
    replicas: Count = 0
    min_available: Count | None = None
    policies: tuple[_Policy, ...] = ()


class _JobSpec(Object, frozen=True):
    tasks: tuple[_Task, ...]
    queue: str = ""
    policies: tuple[_Policy, ...] = ()
    min_available: Count = 0
    max_retry: Count = 0


class _State(Object, frozen=True):
    phase: str = ""


class _JobStatus(Object, frozen=True):
    state: _State = _State()


class _Job(Object, frozen=True):
    metadata: Metadata
    spec: _JobSpec
    status: _JobStatus = _JobStatus()


def read_job(document: Document, paths: dict[str, str], reading: Reading) -> Iterator[Entry]:
    job = document.read(_Job)
    spec = job.spec
    if job.status.state.phase not in ("", "Pending"):
        reading.pass_over("jobs that Volcano has already started")
        return
    carried = {"tasks", "queue", "minAvailable", "maxRetry", "policies", "schedulerName"}
    name_the_rest(document, reading, carried, "spec")
    minimums = [t.replicas if t.min_available is None else t.min_available for t in spec.tasks]
    gang = spec.min_available or sum(minimums)
    tasks = []
    for position, (given, minimum) in enumerate(zip(spec.tasks, minimums, strict=True)):
        at = ("spec", "tasks", position)
        name_the_rest(document, reading, _TASK_KEYS, *at)
        name = given.name or f"default{position}"
        if not given.replicas:
            cause = f"the task {quoted(name)} has no `replicas`, and is left out"
            reading.warn(cause, document.file, document.line_of(*at))
            continue
        task = task_of(given.template, document, reading, *at, "template")
        # Volcano heeds the tasks' own minimums only when the job's covers them all.
        minimum = minimum if gang >= sum(minimums) else 0
        tasks.append(replace(task, name=name, count=given.replicas, min_available=minimum))
    if not tasks:
        raise document.error("no task has `replicas`", "spec", "tasks")
    templates = (("spec", "tasks", position, "template") for position in range(len(spec.tasks)))
    labels = scheduling_labels(document, (), *templates)
    queue = queue_of(labels, document, reading, spec.queue) or DEFAULT_QUEUE
    submitted = JobSubmitted(
        tuple(tasks),
        queue=paths.get(queue) or reading.queue_named(queue) or queue,
        min_available=gang or 1,
        retries=_retries(spec, document, reading),
    )
    submitted = placed_as_labelled(submitted, labels, document)
    name = job_id(job.metadata, submitted, document, reading)
    yield Entry([Event(name, submitted)], document.file, document.line)


def _retries(spec: _JobSpec, document: Document, reading: Reading) -> int:
    """`maxRetry` only bounds the restarts that `policies` ask for."""

    def warn(cause: str, *at: str | int) -> None:
        if reading.is_news(cause):
            reading.warn(cause, document.file, document.line_of(*at))

    owners: dict[Path, tuple[_Policy, ...]] = {("spec",): spec.policies}
    owners |= {("spec", "tasks", n): task.policies for n, task in enumerate(spec.tasks)}
    for at, policies in owners.items():
        for position, policy in enumerate(policies):
            if not policy.is_carried:
                when = ", ".join(sorted(policy.causes)) or f"exit code {policy.exit_code}"
                when += f" after {policy.timeout}" if policy.timeout else ""
                cause = f"`{policy.action}` on {when} in `policies` has no counterpart"
                outcome = "any failure is retried" if policy.retries else "it is left out"
                warn(f"{cause}: {outcome}", *at, "policies", position)
    retrying = [any(policy.retries for policy in policies) for policies in owners.values()]
    if any(retrying):
        if not (retrying[0] or all(retrying[1:])):
            warn(
                "one task's `policies` restart it, and here every task is retried", "spec", "tasks"
            )
        return spec.max_retry or _DEFAULT_RETRIES
    if any(task.template.spec.restart_policy in ("OnFailure", "Always") for task in spec.tasks):
        warn("`restartPolicy` has no counterpart: only `policies` give retries", "spec", "tasks")
    if spec.max_retry not in (0, _DEFAULT_RETRIES):
        warn("`maxRetry` has no effect, as no policy restarts on a failure", "spec", "maxRetry")
    return 0
