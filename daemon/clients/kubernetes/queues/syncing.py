"""Keeps the config's queues as the `Queue` objects have them, and each object's status true."""

import asyncio
from contextlib import suppress
from typing import Any

import structlog

from allotd.api.client import Client, Unreachable, route
from allotd.daemon.clients.kubernetes.announcing import timestamp
from allotd.daemon.clients.kubernetes.api import NO_ANSWER, Api, Refused
from allotd.daemon.clients.kubernetes.kinds import Kind
from allotd.daemon.clients.kubernetes.queues import declaring
from allotd.daemon.clients.kubernetes.queues.declaring import Declared, QueueObject
from allotd.events.config import CLUSTER
from allotd.events.errors import Forbidden, Invalid, Refusal, TooLarge, Unprocessable
from allotd.events.quantities import scale
from allotd.projections.views import QueueView
from allotd.projections.views.bridges import BridgedQueues

log = structlog.get_logger()

_STATUS_SECONDS = 5
_GATHER_SECONDS = 0.2
_WRONG = (Invalid, Forbidden, TooLarge, Unprocessable)


class QueueObjects:
    def __init__(self, api: Api, client: Client, cluster: str) -> None:
        self._api, self._client, self._cluster = api, client, cluster
        self._woken, self._kept = asyncio.Event(), dict[str, str]()
        self.kind = Kind[QueueObject](
            "/apis/allotd.io/v1alpha1/queues",
            QueueObject,
            lambda found: found,
            self._changed,
            optional=True,
        )

    async def run(self) -> None:
        """Where the kind can't be read nothing is known of it, so no queue is dropped."""
        while True:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._woken.wait(), _STATUS_SECONDS)
            await asyncio.sleep(_GATHER_SECONDS)
            self._woken.clear()
            if self.kind.is_served:
                with suppress(Refusal, Unreachable):  # The main loop reports these.
                    await self._sync(dict(self.kind.items))

    def _changed(self, _: str, former: QueueObject | None, found: QueueObject | None) -> None:
        if not (former and found and former.spec == found.spec):
            self._woken.set()

    async def _sync(self, objects: dict[str, QueueObject]) -> None:
        known, causes = await self._read(), dict[str, str]()
        in_force = declaring.flattened(known.declared)
        wanted: dict[str, Declared | None] = dict.fromkeys(in_force.keys() - objects.keys())
        for name, found in objects.items():
            try:
                wanted[name] = declaring.declared_by(found)
            except Invalid as error:
                causes[name] = error.detail
        if changes := {name: new for name, new in wanted.items() if new != in_force.get(name)}:
            causes |= await self._apply(in_force, changes)
            in_force = declaring.flattened((known := await self._read()).declared)
        kept = {name: cause for name, cause in causes.items() if name not in objects}
        for name, cause in kept.items() - self._kept.items():
            log.warning("the queue of a deleted object stays for now", queue=name, cause=cause)
        self._kept = kept
        for name, found in objects.items():
            path = declaring.path_of(name, in_force) if name in in_force else None
            use = _use(known.use[path], known.waiting[path]) if path else {}
            await self._tell(found, causes.get(name), use)

    async def _read(self) -> BridgedQueues:
        return await self._client.get(BridgedQueues, route("bridges", self._cluster, "queues"))

    async def _apply(
        self, in_force: dict[str, Declared], changes: dict[str, Declared | None]
    ) -> dict[str, str]:
        """All at once, or else each that can be had. Returns why the others can't."""

        async def attempt(some: dict[str, Declared | None]) -> str | None:
            nonlocal in_force
            after = {name: each for name, each in {**in_force, **some}.items() if each}
            try:
                await self._client.send(CLUSTER, declaring.config_of(after, self._cluster))
            except _WRONG as refusal:
                return refusal.detail
            in_force = after
            return None

        if (cause := await attempt(changes)) is None or len(changes) == 1:
            return dict.fromkeys(changes, cause) if cause else {}
        while True:
            tried = {name: await attempt({name: changes[name]}) for name in sorted(changes)}
            causes = {name: cause for name, cause in tried.items() if cause}
            if len(causes) in (0, len(changes)):
                return causes
            changes = {name: changes[name] for name in causes}

    async def _tell(self, found: QueueObject, cause: str | None, use: dict[str, Any]) -> None:
        before = found.status or {}
        [last] = (before.get("conditions") or [{}])[:1]
        answer = "False" if cause else "True"
        condition = {
            **{"type": "Ready", "status": answer, "reason": "Refused" if cause else "InForce"},
            **{"message": cause or "", "observedGeneration": found.metadata.generation},
            "lastTransitionTime": last["lastTransitionTime"]
            if last.get("status") == answer
            else timestamp(),
        }
        if (status := {"conditions": [condition], **use}) != before:
            about = {
                "name": found.metadata.name,
                "resourceVersion": found.metadata.resource_version,
            }
            whole = {
                "apiVersion": "allotd.io/v1alpha1",
                "kind": "Queue",
                "metadata": about,
                "status": status,
            }
            with suppress(Refused, *NO_ANSWER):
                await self._api.request(
                    "PUT", f"{self.kind.path_of(found.metadata.name)}/status", whole
                )


def _use(view: QueueView, waiting: int) -> dict[str, Any]:
    """Figures are rounded, so that a status is not written for every second that passes."""
    use: dict[str, Any] = {"path": view.name, "waiting": waiting}
    use |= {"allocated": _quantities(view.allocated), "pending": _quantities(view.pending)}
    use |= {"share": f"{view.dominant_share:.0%}", "fairShare": f"{view.fair_share:.0%}"}
    if budget := view.budget:
        balances = {"gpuHoursLeft": budget.gpu, "cpuHoursLeft": budget.cpu}
        use["budget"] = {key: round(each.left) for key, each in balances.items() if each}
    return use


def _quantities(amounts: dict[str, float]) -> dict[str, str]:
    return {
        name: f"{amount / 2**20:.0f}Mi" if scale(name) == 1 else f"{amount:.12g}"
        for name, amount in amounts.items()
        if amount
    }
