"""A node and an allocation as objects, for those who write an agent of their own."""

import asyncio
import math
import uuid
from collections.abc import AsyncIterator, Mapping, Sequence
from typing import Any, Literal, Protocol, get_args

from allotd.events import codec, facts
from allotd.events.commands import NodeCordoned, NodeDrained, NodeUncordoned, StopRequested
from allotd.events.data import Data
from allotd.events.errors import Conflict, Forbidden
from allotd.events.quantities import WHOLE_GPU, Resources
from allotd.projections.state.lifecycles import ACTIVE, ALLOCATION_MOVES, ENDED, AllocationState
from allotd.projections.views import AllocationView, NodeView
from allotd.projections.views.assignments import Assignment, Assignments, Output, OutputRead

Quantities = Mapping[str, float | str]
"""Such as `{"cpu": 2, "memory": "4Gi"}`."""

Progress = Literal["starting", "running", "stopping"]

_NODE_COMMANDS = {"ready": NodeUncordoned, "cordoned": NodeCordoned, "draining": NodeDrained}
_FIRST_PAUSE_SECONDS = 0.02
_LONGEST_PAUSE_SECONDS = 1.0


class Daemon(Protocol):
    """The part of `Client` that proxies use."""

    async def node(self, id: str) -> NodeView: ...

    async def allocation(self, id: str) -> AllocationView: ...

    async def assignments(
        self, node: str, version: str = ..., *, wait: float = ...
    ) -> Assignments: ...

    async def answer_read(self, node: str, read: OutputRead, output: Output) -> None: ...

    async def send(self, subject: str, data: Data) -> object: ...


class IllegalChange(Conflict):
    """The lifecycle does not allow it. Nothing was sent."""


class NodeRegistered:
    """A registered node. Get one from `Client.register`."""

    def __init__(self, client: Daemon, id: str) -> None:
        self.id = id
        self._client = client
        self._removed = False
        self._instances: dict[str, InstanceScheduled] = {}

    async def view(self) -> NodeView:
        return await self._client.node(self.id)

    async def update_status(
        self, status: Literal["ready", "cordoned", "draining"], reason: str | None = None
    ) -> None:
        """This is a command rather than a fact, so it takes an admin's token."""
        if status not in _NODE_COMMANDS:
            raise IllegalChange(f"a node can be made {', '.join(_NODE_COMMANDS)}; not {status!r}")
        await self._send(self.id, _NODE_COMMANDS[status], reason=reason)

    async def update_resources(
        self, capacity: Quantities | None = None, *, usage: Quantities | None = None
    ) -> None:
        await self.update(capacity=capacity, usage=usage)

    async def update(self, **fields: Any) -> None:
        """Replace any fields of `node.updated`, such as `labels` or `taints`."""
        await self._send(self.id, facts.NodeUpdated, **fields)

    async def create_instance(
        self,
        resources: Quantities,
        *,
        id: str | None = None,
        job: str | None = None,
        task: str | None = None,
        devices: Sequence[int] = (),
        static: bool = False,
    ) -> "InstanceScheduled":
        """Report something that runs here. Without a `job` it is foreign."""
        id = id or f"{self.id}/{uuid.uuid4().hex[:12]}"
        fields = {"job": job, "task": task, "devices": tuple(devices), "static": static}
        await self._send(id, facts.AllocationReported, node=self.id, resources=resources, **fields)
        instance = InstanceScheduled(self._client, id, self.id, "running", devices, static=static)
        if job is not None:
            self._instances[id] = instance
        return instance

    async def stop_instance(self, instance: "InstanceScheduled | str") -> None:
        """Ask whoever runs it to stop it. It stays charged until it ends."""
        await self._send(_id_of(instance), StopRequested, signal="stop")

    async def kill_instance(self, instance: "InstanceScheduled | str") -> None:
        await self._send(_id_of(instance), StopRequested, signal="kill")

    async def assignments(self, *, wait: float = 15) -> AsyncIterator["InstanceScheduled"]:
        """Each of the node's tasks when it is first seen, and again when it is to stop or is lost.

        Iterating is the node's heartbeat, so hand long work to another task. It ends when the node
        is no longer registered.
        """
        version, told = "", dict[str, object]()
        while not self._removed:
            listing = await self._client.assignments(self.id, version, wait=wait)
            if not listing.registered:
                return
            for read in listing.reads:
                # No output is kept, and its reader need not wait to learn that.
                await self._client.answer_read(self.id, read, Output(b"", read.offset, ended=True))
            version, before = listing.version, told
            told = {item.id: (item.status == "lost", item.signal) for item in listing.items}
            for id in before.keys() - told.keys():
                self._instances.pop(id, None)
            for item in listing.items:
                instance = self._instance_for(item)
                if before.get(item.id) != told[item.id] and instance.status not in ENDED:
                    yield instance

    async def unregister(self) -> None:
        """What still runs here is lost."""
        await self._send(self.id, facts.NodeRemoved)
        self._removed = True

    def _instance_for(self, item: Assignment) -> "InstanceScheduled":
        if (instance := self._instances.get(item.id)) is None:
            instance = InstanceScheduled(self._client, item.id, self.id, item.status, item.devices)
            self._instances[item.id] = instance
        elif instance.status not in ENDED and item.status in ("stopping", "lost"):
            instance.status = item.status
        instance.assignment = item
        return instance

    async def _send(self, subject: str, kind: type[Data], **fields: Any) -> None:
        if self._removed:
            raise IllegalChange(f"the node {self.id} was unregistered")
        await self._client.send(subject, codec.convert(fields, kind))


