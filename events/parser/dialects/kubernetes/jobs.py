"""batch/v1 Jobs, and the pod templates that they share with Volcano's."""

from collections.abc import Iterator

from msgspec.structs import replace

from allotd.events.commands import DEFAULT_QUEUE, JobSubmitted, Task
from allotd.events.data import Count
from allotd.events.envelope import Event
from allotd.events.kubernetes.asks import KUEUE_QUEUE
from allotd.events.kubernetes.nodes import GPU_PRODUCT_LABEL
from allotd.events.kubernetes.objects import Condition, Metadata, Object, Template
from allotd.events.kubernetes.resources import pod_requests
from allotd.events.kubernetes.selectors import tolerations
from allotd.events.parser.dialects.kubernetes.labels import (
    placed_as_labelled,
    queue_of,
    scheduling_labels,
)
from allotd.events.parser.dialects.kubernetes.variables import Environment
from allotd.events.parser.dialects.settings import name_the_rest
from allotd.events.parser.entries import Entry, Reading
from allotd.events.parser.text.documents import Document
from allotd.events.selectors import GPU_MODEL_LABEL
from allotd.events.times import Duration

# Besides what is carried over, each set holds what the API server fills in and no one would miss.
_JOB_KEYS = {
    *("template", "parallelism", "completions", "backoffLimit", "activeDeadlineSeconds", "suspend"),
    *("completionMode", "selector", "manualSelector", "podReplacementPolicy"),
}
_POD_KEYS = {
    *("containers", "initContainers", "resources", "overhead", "nodeSelector", "tolerations"),
    *("restartPolicy", "dnsPolicy", "schedulerName", "terminationGracePeriodSeconds"),
}
_CONTAINER_KEYS = {
    *("name", "image", "command", "args", "env", "workingDir", "resources"),
    *("imagePullPolicy", "terminationMessagePath", "terminationMessagePolicy"),
}


class _Spec(Object, frozen=True):
    template: Template
    parallelism: Count = 1
    completions: Count | None = None
    backoff_limit: Count | None = None
    backoff_limit_per_index: Count | None = None
    active_deadline_seconds: Count | None = None
    completion_mode: str = "NonIndexed"
    suspend: bool = False


class _Status(Object, frozen=True):
    active: int = 0
    succeeded: int = 0
    failed: int = 0
    conditions: tuple[Condition, ...] | None = None


class _Job(Object, frozen=True):
    metadata: Metadata
    spec: _Spec
    status: _Status = _Status()


def read_job(document: Document, paths: dict[str, str], reading: Reading) -> Iterator[Entry]:
    """`paths` are those of the queues in the same file, by name."""

    def warn(cause: str) -> None:
        reading.warn(cause, document.file, document.line)

    job = document.read(_Job)
    spec, status = job.spec, job.status
    over = any(
        c.type in ("Complete", "Failed") and c.status == "True" for c in status.conditions or ()
    )
    if over or status.active or status.succeeded or status.failed:
        reading.pass_over("jobs that Kubernetes has already started")
        return
    name_the_rest(document, reading, _JOB_KEYS, "spec")
    count = max(spec.parallelism, 1) if spec.completions is None else spec.completions
    if spec.completions is None and count > 1:
        warn("without `completions` one success would do; here every task must succeed")
    if 0 < spec.parallelism < count:
        warn("`parallelism` below `completions` has no counterpart: tasks run as room allows")
    if spec.completion_mode == "Indexed":
        warn("`completionMode: Indexed` has no counterpart: JOB_COMPLETION_INDEX is not set")
    retries = 6 if spec.backoff_limit_per_index is None else spec.backoff_limit_per_index * count
    if spec.backoff_limit is not None:
        retries = min(spec.backoff_limit, retries if spec.backoff_limit_per_index else 2**31)
    task = task_of(spec.template, document, reading, "spec", "template")
    labels = scheduling_labels(document, (), ("spec", "template"))
    queue = queue_of(labels, document, reading) or DEFAULT_QUEUE
    if spec.suspend and any(label.key == KUEUE_QUEUE for label in labels):
        warn("Kueue would lift `suspend`; here the job is held until `allotd update --release`")
    deadline = spec.active_deadline_seconds
    submitted = JobSubmitted(
        (replace(task, count=count),),
        queue=paths.get(queue) or reading.queue_named(queue) or queue,
        time_limit=None if deadline is None else Duration(deadline),
        retries=retries,
        held=spec.suspend or spec.parallelism == 0,
    )
    submitted = placed_as_labelled(submitted, labels, document)
    name = job_id(job.metadata, submitted, document, reading)
    yield Entry([Event(name, submitted)], document.file, document.line)


def job_id(about: Metadata, job: JobSubmitted, document: Document, reading: Reading) -> str:
    if not (about.name or about.generate_name):
        raise document.error("the job has no `metadata.name`", "metadata")
    name = about.name or about.generate_name + reading.suffix(job)
    return name if about.namespace == "default" else f"{about.namespace}/{name}"


def task_of(template: Template, document: Document, reading: Reading, *path: str | int) -> Task:
    """A task asks for the whole pod's resources, and runs its first container."""

    def warn(cause: str) -> None:
        reading.warn(cause, document.file, document.line_of(*at))

    spec, at = template.spec, (*path, "spec")
    if not spec.containers:
        raise document.error("the template has no container", *at)
    main = spec.containers[0]
    name_the_rest(document, reading, _POD_KEYS, *at, of="the pod template")
    name_the_rest(document, reading, _CONTAINER_KEYS, *at, "containers", 0, of="the container")
    if len(spec.containers) > 1 or spec.init_containers:
        warn("only the first of `containers` is run, with the resources of the whole pod")
    for variable in main.env:
        if variable.value_from:
            warn(f"`valueFrom` has no counterpart, so {variable.name} is not set or expanded")
    if any(each.operator not in ("Equal", "Exists", "") for each in spec.tolerations):
        warn("a toleration that compares numbers has no counterpart")
    selector: dict[str, str | tuple[str, ...]] = {
        GPU_MODEL_LABEL if label == GPU_PRODUCT_LABEL else label: value
        for label, value in (spec.node_selector or {}).items()
    }
    with document.blamed(*at, "containers"):
        requests = pod_requests(spec)
        env = Environment(main.env)
        program, arguments = (tuple(map(env.expand, words)) for words in (main.command, main.args))
    if not main.image:
        program, arguments = (), program + arguments
    return Task(
        requests,
        entrypoint=program or None,
        command=arguments or None,
        image=main.image,
        env=env.values or None,
        workdir=main.working_dir,
        selector=selector or None,
        tolerations=tolerations(spec.tolerations),
    )
