"""The Lease that picks one bridge of several.

The client library's election has no timeouts, so a leader that is cut off would go on leading.
"""

import asyncio
import json
import secrets
import socket
import time
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

import structlog

from allotd.daemon.clients.kubernetes.api import NO_ANSWER, Api, Refused, describe

log = structlog.get_logger()


class Lease:
    """Others time it from when they saw it change, so no two clocks need agree."""

    def __init__(self, api: Api, namespace: str, name: str, seconds: int) -> None:
        self._api, self._name, self._seconds = api, name, seconds
        self._all = f"/apis/coordination.k8s.io/v1/namespaces/{namespace}/leases"
        self._own = f"{self._all}/{name}"
        self._identity = f"{socket.gethostname()}_{secrets.token_hex(4)}"
        self._pause = min(seconds / 8, 1)
        self._seen: dict[str, Any] = {}
        self._seen_at = self._renewed_at = 0.0
        self._complaint = ""

    @property
    def problem(self) -> str | None:
        return "it can't read its Lease" if self._complaint.startswith("can't") else None

    async def acquire(self) -> None:
        while not await self._renew():  # noqa: ASYNC110
            await asyncio.sleep(self._pause)
        log.info("this bridge leads", lease=self._name)

    async def keep(self) -> None:
        """Returns once it may be lost, which is well before another can take it."""
        with suppress(TimeoutError):
            while self._holder == self._identity:
                async with asyncio.timeout(
                    self._renewed_at + self._seconds * 2 / 3 - time.monotonic()
                ):
                    await asyncio.sleep(2 * self._pause)
                    await self._renew()
        log.warning("this bridge has lost its lease", lease=self._name)

    async def release(self) -> None:
        if self._holder == self._identity:
            with suppress(Refused, *NO_ANSWER):
                async with asyncio.timeout(2):
                    await self._read()
                    if self._holder == self._identity:
                        await self._api.request("PUT", self._own, self._seen | {"spec": {}})

    @property
    def _holder(self) -> str | None:
        holder: str | None = self._seen.get("spec", {}).get("holderIdentity")
        return holder

    async def _renew(self) -> bool:
        began = time.monotonic()
        try:
            await self._read()
            spec = self._seen.get("spec", {})
            is_live = began < self._seen_at + spec.get("leaseDurationSeconds", self._seconds)
            if self._holder not in (None, "", self._identity) and is_live:
                self._complain("this bridge stands by", leader=self._holder or "")
                return False
            now = f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%S.%f}Z"
            if self._holder != self._identity:
                spec = {"holderIdentity": self._identity, "acquireTime": now}
            spec = spec | {"renewTime": now, "leaseDurationSeconds": self._seconds}
            lease = {"metadata": {"name": self._name}} | self._seen | {"spec": spec}
            method, path = ("PUT", self._own) if self._seen else ("POST", self._all)
            self._seen = json.loads(await self._api.request(method, path, lease))
        except (Refused, *NO_ANSWER) as error:
            self._complain("can't hold the lease", server=self._api.host, cause=describe(error))
            return False
        self._renewed_at, self._complaint = began, ""
        return True

    async def _read(self) -> None:
        try:
            lease = json.loads(await self._api.request("GET", self._own))
        except Refused as error:
            if error.status != 404:
                raise
            lease = {}
        if lease != self._seen:
            self._seen, self._seen_at = lease, time.monotonic()

    def _complain(self, event: str, **details: str) -> None:
        if self._complaint != (complaint := f"{event} {details}"):
            self._complaint = complaint
            (log.warning if "cause" in details else log.info)(event, **details)
