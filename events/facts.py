"""Facts about nodes and allocations."""

from typing import Annotated, Literal

import msgspec

from allotd.events import limits
from allotd.events.data import Count, Fact, Name, check_name
from allotd.events.errors import Invalid
from allotd.events.pods import PodReport
from allotd.events.quantities import WHOLE_GPU, Resources, describe
from allotd.events.times import Duration

Device = Annotated[int, msgspec.Meta(ge=0, lt=limits.NODE_GPUS)]
ExitCode = Annotated[int, msgspec.Meta(ge=-(2**31), lt=2**32)]
Measure = Annotated[float, msgspec.Meta(ge=0, le=2**53)]
Outcome = Literal["succeeded", "failed", "stopped"]

ENGINE_LABEL = "container.engine"
"""`podman`, `docker`, or `none` on a node that must get no task with an `image`."""
AGENT_ID_LABEL = "agent.id"
"""Which agent registered the node."""
AGENT_VERSION_LABEL = "agent.version"
"""The protocol that a node's agent speaks. A node with a lower one gets no new tasks."""
AGENT_PROTOCOL = 3
"""This number rises only when assignments change, so that an earlier agent would misread them."""
ONLY_USER_LABEL = "agent.user"
"""On a node that runs only admins' jobs and those of this Unix user."""

NODE_FAULT = "node_fault"
"""The `reason` of an end whose task could not start through the node's fault, not the job's."""
NEVER_STARTED = "never_started"
"""The `reason` of an end whose task was told to stop before its node had begun it."""


class NodeRegistered(Fact, frozen=True):
    """A node exists. The fields left out are reset.

    Its agent calls at least every `heartbeat`, and a gang's members reach it at `address`, or else
    by its id. It takes `max_tasks`, or else 1,000.
    """

    TYPE = "node.registered"
    ABOUT = "node"

    capacity: Resources
    labels: dict[Name, str] | None = None
    taints: tuple[Name, ...] | None = None
    heartbeat: Duration | None = None
    max_tasks: Count | None = None
    address: Name | None = None
    device_groups: tuple[tuple[Device, ...], ...] | None = None
    unhealthy_devices: tuple[Device, ...] | None = None
    health_problem: str | None = None

    def check(self) -> None:
        _check_node(self)


class NodeUpdated(Fact, frozen=True):
    """Each field that is named is replaced whole. `usage` is measured, and charges nothing."""

    TYPE = "node.updated"
    ABOUT = "node"

    capacity: Resources | None = None
    labels: dict[Name, str] | None = None
    taints: tuple[Name, ...] | None = None
    heartbeat: Duration | None = None
    max_tasks: Count | None = None
    address: Name | None = None
    usage: Resources | None = None
    device_groups: tuple[tuple[Device, ...], ...] | None = None
    unhealthy_devices: tuple[Device, ...] | None = None
    health_problem: str | None = None

    def check(self) -> None:
        _check_node(self)


class NodeRemoved(Fact, frozen=True):
    """A node is gone, and what ran on it is lost."""

    TYPE = "node.removed"
    ABOUT = "node"


class AllocationReported(Fact, frozen=True):
    """Something runs on a node. Creates, resizes or moves the allocation.

    A `static` one is bound to its node, like a system service. A bridge gives `pod`.
    """

    TYPE = "allocation.reported"
    ABOUT = "allocation"

    node: Name
    resources: Resources
    job: Name | None = None
    task: Name | None = None
    devices: tuple[Device, ...] = ()
    static: bool = False
    pod: PodReport | None = None

    def check(self) -> None:
        for rule in self.pod.apart if self.pod else ():
            rule.check("data.pod.apart")
        check_name("data.node", self.node)
        if self.job is not None:
            check_name("data.job", self.job)
        gpu = self.resources.gpu
        if gpu > limits.NODE_GPUS * WHOLE_GPU:
            raise Invalid(f"`data.resources.gpu` is over a node's limit of {limits.NODE_GPUS} GPUs")
        if not self.devices:
            return
        if len(set(self.devices)) < len(self.devices):
            raise Invalid("`data.devices` names a device twice")
        if not 0 < gpu <= len(self.devices) * WHOLE_GPU:
            wanted = describe("gpu", gpu)
            raise Invalid(f"`data.devices` lists {len(self.devices)}, which does not fit {wanted}")


class AllocationStatus(Fact, frozen=True):
    """It is `starting`, `running` or `stopping`. A `usage` with `gpu: 0` means idle GPUs."""

    TYPE = "allocation.status"
    ABOUT = "allocation"

    status: Literal["starting", "running", "stopping"]
    message: str | None = None
    usage: Resources | None = None


class AllocationEnded(Fact, frozen=True):
    """It `succeeded`, `failed` or was `stopped`. `gpu_seconds` is its GPUs' busy time.

    A `node_problem`, or a third `node_fault` in a row, has the daemon cordon the node.
    """

    TYPE = "allocation.ended"
    ABOUT = "allocation"

    outcome: Outcome
    exit_code: ExitCode | None = None
    message: str | None = None
    reason: Name | None = None
    cpu_seconds: Measure | None = None
    peak_memory: Measure | None = None
    gpu_seconds: Measure | None = None
    peak_gpu_memory: Measure | None = None
    node_problem: str | None = None


class AllocationCheckpointed(Fact, frozen=True):
    """A task has saved its work. Its owner may post this too."""

    TYPE = "allocation.checkpointed"
    ABOUT = "allocation"


class EvictionRefused(Fact, frozen=True):
    """A pod could not be evicted. It is `collateral` if it was left because another could not."""

    TYPE = "allocation.eviction_refused"
    ABOUT = "allocation"

    message: str
    collateral: bool = False


class JobTokenIssued(Fact, frozen=True):
    """An agent made a job token for a task. Only its SHA-256 leaves the node."""

    TYPE = "allocation.token_issued"
    ABOUT = "allocation"

    sha256: Annotated[str, msgspec.Meta(pattern="^[0-9a-f]{64}$", max_length=64)]


def _check_node(node: NodeRegistered | NodeUpdated) -> None:
    capacity, grouped = (
        node.capacity,
        [each for group in node.device_groups or () for each in group],
    )
    if len(set(grouped)) < len(grouped):
        raise Invalid("`data.device_groups` names a device twice")
    if capacity is not None and capacity.gpu % WHOLE_GPU:
        raise Invalid("`data.capacity.gpu` must be a whole number of devices")
    if capacity is not None and capacity.gpu > limits.NODE_GPUS * WHOLE_GPU:
        raise Invalid(f"`data.capacity.gpu` is over the limit of {limits.NODE_GPUS} GPUs on a node")
    if node.heartbeat == 0.0:
        raise Invalid("`data.heartbeat` must be longer than 0")


def is_earlier_protocol(agent_version: str) -> bool:
    """A label that is no whole number is not an agent's, so it holds nothing back."""
    is_number = agent_version.isdecimal() and len(agent_version) < 10
    return is_number and int(agent_version) < AGENT_PROTOCOL
