"""Reads the owners that pods wait for, and reads them again, ever more rarely, while any does."""

import asyncio
import math
import time
from typing import Any

import msgspec
from msgspec.structs import replace

from allotd.daemon.clients.kubernetes.api import Api, Refused
from allotd.daemon.clients.kubernetes.gangs.owners import Address, Owners, Workload

_AT_ONCE = 8
_SHORTEST_SECONDS, _LONGEST_SECONDS = 2, 120


async def follow_owners(api: Api, owners: Owners) -> None:
    async def read() -> None:
        while True:
            address = await owners.unread.get()
            entry, found = owners.entries[address], await _read(api, address)
            now = time.monotonic()
            entry.read_at = now + min(max(now - entry.since, _SHORTEST_SECONDS), _LONGEST_SECONDS)
            if found != entry.found:
                entry.found = found
                owners.revisit(entry.pods)

    await asyncio.gather(_renew(owners), *(read() for _ in range(_AT_ONCE)))


async def _renew(owners: Owners) -> None:
    def waits(uid: str) -> bool:
        return uid in owners.pods and owners.pods[uid].is_pending

    while True:
        await asyncio.sleep(_SHORTEST_SECONDS / 2)
        now = time.monotonic()
        for address, entry in [
            pair for pair in owners.entries.items() if 0 < pair[1].read_at < now
        ]:
            entry.pods, entry.read_at = set(filter(waits, entry.pods)), math.inf
            if entry.pods:
                owners.unread.put_nowait(address)
            else:
                del owners.entries[address]


async def _read(api: Api, address: Address) -> Workload | str | None:
    try:
        found = msgspec.json.decode(await api.insist("GET", address.path), type=Workload)
    except (Refused, msgspec.ValidationError) as error:
        return None if getattr(error, "status", None) == 404 else f"can't be read: {error}"
    if address.uid not in ("", found.metadata.uid):
        return None
    about = replace(found.metadata, resource_version=None)
    return Workload(about, found.kind, _without_pods(found.spec))


def _without_pods(value: Any) -> Any:
    """The templates of pods are large, and say nothing that the pods themselves don't."""
    if isinstance(value, dict):
        return None if "containers" in value else {k: _without_pods(v) for k, v in value.items()}
    return [*map(_without_pods, value)] if isinstance(value, list) else value
