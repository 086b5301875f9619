"""Evicts through the Eviction API, so that disruption budgets hold."""

import asyncio
from functools import cached_property

import structlog

from allotd.daemon.clients.kubernetes.acting import Actor
from allotd.daemon.clients.kubernetes.api import NO_ANSWER, Refused, describe, pod_path
from allotd.daemon.clients.kubernetes.pods import Pod
from allotd.daemon.clients.kubernetes.reconciler import Targets
from allotd.events.affinity import Neighbours
from allotd.events.envelope import Event
from allotd.events.facts import EvictionRefused
from allotd.events.kubernetes.selectors import requirements

log = structlog.get_logger()

_AGAIN_SECONDS = 2


class Evictor(Actor):
    AT_ONCE = 8

    @cached_property
    def _busy(self) -> set[str]:
        return set()

    def start(self, targets: Targets) -> None:
        if targets := [(each, pod) for each, pod in targets if each.id not in self._busy]:
            self._busy.update(each.id for each, _ in targets)
            self._spawn(self._evict_all(targets))

    async def _evict_all(self, targets: Targets) -> None:
        """Whatever must still stop after this is tried again, as `kubectl drain` does."""
        try:
            async with self._turns:
                if targets[0][0].evicted_for:
                    await self._make_room(targets)
                else:
                    for each, pod in targets:
                        if not await self._evict(pod, dry_run=False):
                            self._announcer.stopped(pod, "Stopped", f"allotd stopped {each.job}")
        except (Refused, *NO_ANSWER) as error:
            log.warning("can't evict for now", pod=targets[0][1].path, cause=describe(error))
        await asyncio.sleep(_AGAIN_SECONDS)
        self._busy.difference_update(each.id for each, _ in targets)
        self._reconciler.cluster.revisit(pod.uid for _, pod in targets)

    async def _make_room(self, targets: Targets) -> None:
        """Part of the room is no use, so once one victim is refused the rest are left too."""
        if objection := self._objection(targets):
            self._refuse(targets, *objection)
            return
        for dry_run in (True, False) if len(targets) > 1 else (False,):
            for position, (victim, pod) in enumerate(targets):
                if cause := await self._evict(pod, dry_run):
                    self._refuse(targets[0 if dry_run else position :], pod, cause)
                    return
                if not dry_run:
                    self._announcer.stopped(pod, "Preempted", f"Evicted for {victim.evicted_for}")

    def _objection(self, targets: Targets) -> tuple[Pod, str] | None:
        """A dry run tries each pod alone, so what a budget allows of them all is counted here."""
        pods = [pod for _, pod in targets]
        if critical := next((pod for pod in pods if pod.needs.asks.preemptible is False), None):
            return critical, "it may not be preempted"
        for path, budget in self._reconciler.cluster.budgets.items.items():
            namespace, _, name = path.partition("/")
            here = [pod for pod in pods if pod.namespace == namespace and pod.ready]
            if len(here) > 1 and budget.spec.selector:
                selects = Neighbours(requirements(budget.spec.selector)).matches
                covered = [pod for pod in here if selects(dict(pod.labels))]
                if len(covered) > max(allowed := budget.status.disruptions_allowed, 1):
                    cause = (
                        f"the disruption budget {name} lets {allowed} go, and not {len(covered)}"
                    )
                    return covered[0], cause
        return None

    def _refuse(self, targets: Targets, blamed: Pod, cause: str) -> None:
        self._reconciler.told += (
            Event(each.id, EvictionRefused(f"{blamed.path}: {cause}", collateral=pod is not blamed))
            for each, pod in targets
        )
        self._reconciler.cluster.wake()

    async def _evict(self, pod: Pod, dry_run: bool) -> str | None:
        """Returns why it was refused."""
        eviction = {
            "apiVersion": "policy/v1",
            "kind": "Eviction",
            "metadata": {"name": pod.name, "namespace": pod.namespace},
            "deleteOptions": {"preconditions": {"uid": pod.uid}},
        }
        try:
            query = {"dryRun": "All"} if dry_run else {}
            await self._api.insist("POST", pod_path(pod, "eviction"), eviction, 2, **query)
        except Refused as error:
            if error.status in (401, 502, 503, 504):
                raise
            # It has gone, or its name is now another pod's.
            return None if error.status in (404, 409) else str(error)
        return None
