"""Writes each resource claim's devices and its pod, as kube-scheduler does before a bind."""

from contextlib import suppress
from typing import Any

from allotd.daemon.clients.kubernetes.api import Api, Refused
from allotd.daemon.clients.kubernetes.devices import rules
from allotd.daemon.clients.kubernetes.devices.objects import Claim
from allotd.daemon.clients.kubernetes.devices.watched import DeviceId, Devices
from allotd.daemon.clients.kubernetes.kinds import namespaced
from allotd.daemon.clients.kubernetes.pods import Pod
from allotd.events.kubernetes.objects import Node
from allotd.events.kubernetes.selectors import CannotPlace, allows, node_terms

_FINALIZER = "resource.kubernetes.io/delete-protection"


class DeviceClaims:
    """Those of one placement."""

    def __init__(self, api: Api, devices: Devices) -> None:
        self._api, self._devices = api, devices
        self._statuses: list[tuple[Claim, dict[str, Any]]] = []
        self._unwritten: dict[str, list[DeviceId]] = {}
        self._allocated: list[Claim] = []

    def choose(self, pod: Pod, node: Node) -> str | None:
        """It writes nothing. Returns the cause if it fails."""
        devices, name = self._devices, node.metadata.name
        claims = devices.claims_of(pod)
        if len(claims) < len(pod.device_claims):
            return "a resource claim of it went away"
        fresh = [claim for claim in claims if not claim.status.allocation]
        try:
            wants = [rules.wants_of(devices, claim) for claim in fresh]
            found = rules.assign(devices, name, [want for own in wants for want in own])
        except CannotPlace as problem:
            return str(problem)
        taken = set(devices.holders.values()) if fresh else ()
        if found is None or any(namespaced(claim.metadata) in taken for claim in fresh):
            return "the devices that it asks for are not free there"
        consumer = {"reservedFor": [{"resource": "pods", "name": pod.name, "uid": pod.uid}]}
        for claim in claims:
            if allocation := claim.status.allocation:
                if not allows(node_terms(allocation.node_selector), node):
                    return f"its resource claim {claim.metadata.name} has devices elsewhere"
                self._statuses.append((claim, consumer))
        for claim, own in zip(fresh, wants, strict=True):
            given = {want.request: found.pop(0) for want in own}
            ids = self._unwritten[namespaced(claim.metadata)] = [
                i for ids in given.values() for i in ids
            ]
            devices.holders |= dict.fromkeys(ids, namespaced(claim.metadata))
            self._statuses.append(
                (claim, consumer | {"allocation": self._allocation(claim, name, given)})
            )
        return None

    async def write(self) -> None:
        """Both patches can be sent again. The server lets nobody change an allocation."""
        for claim, status in self._statuses:
            about, path = {"uid": claim.metadata.uid}, self._path(claim)
            if "allocation" in status:
                await self._api.insist(
                    "PATCH", path, {"metadata": about | {"finalizers": [_FINALIZER]}}
                )
            await self._api.insist("PATCH", f"{path}/status", {"metadata": about, "status": status})
            if self._unwritten.pop(namespaced(claim.metadata), None) is not None:
                self._allocated.append(claim)

    def give_up(self) -> None:
        holders = self._devices.holders
        for path, ids in self._unwritten.items():
            claim = self._devices.claims.items.get(path)
            for id in set(ids) - {each.id for each in (claim.held if claim else ())}:
                if holders.get(id) == path:
                    del holders[id]

    async def release(self) -> None:
        """For when no pod was bound, so that the devices don't stay taken."""
        for claim in self._allocated:
            patch = {
                "metadata": {"uid": claim.metadata.uid},
                "status": {"allocation": None, "reservedFor": None},
            }
            with suppress(Refused):
                await self._api.insist("PATCH", f"{self._path(claim)}/status", patch)

    def _path(self, claim: Claim) -> str:
        return self._devices.claims.path_of(namespaced(claim.metadata))

    def _allocation(self, claim: Claim, node: str, given: dict[str, list[DeviceId]]) -> Any:
        """A driver reads its settings from here, those of the classes first."""
        config = [
            {"source": "FromClass", "requests": [request.name], **each}
            for request in claim.spec.devices.requests
            if request.exactly
            for each in self._devices.classes.items[request.exactly.device_class_name].config
        ]
        config += ({"source": "FromClaim", **each} for each in claim.spec.devices.config)
        results = [
            {"request": request, "driver": driver, "pool": pool, "device": device}
            for request, ids in given.items()
            for driver, pool, device in ids
        ]
        here = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]}
        nodes = {"nodeSelector": {"nodeSelectorTerms": [here]}} if results else {}
        return {"devices": {"results": results, "config": config}, **nodes}
