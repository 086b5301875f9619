"""Gets volumes for claims that wait for their first pod, as kube-scheduler does before a bind."""

import asyncio
from collections.abc import Callable

import msgspec

from allotd.daemon.clients.kubernetes.api import Api, Refused
from allotd.daemon.clients.kubernetes.kinds import namespaced
from allotd.daemon.clients.kubernetes.pods import Pod
from allotd.daemon.clients.kubernetes.storage import matching
from allotd.daemon.clients.kubernetes.storage.objects import SELECTED_NODE, Claim, Volume
from allotd.daemon.clients.kubernetes.storage.watched import Storage
from allotd.events.kubernetes.objects import Node
from allotd.events.kubernetes.selectors import allows

_PATIENCE_SECONDS = 600
_TICK_SECONDS = 0.1


class VolumeClaims:
    """Those of one placement. Each method returns the cause if it fails."""

    def __init__(self, api: Api, storage: Storage) -> None:
        self._api, self._storage = api, storage
        self._chosen: dict[str, tuple[Claim, Node, Volume | None]] = {}
        self._unwritten: set[str] = set()

    def choose(self, pod: Pod, node: Node) -> str | None:
        """It writes nothing, so a gang that can't have all its volumes takes none."""
        storage = self._storage
        for claim in sorted(storage.claims_of(pod), key=lambda each: each.size):
            if (kind := matching.waiting_class(storage, claim)) is None:
                continue
            if (path := namespaced(claim.metadata)) in self._chosen:
                continue
            free = matching.volumes_for(storage, claim)
            near = (
                v
                for v in free
                if v.metadata.name not in storage.assumed and allows(matching.reach_of(v), node)
            )
            if volume := next(near, None):
                self._unwritten.add(volume.metadata.name)
                storage.assumed |= {volume.metadata.name} if volume.is_free else set()
            elif not allows(matching.provisioned_on(storage, claim, kind), node):
                return f"no volume is left there for its claim {claim.metadata.name}"
            self._chosen[path] = claim, node, volume
        return None

    async def write(self) -> None:
        for path, (claim, node, volume) in self._chosen.items():
            if volume:
                await self._keep_for(claim, volume)
                self._unwritten.discard(volume.metadata.name)
            else:
                about = {
                    "uid": claim.metadata.uid,
                    "annotations": {SELECTED_NODE: node.metadata.name},
                }
                await self._api.insist(
                    "PATCH", self._storage.claims.path_of(path), {"metadata": about}
                )

    def give_up(self) -> None:
        self._storage.assumed -= self._unwritten

    async def wait(self, pod: Pod, node: Node, is_wanted: Callable[[], bool]) -> str | None:
        """Until each of its claims is bound, to a volume that its node can reach."""
        storage = self._storage
        for _ in range(int(_PATIENCE_SECONDS / _TICK_SECONDS)):
            claims = storage.claims_of(pod)
            if len(claims) < len(dict(pod.claims)) or not is_wanted():
                return "it, or a claim of it, went away"
            unbound = []
            for claim in claims:
                name, volume = (
                    claim.metadata.name,
                    storage.volumes.items.get(claim.spec.volume_name),
                )
                if claim.is_bound and volume:
                    if not allows(matching.reach_of(volume), node):
                        return f"the volume of its claim {name} can't be reached from there"
                    continue
                unbound.append(name)
                if await self._is_turned_down(claim):
                    return f"no volume could be made there for its claim {name}"
            if not unbound:
                return None
            await asyncio.sleep(_TICK_SECONDS)
        return f"its claim {unbound[0]} was not bound within {_PATIENCE_SECONDS} s"

    async def _is_turned_down(self, claim: Claim) -> bool:
        """A provisioner asks for another node by removing the choice. The watch may be behind."""
        path = namespaced(claim.metadata)
        if claim.annotation(SELECTED_NODE) or path not in self._chosen or self._chosen[path][2]:
            return False
        answer = await self._api.insist("GET", self._storage.claims.path_of(path))
        now = msgspec.json.decode(answer, type=Claim)
        return not (now.annotation(SELECTED_NODE) or now.spec.volume_name)

    async def _keep_for(self, claim: Claim, volume: Volume) -> None:
        """The version keeps it from taking a volume that someone else just has."""
        about, path = claim.metadata, self._storage.volumes.path_of(volume.metadata.name)
        holder = {"apiVersion": "v1", "kind": "PersistentVolumeClaim", "uid": about.uid}
        holder |= {"namespace": about.namespace, "name": about.name}
        notes = {} if volume.spec.claim_ref else {"pv.kubernetes.io/bound-by-controller": "yes"}
        own = {"resourceVersion": volume.metadata.resource_version, "annotations": notes}
        try:
            await self._api.insist("PATCH", path, {"metadata": own, "spec": {"claimRef": holder}})
        except Refused:  # It may have been written by a request whose answer was lost.
            now = msgspec.json.decode(await self._api.insist("GET", path), type=Volume)
            if not (now.spec.claim_ref and now.spec.claim_ref.uid == about.uid):
                raise
