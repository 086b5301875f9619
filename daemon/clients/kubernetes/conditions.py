"""Says on each pod that waits why it does, in its `PodScheduled` condition."""

import asyncio
import heapq
import time
from contextlib import suppress
from dataclasses import dataclass

import msgspec

from allotd.api.client import Client, Unreachable, route
from allotd.daemon.clients.kubernetes.announcing import Announcer, timestamp
from allotd.daemon.clients.kubernetes.api import NO_ANSWER, Api, Refused, pod_path
from allotd.daemon.clients.kubernetes.pods import Pod
from allotd.daemon.clients.kubernetes.reconciler import Reconciler
from allotd.events.errors import Refusal
from allotd.projections.views.bridges import Wait

_TICK_SECONDS = 0.5
_PODS_PER_TICK = 500
_LONGEST_UNCHECKED_SECONDS = 15
# The numbers in a message change all the time, so an old wait's is rewritten ever more rarely.
_LONGEST_UNWRITTEN_SECONDS = 300
_WRITES_AT_ONCE = 4
_REASONS: dict[str | None, str] = {"preempting": "Preempting", "held": "Held"}
_decode_waits = msgspec.json.Decoder(dict[str, Wait]).decode


@dataclass(slots=True)
class _Waiting:
    since: float
    check_at: float
    rewrite_at: float = 0


class Conditions:
    def __init__(
        self, api: Api, client: Client, reconciler: Reconciler, announcer: Announcer, cluster: str
    ) -> None:
        self._api, self._client, self._announcer = api, client, announcer
        self._reconciler, self._route = reconciler, route("bridges", cluster, "waits")
        self._waiting: dict[str, _Waiting] = {}
        self._nominated: dict[str, str] = {}
        self._turns = asyncio.Semaphore(_WRITES_AT_ONCE)

    async def run(self) -> None:
        while True:
            await asyncio.sleep(_TICK_SECONDS)
            with suppress(Refusal, Unreachable):  # The main loop reports these.
                await self._check(self._due())

    def _due(self) -> list[str]:
        """A pod is left alone for a tick, in which most are bound."""
        now, reconciler, former = time.monotonic(), self._reconciler, self._waiting
        uids = (*reconciler.ledger.job_of, *reconciler.submitter.notes)
        self._waiting = waiting = {uid: former.get(uid) or _Waiting(now, now) for uid in uids}
        before = self._nominated
        self._nominated = dict(
            pair for job in reconciler.ledger.jobs.values() for pair in job.nominated
        )
        for uid in {uid for uid, _ in before.items() ^ self._nominated.items()} & waiting.keys():
            waiting[uid].check_at = 0
        due = (uid for uid, each in waiting.items() if each.check_at < now)
        return heapq.nsmallest(_PODS_PER_TICK, due, key=lambda uid: waiting[uid].check_at)

    async def _check(self, uids: list[str]) -> None:
        reconciler, waits = self._reconciler, dict[str, Wait]()
        jobs = {uid: job.id for uid in uids if (job := reconciler.ledger.job_of.get(uid))}
        if jobs:
            body = msgspec.json.encode({"jobs": [*dict.fromkeys(jobs.values())]})
            waits = _decode_waits(
                await self._client.transport.request("POST", self._route, body=body)
            )
        writes, now, nominated = [], time.monotonic(), self._nominated
        for uid in uids:
            wait, waiting = waits.get(jobs.get(uid, "")), self._waiting[uid]
            if uid in jobs and wait is None:
                continue
            waiting.check_at = now + min((now - waiting.since) / 2, _LONGEST_UNCHECKED_SECONDS)
            condition = _condition(wait) if wait else reconciler.submitter.notes.get(uid)
            pod = reconciler.cluster.pods.items.get(uid)
            node = nominated.get(uid, "")
            if not (condition and pod and pod.is_pending):
                continue
            is_news = pod.condition is None or pod.condition[0] != condition[0]
            is_due = condition != pod.condition and waiting.rewrite_at <= now
            if is_news or is_due or node != pod.nominated:
                writes.append(self._write(pod, waiting, *condition, node, is_news))
        await asyncio.gather(*writes)

    async def _write(
        self, pod: Pod, waiting: _Waiting, reason: str, message: str, node: str, is_news: bool
    ) -> None:
        condition = {
            "type": "PodScheduled",
            "status": "False",
            "reason": reason,
            "message": message,
        }
        condition |= {} if pod.condition else {"lastTransitionTime": timestamp()}
        # With the version, it can't land on a pod that has been bound since.
        patch = {
            "metadata": {"resourceVersion": pod.version},
            "status": {"conditions": [condition], "nominatedNodeName": node or None},
        }
        with suppress(Refused, *NO_ANSWER):
            async with self._turns:
                await self._api.request("PATCH", pod_path(pod, "status"), patch)
            now = time.monotonic()
            waiting.rewrite_at = now + min(2 * (now - waiting.since), _LONGEST_UNWRITTEN_SECONDS)
            if is_news:
                self._announcer.waits(pod, message)


def _condition(wait: Wait) -> tuple[str, str] | None:
    """Autoscalers add nodes for `Unschedulable`, and for no other reason."""
    if wait.reason is None:
        return None
    reason = "Unschedulable" if wait.needs_nodes else _REASONS.get(wait.reason, "QueueLimit")
    start = f" It is likely to start at {wait.likely:%F %H:%M} UTC." if wait.likely else ""
    return reason, wait.message + start
