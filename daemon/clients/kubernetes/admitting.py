"""Admits PodGroups, and says so in Volcano's, whose controllers wait for that to make pods."""

import asyncio
from contextlib import suppress
from datetime import UTC, datetime

import msgspec

from allotd.api.client import Client, Unreachable, route
from allotd.daemon.clients.kubernetes.announcing import timestamp
from allotd.daemon.clients.kubernetes.api import NO_ANSWER, Api, Refused
from allotd.daemon.clients.kubernetes.forming import gang_id
from allotd.daemon.clients.kubernetes.gangs.groups import Group
from allotd.daemon.clients.kubernetes.membership import GangKey
from allotd.daemon.clients.kubernetes.pods import Pod
from allotd.daemon.clients.kubernetes.reconciler import Reconciler
from allotd.events import codec, limits
from allotd.events.errors import Refusal
from allotd.events.kubernetes.asks import NO_ASKS
from allotd.projections.views.bridges import Applicant, Wait

_TICK_SECONDS = 0.5
_REASONS: dict[str | None, str] = {None: "Refused", "queue_max": "QueueLimit"}
_decode_waits = msgspec.json.Decoder(dict[str, Wait]).decode


class Admitter:
    def __init__(self, api: Api, client: Client, reconciler: Reconciler, name: str) -> None:
        self._api, self._client, self._reconciler = api, client, reconciler
        self._cluster, self._route = reconciler.cluster, route("bridges", name, "admissions")

    async def run(self) -> None:
        cluster = self._cluster
        while True:
            await asyncio.sleep(_TICK_SECONDS)
            groups = {
                GangKey(kind, *path.split("/")): group
                for kind, watched in cluster.groups.items()
                for path, group in watched.items.items()
            }
            if groups and cluster.is_listed and not cluster.was_interrupted:
                with suppress(Refusal, Unreachable):  # The main loop reports these.
                    await self._admit(groups)
                    for key, group in groups.items():
                        await self._tell(key, group)

    async def _admit(self, groups: dict[GangKey, Group]) -> None:
        cluster, applicants = self._cluster, dict[GangKey, Applicant]()
        now = datetime.now(UTC)
        for key, group in groups.items():
            if applicant := self._applicant(key, group, now):
                applicants[key] = applicant
        in_order = sorted(
            applicants.values(), key=lambda a: (not a.admitted, -a.priority, -a.waited)
        )
        asked = in_order[: limits.APPLICANTS]
        waits = {
            each.gang: Wait("resources", "Others are ahead of its gang.", False)
            for each in in_order[len(asked) :]
        }
        if not all(each.admitted for each in asked):
            body = codec.encode({"gangs": asked})
            waits |= _decode_waits(
                await self._client.transport.request("POST", self._route, body=body)
            )
        before, cluster.not_admitted = cluster.not_admitted, {}
        for key, group in groups.items():
            wait = (
                waits.get(gang_id(key))
                if key in applicants and not applicants[key].admitted
                else None
            )
            if wait:
                cluster.not_admitted[key] = (
                    _REASONS.get(wait.reason, "WaitingForGang"),
                    wait.message,
                )
            if before.get(key) != cluster.not_admitted.get(key) or not (
                wait or group.uid in cluster.admitted
            ):
                cluster.revisit_gangs([key])
            if not wait:
                cluster.admitted.add(group.uid)

    def _applicant(self, key: GangKey, group: Group, now: datetime) -> Applicant | None:
        """None for one that needs nothing set aside: it names no resources, or it is over."""
        members = self._cluster.members(key) if group.resources else []
        live = [pod for pod in members if pod.is_live]
        is_over = not live and (members or group.phase in ("Running", "Completed", "Finished"))
        if not group.resources or is_over or group.asks.unsupported:
            return None
        asks = (live[0].needs.asks if live else NO_ASKS).over(group.asks)
        priority = max((pod.needs.priority for pod in live), default=0)
        return Applicant(
            gang_id(key),
            key.namespace,
            self._reconciler.jobs.queues.of(key.namespace, asks)[: limits.ID_CHARACTERS],
            group.resources,
            priority or self._cluster.priorities.items.get(group.priority_class, 0),
            (now - datetime.fromisoformat(group.created)).total_seconds(),
            self._cluster.is_admitted(key, group) or _asks_for_it_all(group, live),
        )

    async def _tell(self, key: GangKey, group: Group) -> None:
        if key.kind != "volcano" or group.phase not in ("", "Pending", "Inqueue"):
            return
        _, message = self._cluster.not_admitted.get(key, ("", ""))
        running = sum(bool(pod.node) for pod in self._cluster.members(key))
        phase = (
            "Pending" if message else "Running" if running >= max(group.minimum, 1) else "Inqueue"
        )
        if (phase, message) == (group.phase, group.message):
            return
        condition = {"type": "Unschedulable", "status": "True", "reason": "NotEnoughResources"}
        condition |= {"message": message, "lastTransitionTime": timestamp()}
        status = {"phase": phase, "conditions": [condition] if message else None}
        patch = {"metadata": {"uid": group.uid}, "status": status}
        path = self._cluster.groups[key.kind].path_of(f"{key.namespace}/{key.name}")
        with suppress(Refused, *NO_ANSWER):
            try:
                await self._api.request("PATCH", f"{path}/status", patch)
            except Refused as error:
                if error.status == 404:  # In earlier versions its status is no subresource.
                    await self._api.request("PATCH", path, patch)


def _asks_for_it_all(group: Group, pods: list[Pod]) -> bool:
    """Whether any of its pods that make up its minimum have all its resources between them."""
    return len(pods) >= group.minimum and all(
        sum(sorted(pod.resources.get(name, 0) for pod in pods)[: group.minimum]) >= units
        for name, units in group.resources.items()
    )
