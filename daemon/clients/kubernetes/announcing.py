"""Events, for `kubectl describe`. As in Kubernetes' own programs, they are dropped at need."""

import asyncio
from contextlib import suppress
from datetime import UTC, datetime

from allotd.daemon.clients.kubernetes.api import NO_ANSWER, Api, Refused
from allotd.daemon.clients.kubernetes.pods import Pod

_BACKLOG = 10_000
_AT_ONCE = 8


class Announcer:
    def __init__(self, api: Api, scheduler: str) -> None:
        self._api, self._scheduler = api, scheduler
        self._queue: asyncio.Queue[tuple[Pod, str, str, str, str]] = asyncio.Queue(_BACKLOG)

    def bound(self, pod: Pod, node: str) -> None:
        self._add(pod, "Normal", "Scheduled", f"Successfully assigned {pod.path} to {node}")

    def waits(self, pod: Pod, message: str) -> None:
        self._add(pod, "Warning", "FailedScheduling", message)

    def stopped(self, pod: Pod, reason: str, message: str) -> None:
        self._add(pod, "Normal", reason, message)

    async def run(self) -> None:
        await asyncio.gather(*(self._send() for _ in range(_AT_ONCE)))

    async def _send(self) -> None:
        while True:
            pod, kind, reason, message, time = await self._queue.get()
            about = {"namespace": pod.namespace, "name": pod.name, "uid": pod.uid}
            event = {
                "metadata": {"generateName": f"{pod.name[:50].rstrip('.-')}-"},
                "involvedObject": {"apiVersion": "v1", "kind": "Pod", **about},
                "source": {"component": self._scheduler},
                **{"type": kind, "reason": reason, "message": message[:1000], "count": 1},
                **{"firstTimestamp": time, "lastTimestamp": time},
            }
            with suppress(Refused, *NO_ANSWER):
                await self._api.request("POST", f"/api/v1/namespaces/{pod.namespace}/events", event)

    def _add(self, pod: Pod, kind: str, reason: str, message: str) -> None:
        with suppress(asyncio.QueueFull):
            self._queue.put_nowait((pod, kind, reason, message, timestamp()))


def timestamp() -> str:
    return f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%S}Z"
