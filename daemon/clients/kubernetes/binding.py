"""Binds the pods of each placement: all of them, or else the job is withdrawn."""

import asyncio
from functools import cached_property

import msgspec

from allotd.daemon.clients.kubernetes import objects
from allotd.daemon.clients.kubernetes.acting import Actor
from allotd.daemon.clients.kubernetes.api import NO_ANSWER, Refused, pod_path
from allotd.daemon.clients.kubernetes.pods import Pod
from allotd.daemon.clients.kubernetes.reconciler import Targets

_TRIES = 4
_FIRST_REST_SECONDS, _LONGEST_REST_SECONDS = 2, 300


class Binder(Actor):
    AT_ONCE = 16

    @cached_property
    def _rests(self) -> dict[str, float]:
        """How long each pod that was refused will rest the next time."""
        return {}

    def start(self, job: str, targets: Targets) -> None:
        self._reconciler.binding.add(job)
        self._spawn(self._bind_all(job, targets))

    async def _bind_all(self, job: str, targets: Targets) -> None:
        reconciler, refusals = self._reconciler, dict[str, str]()

        async def bind(node: str, pod: Pod, dry_run: bool) -> None:
            async with self._turns:
                if refusals:
                    return
                if cause := await self._bind(node, pod, dry_run):
                    refusals[pod.uid] = f"{pod.path} could not be bound to {node}: {cause}"
                elif not dry_run:
                    self._rests.pop(pod.uid, None)
                    self._announcer.bound(pod, node)
                    if (now := reconciler.cluster.pods.items.get(pod.uid)) and not now.node:
                        reconciler.bound.add(pod.uid)

        # A dry run meets admission control too, so a gang that it refuses loses no pod.
        for dry_run in (True, False) if len(targets) > 1 else (False,):
            await asyncio.gather(*(bind(each.node, pod, dry_run) for each, pod in targets))
        reconciler.binding.remove(job)
        for uid, message in refusals.items():
            reconciler.failed[job] = message
            self._spawn(self._rest(uid, message))
        if refusals or any(each.stop for each in reconciler.ledger.of_job(job)):
            reconciler.cluster.revisit(pod.uid for _, pod in targets)

    async def _bind(self, node: str, pod: Pod, dry_run: bool) -> str | None:
        """Returns why it was refused. Without an answer the pod may be bound, so it asks again."""
        binding = {"metadata": {"name": pod.name, "uid": pod.uid}, "target": {"name": node}}
        query, refusals, pause = {"dryRun": "All"} if dry_run else {}, 0, 0.25
        while True:
            try:
                try:
                    await self._api.request("POST", pod_path(pod, "binding"), binding, **query)
                    return None
                except Refused as error:
                    if error.status == 409 and await self._is_bound(pod):
                        return None
                    raise
            except Refused as error:
                refusals += 1
                if refusals == _TRIES or (error.status < 500 and error.status not in (401, 429)):
                    return str(error)
            except NO_ANSWER:
                pass
            await asyncio.sleep(pause)
            pause = min(2 * pause, 2)

    async def _is_bound(self, pod: Pod) -> bool:
        now = msgspec.json.decode(await self._api.request("GET", pod_path(pod)), type=objects.Pod)
        return now.metadata.uid == pod.uid and bool(now.spec.node_name)

    async def _rest(self, uid: str, message: str) -> None:
        reconciler, seconds = self._reconciler, self._rests.get(uid, _FIRST_REST_SECONDS)
        reconciler.submitter.resting[uid] = message
        await asyncio.sleep(seconds)
        self._rests[uid] = min(2 * seconds, _LONGEST_REST_SECONDS)
        self._rests = {
            id: s for id, s in self._rests.items() if id in reconciler.cluster.pods.items
        }
        reconciler.submitter.resting.pop(uid, None)
        reconciler.cluster.revisit([uid])
