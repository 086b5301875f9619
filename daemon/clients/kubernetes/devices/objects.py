"""The fields of `resource.k8s.io/v1` that bear on placement."""

from typing import Any

from allotd.daemon.clients.kubernetes.objects import Named, Present
from allotd.events.kubernetes.objects import NodeSelector, Object


class Expression(Object, frozen=True):
    expression: str


class Selector(Object, frozen=True):
    cel: Expression


class ClassSpec(Object, frozen=True):
    selectors: tuple[Selector, ...] = ()
    config: tuple[dict[str, Any], ...] = ()


class DeviceClass(Named, frozen=True):
    spec: ClassSpec = ClassSpec()


class Exactly(Object, frozen=True):
    device_class_name: str
    selectors: tuple[Selector, ...] = ()
    allocation_mode: str = "ExactCount"
    count: int = 1
    admin_access: bool = False
    capacity: Present | None = None


class Request(Object, frozen=True):
    name: str
    exactly: Exactly | None = None


class Requests(Object, frozen=True):
    requests: tuple[Request, ...] = ()
    constraints: tuple[Present, ...] = ()
    config: tuple[dict[str, Any], ...] = ()


class ClaimSpec(Object, frozen=True):
    devices: Requests = Requests()


class Result(Object, frozen=True):
    driver: str
    pool: str
    device: str
    admin_access: bool = False

    @property
    def id(self) -> tuple[str, str, str]:
        return self.driver, self.pool, self.device


class Results(Object, frozen=True):
    results: tuple[Result, ...] = ()


class Allocation(Object, frozen=True):
    devices: Results = Results()
    node_selector: NodeSelector | None = None


class Consumer(Object, frozen=True):
    uid: str


class ClaimStatus(Object, frozen=True):
    allocation: Allocation | None = None
    reserved_for: tuple[Consumer, ...] = ()


class Claim(Named, frozen=True):
    spec: ClaimSpec = ClaimSpec()
    status: ClaimStatus = ClaimStatus()

    @property
    def held(self) -> list[Result]:
        """An admin's access takes a device from nobody."""
        allocation = self.status.allocation
        return [r for r in allocation.devices.results if not r.admin_access] if allocation else []


class Device(Object, frozen=True):
    name: str
    attributes: dict[str, dict[str, Any]] | None = None
    capacity: dict[str, dict[str, Any]] | None = None
    consumes_counters: tuple[Present, ...] = ()
    taints: tuple[Present, ...] = ()
    binding_conditions: tuple[str, ...] = ()
    allow_multiple_allocations: bool = False

    @property
    def is_whole(self) -> bool:
        is_shared = self.consumes_counters or self.allow_multiple_allocations
        return not (is_shared or self.taints or self.binding_conditions)


class Pool(Object, frozen=True):
    name: str
    generation: int = 0


class SliceSpec(Object, frozen=True):
    driver: str
    pool: Pool
    node_name: str = ""
    devices: tuple[Device, ...] = ()


class Slice(Named, frozen=True):
    spec: SliceSpec
