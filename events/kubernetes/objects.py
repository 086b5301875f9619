"""The fields of Kubernetes' objects that allotd reads."""

from typing import Literal

import msgspec

Quantities = dict[str, str | int | float]


class Object(msgspec.Struct, rename="camel", frozen=True, gc=False):
    pass


class Metadata(Object, frozen=True):
    name: str = ""
    generate_name: str = ""
    namespace: str = "default"
    uid: str = ""
    resource_version: str | None = None
    deletion_timestamp: str | None = None
    deletion_grace_period_seconds: int | None = None
    finalizers: tuple[str, ...] | None = None
    labels: dict[str, str] | None = None
    annotations: dict[str, str] | None = None

    @property
    def is_deleted(self) -> bool:
        """All that a watch without `--output-watch-events` shows of a pod's deletion."""
        return self.deletion_grace_period_seconds == 0 and not self.finalizers


class Condition(Object, frozen=True):
    type: str
    status: str = ""
    reason: str = ""
    message: str = ""


class Taint(Object, frozen=True):
    key: str
    effect: Literal["NoSchedule", "PreferNoSchedule", "NoExecute"]
    value: str = ""


class NodeSpec(Object, frozen=True):
    unschedulable: bool = False
    taints: tuple[Taint, ...] | None = None


class NodeStatus(Object, frozen=True):
    capacity: Quantities | None = None
    allocatable: Quantities | None = None
    conditions: tuple[Condition, ...] | None = None


class Node(Object, frozen=True):
    metadata: Metadata
    spec: NodeSpec = NodeSpec()
    status: NodeStatus = NodeStatus()


class Requirements(Object, frozen=True, forbid_unknown_fields=True):
    requests: Quantities | None = None
    limits: Quantities | None = None
    claims: tuple[dict[str, str], ...] | None = None


class Container(Object, frozen=True):
    name: str = ""
    resources: Requirements = Requirements()
    restart_policy: str = ""


class PodSpec(Object, frozen=True):
    containers: tuple[Container, ...]
    init_containers: tuple[Container, ...] | None = None
    resources: Requirements | None = None
    overhead: Quantities | None = None
    node_name: str = ""


class Termination(Object, frozen=True):
    exit_code: int = 0
    reason: str = ""


class ContainerState(Object, frozen=True):
    terminated: Termination | None = None


class ContainerStatus(Object, frozen=True):
    name: str = ""
    state: ContainerState = ContainerState()
    resources: Requirements | None = None
    allocated_resources: Quantities | None = None


class PodStatus(Object, frozen=True):
    phase: Literal["Pending", "Running", "Succeeded", "Failed", "Unknown"] = "Pending"
    reason: str = ""
    resize: str = ""
    conditions: tuple[Condition, ...] | None = None
    resources: Requirements | None = None
    allocated_resources: Quantities | None = None
    container_statuses: tuple[ContainerStatus, ...] | None = None
    init_container_statuses: tuple[ContainerStatus, ...] | None = None

    @property
    def containers(self) -> tuple[ContainerStatus, ...]:
        return (*(self.init_container_statuses or ()), *(self.container_statuses or ()))


class Pod(Object, frozen=True):
    metadata: Metadata
    spec: PodSpec
    status: PodStatus = PodStatus()


class Variable(Object, frozen=True):
    name: str
    value: str = ""
    value_from: dict[str, object] | None = None


class Program(Container, frozen=True):
    image: str | None = None
    command: tuple[str, ...] = ()
    args: tuple[str, ...] = ()
    working_dir: str | None = None
    env: tuple[Variable, ...] = ()


class Toleration(Object, frozen=True):
    key: str = ""
    operator: str = "Equal"
    value: str = ""
    effect: str = ""


class Expression(Object, frozen=True):
    key: str
    operator: str
    values: tuple[str, ...] = ()


class NodeTerm(Object, frozen=True):
    match_expressions: tuple[Expression, ...] = ()
    match_fields: tuple[Expression, ...] = ()


class NodeSelector(Object, frozen=True):
    node_selector_terms: tuple[NodeTerm, ...] | None = None


class LabelSelector(Object, frozen=True):
    match_labels: dict[str, str] | None = None
    match_expressions: tuple[Expression, ...] = ()


class PodTerm(Object, frozen=True):
    topology_key: str
    label_selector: LabelSelector | None = None
    namespaces: tuple[str, ...] = ()
    namespace_selector: LabelSelector | None = None


class WeightedTerm(Object, frozen=True):
    weight: int
    preference: NodeTerm = NodeTerm()


_REQUIRED = {"required": "requiredDuringSchedulingIgnoredDuringExecution"}
_PREFERRED = {"preferred": "preferredDuringSchedulingIgnoredDuringExecution"}


class NodeAffinity(Object, frozen=True, rename=_REQUIRED | _PREFERRED):
    required: NodeSelector | None = None
    preferred: tuple[WeightedTerm, ...] = ()


class PodAffinity(Object, frozen=True, rename=_REQUIRED):
    required: tuple[PodTerm, ...] = ()


class Affinity(Object, frozen=True):
    node_affinity: NodeAffinity = NodeAffinity()
    pod_affinity: PodAffinity = PodAffinity()
    pod_anti_affinity: PodAffinity = PodAffinity()


class TemplateSpec(PodSpec, frozen=True):
    containers: tuple[Program, ...]
    node_selector: dict[str, str] | None = None
    tolerations: tuple[Toleration, ...] = ()
    restart_policy: str = ""


class Template(Object, frozen=True):
    spec: TemplateSpec