class InstanceScheduled:
    """One allocation. `status` is the last one known, and `assignment` says what to run."""

    def __init__(
        self,
        client: Daemon,
        id: str,
        node: str,
        status: AllocationState,
        devices: Sequence[int] = (),
        *,
        static: bool = False,
    ) -> None:
        self.id = id
        self.node = node
        self.status = status
        self.devices = tuple(devices)
        self.assignment: Assignment | None = None
        self._static = static
        self._client = client

    async def view(self) -> AllocationView:
        return await self._client.allocation(self.id)

    async def change_status(
        self, status: Progress | facts.Outcome, description: str | None = None
    ) -> None:
        """Move it on: to `starting`, `running`, `stopping` or an end, and never back."""
        if status in ("succeeded", "failed", "stopped"):
            await self.end(status, description=description)
            return
        order = ("placed", *get_args(Progress))
        if self.status not in ACTIVE or status not in order[max(order.index(self.status), 1) :]:
            raise self._illegal(status)
        await self._send(facts.AllocationStatus, status=status, message=description)
        self.status = status

    async def update_resources(
        self, resources: Quantities, *, devices: Sequence[int] | None = None
    ) -> None:
        """Resize it. This also makes a `lost` one active again."""
        if self.status in ENDED:
            raise IllegalChange(f"{self.id} has {self.status}, and can't be resized")
        if devices is None:
            same_gpus = math.ceil(Resources.of(resources).gpu / WHOLE_GPU) == len(self.devices)
            devices = self.devices if same_gpus else ()
        fields = {"resources": resources, "devices": tuple(devices), "static": self._static}
        await self._send(facts.AllocationReported, node=self.node, **fields)
        self.devices = tuple(devices)
        if self.status != "stopping":
            self.status = "running"

    async def end(
        self,
        outcome: facts.Outcome = "succeeded",
        *,
        exit_code: int | None = None,
        description: str | None = None,
    ) -> None:
        if self.status in ENDED or outcome not in ENDED & ALLOCATION_MOVES[self.status]:
            raise self._illegal(outcome)
        fields = {"outcome": outcome, "exit_code": exit_code, "message": description}
        await self._send(facts.AllocationEnded, **fields)
        self.status = outcome

    async def watch(self) -> AsyncIterator[AllocationState]:
        """Its status now, and each new one that is seen, up to its end."""
        last, pause = None, _FIRST_PAUSE_SECONDS
        while last not in ENDED:
            known = self.status
            status = await self._current_status()
            if self.status == known:
                self.status = status
            if status != last:
                last, pause = status, _FIRST_PAUSE_SECONDS
                yield status
            else:
                await asyncio.sleep(pause := min(pause * 1.5, _LONGEST_PAUSE_SECONDS))

    async def _current_status(self) -> AllocationState:
        try:
            return (await self.view()).status
        except Forbidden:
            # An agent's token reads only its node's assignments, which do not say how one ended.
            listing = await self._client.assignments(self.node)
            if self.status in ENDED:
                return self.status
            if self.id in listing.foreign:
                return self.status if self.status in ACTIVE else "running"
            return next((item.status for item in listing.items if item.id == self.id), "stopped")

    def _illegal(self, status: str) -> IllegalChange:
        return IllegalChange(f"{self.id} is {self.status}, and can't become {status}")

    async def _send(self, kind: type[Data], **fields: Any) -> None:
        await self._client.send(self.id, codec.convert(fields, kind))


def _id_of(instance: InstanceScheduled | str) -> str:
    return instance if isinstance(instance, str) else instance.id
