"""How many pods each operator's workload needs at once, and of which roles.

A pod that its operator makes only once others run is left out, or the gang would wait for ever.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import msgspec

from allotd.daemon.clients.kubernetes.gangs.owners import KINDS, Workload
from allotd.daemon.clients.kubernetes.membership import LWS, GangKind
from allotd.daemon.clients.kubernetes.pods import Pod
from allotd.events.kubernetes.asks import NO_ASKS, Asks
from allotd.events.kubernetes.objects import Metadata, Object
from allotd.events.kubernetes.selectors import CannotPlace

T = TypeVar("T")

_JOBSET_EXCLUSIVE = "alpha.jobset.sigs.k8s.io/exclusive-topology"


class Size(NamedTuple):
    minimum: int
    roles: dict[str, int]
    asks: Asks = NO_ASKS
    priority_class: str = ""


class _Job(Object, frozen=True):
    parallelism: int = 1
    completions: int | None = None

    @property
    def pods(self) -> int:
        return (
            self.parallelism
            if self.completions is None
            else min(self.parallelism, self.completions)
        )


class _JobTemplate(Object, frozen=True):
    metadata: Metadata = Metadata()
    spec: _Job = _Job()


class _ReplicatedJob(Object, frozen=True):
    name: str
    replicas: int = 1
    template: _JobTemplate = _JobTemplate()
    depends_on: tuple[Any, ...] | None = None


class _StartupPolicy(Object, frozen=True):
    startup_policy_order: str = "AnyOrder"


class _JobSet(Object, frozen=True):
    replicated_jobs: tuple[_ReplicatedJob, ...] = ()
    startup_policy: _StartupPolicy = _StartupPolicy()


class _Replicas(Object, frozen=True):
    replicas: int = 1
    min_replicas: int | None = None
    num_of_hosts: int = 1
    suspend: bool = False


class _SchedulingPolicy(Object, frozen=True):
    min_available: int | None = None
    queue: str = ""
    priority_class: str = ""


class _RunPolicy(Object, frozen=True):
    scheduling_policy: _SchedulingPolicy = _SchedulingPolicy()


class _Training(Object, frozen=True):
    run_policy: _RunPolicy = _RunPolicy()
    elastic_policy: _Replicas = _Replicas()
    launcher_creation_policy: str = ""


class _Ray(Object, frozen=True):
    worker_group_specs: tuple[_Replicas, ...] | None = None
    enable_in_tree_autoscaling: bool = False


class _Group(Object, frozen=True):
    size: int = 1


class _LeaderWorkers(Object, frozen=True):
    leader_worker_template: _Group = _Group()
    startup_policy: str = "LeaderCreated"


def size_of(kind: GangKind, owners: list[Workload], members: list[Pod]) -> Size:
    """Pods whose owner is gone go one by one."""
    if kind == "spark":  # Its driver makes the executors.
        return Size(1, {"driver": 1} if any(pod.role == "driver" for pod in members) else {})
    is_it, read = _OPERATORS[kind]
    owner = next((each for each in owners if is_it(each)), None)
    return read(owner, members) if owner else Size(1, {})


def pods_of_job(owner: Workload) -> int:
    return _read(owner, owner.spec, _Job).pods


def _job_set(owner: Workload, members: list[Pod]) -> Size:
    """With an exclusive topology, a Job's other pods are let in only once its first is bound."""
    spec, roles = _read(owner, owner.spec, _JobSet), {}
    in_order = spec.startup_policy.startup_policy_order == "InOrder"
    is_staged = in_order or any(job.depends_on for job in spec.replicated_jobs)
    waiting = {pod.role for pod in members if pod.is_live and not pod.node}
    live = {pod.role for pod in members if pod.is_live}
    has_started = any(pod.node for pod in members)
    for position, job in enumerate(spec.replicated_jobs):
        is_first = not (job.depends_on or (in_order and position))
        if (
            job.name in (live if has_started else waiting)
            or not is_staged
            or (is_first and not has_started)
        ):
            notes = (owner.metadata.annotations or {}) | (job.template.metadata.annotations or {})
            leads = _JOBSET_EXCLUSIVE in notes and not any(
                p.node for p in members if p.role == job.name
            )
            roles[job.name] = job.replicas * min(job.template.spec.pods, 1 if leads else 2**31)
    return Size(sum(roles.values()), roles)


def _training(owner: Workload, _: list[Pod]) -> Size:
    spec, given = _read(owner, owner.spec, _Training), owner.spec or {}
    found = next((given[key] for key in given if key.endswith("ReplicaSpecs")), None)
    counts = {
        role: each.replicas for role, each in _read(owner, found, dict[str, _Replicas]).items()
    }
    if spec.elastic_policy.min_replicas is not None and "Worker" in counts:
        counts["Worker"] = min(counts["Worker"], spec.elastic_policy.min_replicas)
    if spec.launcher_creation_policy == "WaitForWorkersReady":
        counts.pop("Launcher", None)
    policy, total = spec.run_policy.scheduling_policy, sum(counts.values())
    minimum = total if policy.min_available is None else policy.min_available
    if spec.launcher_creation_policy == "WaitForWorkersReady":
        minimum = min(minimum, total)
    return Size(minimum, {}, Asks(policy.queue or None), policy.priority_class)


def _ray(owner: Workload, _: list[Pod]) -> Size:
    """As KubeRay has it for Volcano: the least workers if it scales by itself, or else all."""
    spec, workers = _read(owner, owner.spec, _Ray), 0
    for group in (each for each in spec.worker_group_specs or () if not each.suspend):
        least = group.min_replicas or 0
        workers += group.num_of_hosts * (
            least if spec.enable_in_tree_autoscaling else max(group.replicas, least)
        )
    return Size(1 + workers, {"head": 1})


def _leader_workers(owner: Workload, members: list[Pod]) -> Size:
    spec = _read(owner, owner.spec, _LeaderWorkers)
    follows = spec.startup_policy == "LeaderReady"
    follows |= f"{LWS}/exclusive-topology" in (owner.metadata.annotations or ())
    leads = follows and any(pod.role == "leader" and pod.is_pending for pod in members)
    return Size(1 if leads else spec.leader_worker_template.size, {"leader": 1})


def _read(owner: Workload, value: object, kind: type[T]) -> T:
    try:
        return msgspec.convert(value or {}, kind)
    except msgspec.ValidationError as error:
        problem = f"Its {owner.kind} {owner.metadata.name} can't be read: {error}"
        raise CannotPlace("Unsupported", problem) from None


_OPERATORS: dict[
    GangKind, tuple[Callable[[Workload], bool], Callable[[Workload, list[Pod]], Size]]
] = {
    "job": (lambda owner: owner.kind == "Job", lambda owner, _: Size(pods_of_job(owner), {})),
    "jobset": (lambda owner: owner.kind == "JobSet", _job_set),
    "kubeflow": (lambda owner: owner.kind in KINDS["kubeflow.org"], _training),
    "lws": (lambda owner: owner.kind == "LeaderWorkerSet", _leader_workers),
    "ray": (lambda owner: owner.kind == "RayCluster", _ray),
}
