"""Slices, classes and claims as their watches show them, and the pods that each bears on."""

from collections.abc import Callable, Hashable
from typing import Any

from allotd.daemon.clients.kubernetes.devices.objects import (
    Claim,
    ClassSpec,
    Device,
    DeviceClass,
    Slice,
    SliceSpec,
)
from allotd.daemon.clients.kubernetes.devices.selecting import selects
from allotd.daemon.clients.kubernetes.kinds import Kind, Revisit, index, namespaced
from allotd.daemon.clients.kubernetes.pods import Pod

DeviceId = tuple[str, str, str]
"""The driver, the pool and the device's name."""

_API = "/apis/resource.k8s.io/v1"


class Devices:
    def __init__(self, revisit: Revisit, node_changed: Callable[[str], None]) -> None:
        self._revisit, self._node_changed = revisit, node_changed
        self._pods_of: dict[str, set[str]] = {}
        self._waiting: set[str] = set()
        self._matching: dict[str, dict[tuple[str, ...], list[DeviceId]]] = {}
        self.slices_on: dict[str, set[str]] = {}
        self.drivers: set[str] = set()
        """Those that have had a slice on any node."""
        self.holders: dict[DeviceId, str] = {}
        """The claim that has each device, or is being given it."""
        self.answers: dict[Hashable, Any] = {}
        """For `rules`. It is emptied at each change."""

        self.claims = Kind[Claim](
            f"{_API}/resourceclaims",
            Claim,
            lambda found: found,
            self._claim_changed,
            namespaced,
            optional=True,
        )
        self.slices = Kind[SliceSpec](
            f"{_API}/resourceslices", Slice, _spec, self._slice_changed, optional=True
        )
        self.classes = Kind[ClassSpec](
            f"{_API}/deviceclasses",
            DeviceClass,
            _spec,
            lambda *_: self._reconsider(),
            optional=True,
        )
        self.kinds: list[Kind[Any]] = [self.claims, self.slices, self.classes]

    def note(self, pod: Pod, is_there: bool) -> None:
        for name in pod.device_claims:
            index(self._pods_of, f"{pod.namespace}/{name}", pod.uid, is_there)
        if is_there and pod.device_claims and not pod.node:
            self._waiting.add(pod.uid)
        else:
            self._waiting.discard(pod.uid)

    def claims_of(self, pod: Pod) -> list[Claim]:
        paths = (f"{pod.namespace}/{name}" for name in pod.device_claims)
        return [claim for path in paths if (claim := self.claims.items.get(path))]

    def on(self, node: str) -> dict[DeviceId, Device]:
        """Its whole devices. Only a pool's latest generation counts."""
        slices = [self.slices.items[name] for name in sorted(self.slices_on.get(node, ()))]
        latest: dict[tuple[str, str], int] = {}
        for each in slices:
            key = each.driver, each.pool.name
            latest[key] = max(latest.get(key, 0), each.pool.generation)
        return {
            (each.driver, each.pool.name, device.name): device
            for each in slices
            if each.pool.generation == latest[each.driver, each.pool.name]
            for device in each.devices
            if device.is_whole
        }

    def matching(self, node: str, expressions: tuple[str, ...]) -> list[DeviceId]:
        known = self._matching.setdefault(node, {})
        if expressions not in known:
            known[expressions] = [
                id
                for id, device in self.on(node).items()
                if all(selects(each, id[0], device) for each in expressions)
            ]
        return known[expressions]

    def _reconsider(self) -> None:
        self.answers.clear()
        self._revisit(self._waiting)

    def _claim_changed(self, path: str, former: Claim | None, claim: Claim | None) -> None:
        before, now = ({r.id for r in each.held} if each else set() for each in (former, claim))
        if before != now or claim is None:
            for id in before or [id for id, holder in self.holders.items() if holder == path]:
                if self.holders.get(id) == path:
                    del self.holders[id]
            self.holders |= dict.fromkeys(now, path)
            self._reconsider()
        self._revisit(self._pods_of.get(path, ()))

    def _slice_changed(self, name: str, *slices: SliceSpec | None) -> None:
        for each, is_there in zip(slices, (False, True), strict=True):
            if each and each.node_name:
                index(self.slices_on, each.node_name, name, is_there)
                self._matching.pop(each.node_name, None)
                if each.driver not in self.drivers:
                    self.drivers.add(each.driver)
                    self._revisit([uid for uids in self._pods_of.values() for uid in uids])
                self._node_changed(each.node_name)
        self._reconsider()


def _spec(found: Any) -> Any:
    return found.spec
