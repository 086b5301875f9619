"""Binds the pods of each placement: all of them, or else the job is withdrawn."""

import asyncio
from contextlib import suppress
from functools import cached_property

import msgspec

from allotd.daemon.clients.kubernetes import objects
from allotd.daemon.clients.kubernetes.acting import Actor
from allotd.daemon.clients.kubernetes.api import Refused, pod_path
from allotd.daemon.clients.kubernetes.claims import Claims
from allotd.daemon.clients.kubernetes.pods import Pod
from allotd.daemon.clients.kubernetes.reconciler import Targets

# Once a pod of a gang is bound, giving up costs that pod, so a server's errors are borne for long.
_PATIENCE_SECONDS, _PATIENCE_ONCE_BEGUN_SECONDS = 2, 300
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
        has_begun = len(targets) < targets[0][0].together

        async def bind(node: str, pod: Pod, dry_run: bool) -> None:
            async with self._turns:
                if refusals:
                    return
                is_costly = has_begun or (len(targets) > 1 and not dry_run)
                patience = _PATIENCE_ONCE_BEGUN_SECONDS if is_costly else _PATIENCE_SECONDS
                if cause := await self._bind(node, pod, dry_run, patience):
                    refusals[pod.uid] = f"{pod.path} could not be bound to {node}: {cause}"
                elif not dry_run:
                    bound.append(pod)
                    self._rests.pop(pod.uid, None)
                    self._announcer.bound(pod, node)
                    if (now := reconciler.cluster.pods.items.get(pod.uid)) and not now.node:
                        reconciler.bound.add(pod.uid)

        # A dry run meets admission control too, so a gang that it refuses loses no pod.
        bound: list[Pod] = []
        claims = Claims(self._api, reconciler, job, targets)
        if len(targets) > 1 or claims:
            await asyncio.gather(*(bind(each.node, pod, True) for each, pod in targets))
        if claims and not refusals:
            refusals |= await claims.meet()
        await asyncio.gather(*(bind(each.node, pod, False) for each, pod in targets))
        if claims and not bound:
            await claims.release()
        reconciler.binding.remove(job)
        for uid, message in refusals.items():
            reconciler.failed[job] = message
            self._spawn(self._rest(uid, message))
        if refusals or any(each.stop for each in reconciler.ledger.of_job(job)):
            reconciler.cluster.revisit(pod.uid for _, pod in targets)

    async def _bind(self, node: str, pod: Pod, dry_run: bool, patience: float) -> str | None:
        """Returns why it was refused. A request without an answer may have bound it."""
        binding = {"metadata": {"name": pod.name, "uid": pod.uid}, "target": {"name": node}}
        query = {"dryRun": "All"} if dry_run else {}
        try:
            await self._api.insist("POST", pod_path(pod, "binding"), binding, patience, **query)
        except Refused as error:
            with suppress(Refused):
                if error.status == 409 and await self._is_bound(pod):
                    return None
            return str(error)
        return None

    async def _is_bound(self, pod: Pod) -> bool:
        now = msgspec.json.decode(await self._api.insist("GET", pod_path(pod)), type=objects.Pod)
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
