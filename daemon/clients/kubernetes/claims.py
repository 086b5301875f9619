"""Meets the claims of a placement's pods, for volumes and devices, before any of them is bound."""

import asyncio
from collections import Counter

from allotd.daemon.clients.kubernetes.api import Api, Refused
from allotd.daemon.clients.kubernetes.devices.allocating import DeviceClaims
from allotd.daemon.clients.kubernetes.pods import Pod
from allotd.daemon.clients.kubernetes.reconciler import Reconciler, Targets
from allotd.daemon.clients.kubernetes.storage.claiming import VolumeClaims
from allotd.events.kubernetes.objects import Node

# An evicted pod's devices are freed by a controller, a little after the pod has gone.
_RELEASE_TICKS, _TICK_SECONDS = 100, 0.1


class Claims:
    def __init__(self, api: Api, reconciler: Reconciler, job: str, targets: Targets) -> None:
        self._reconciler, self._job = reconciler, job
        self._targets = [
            (each.node, pod) for each, pod in targets if pod.claims or pod.device_claims
        ]
        self._volumes = VolumeClaims(api, reconciler.cluster.storage)
        self._devices = DeviceClaims(api, reconciler.cluster.devices)

    def __bool__(self) -> bool:
        return bool(self._targets)

    async def meet(self) -> dict[str, str]:
        """Returns the pod that it failed for, by uid, with the cause."""
        for _ in range(_RELEASE_TICKS):
            if not self._awaits_release():
                break
            await asyncio.sleep(_TICK_SECONDS)
        name, pod = self._targets[0]
        try:
            for name, pod in self._targets:
                if cause := self._choose(name, pod):
                    return _failure(pod, name, cause)
            await self._volumes.write()
            await self._devices.write()
            for name, pod in self._targets:
                node = self._node(name)
                if (
                    cause := await self._volumes.wait(pod, node, self._is_wanted)
                    if node
                    else "it is gone"
                ):
                    return _failure(pod, name, cause)
        except Refused as error:
            return _failure(pod, name, str(error))
        finally:
            self._volumes.give_up()
            self._devices.give_up()
        return {}

    async def release(self) -> None:
        await self._devices.release()

    def _node(self, name: str) -> Node | None:
        return self._reconciler.cluster.nodes.items.get(name)

    def _choose(self, name: str, pod: Pod) -> str | None:
        """A gang that fails here is next placed with fewer pods on a node."""
        if (node := self._node(name)) is None:
            return "it is gone"
        cause = self._volumes.choose(pod, node) or self._devices.choose(pod, node)
        before = self._targets[: self._targets.index((name, pod))] if cause else []
        if served := Counter(each for each, _ in before)[name]:
            self._reconciler.jobs.crowding[pod.uid] = served
        return cause

    def _is_wanted(self) -> bool:
        pods, ledger = self._reconciler.cluster.pods.items, self._reconciler.ledger
        waits = all(pod.uid in pods and pods[pod.uid].is_pending for _, pod in self._targets)
        return waits and not any(each.stop or each.lost for each in ledger.of_job(self._job))

    def _awaits_release(self) -> bool:
        cluster = self._reconciler.cluster
        devices, pods = cluster.devices, cluster.pods.items
        nodes = {name for name, pod in self._targets if pod.device_claims}
        held = (devices.holders.get(id) for node in nodes for id in devices.matching(node, ()))
        claims = (devices.claims.items.get(path or "") for path in held)
        return any(
            all(each.uid not in pods or pods[each.uid].end for each in claim.status.reserved_for)
            for claim in claims
            if claim and claim.held
        )


def _failure(pod: Pod, node: str, cause: str) -> dict[str, str]:
    return {pod.uid: f"{pod.path} could not be bound to {node}: {cause}"}
