"""Keeps each kind of object current. After any fault it lists again, and mends what it missed."""

import asyncio
from contextlib import aclosing
from typing import Any

import msgspec
import structlog

from allotd.daemon.clients.kubernetes.api import NO_ANSWER, Api, Refused, describe
from allotd.daemon.clients.kubernetes.cluster import Cluster
from allotd.daemon.clients.kubernetes.kinds import Kind
from allotd.daemon.clients.kubernetes.objects import Listing, Named

log = structlog.get_logger()

_PAGE = 1000
_LONGEST_PAUSE_SECONDS = 4
_ABSENT_SECONDS = 10
"""How often to look for a custom resource that is not installed."""
_decode_page = msgspec.json.Decoder(Listing[msgspec.Raw]).decode


async def follow(api: Api, cluster: Cluster, kind: Kind[Any]) -> None:
    pause, complaint = 0.25, None
    while True:
        try:
            version = await _list(api, kind)
            cluster.was_interrupted |= not kind.is_listed
            kind.is_listed = kind.is_served = True
            pause, complaint = 0.25, None
            cluster.wake()
            await _watch(api, kind, version)
        except (Refused, *NO_ANSWER) as error:
            status = error.status if isinstance(error, Refused) else None
            if status not in (404, 410) and complaint != (complaint := describe(error)):
                log.warning("can't follow Kubernetes", path=kind.path, cause=complaint)
            kind.is_listed, kind.is_served = kind.optional and status in (403, 404), False
            if kind.is_listed:
                kind.remove([*kind.items])
                cluster.wake()
            told = error.retry_after if isinstance(error, Refused) else 0
            await asyncio.sleep(_ABSENT_SECONDS if kind.is_listed else max(pause, told))
            pause = min(2 * pause, _LONGEST_PAUSE_SECONDS)


async def _list(api: Api, kind: Kind[Any]) -> str:
    """It is read from etcd's latest state, so a pod that is not in it is truly gone."""
    found: Any
    unseen, query = set(kind.items), dict[str, object](limit=_PAGE)
    while True:
        page = _decode_page(await api.request("GET", kind.path, None, **query))
        for raw in page.items or ():
            try:
                kind.put(found := msgspec.json.decode(raw, type=kind.type))
            except msgspec.ValidationError as error:
                _pass_over(kind, found := msgspec.json.decode(raw, type=Named), error)
            unseen.discard(kind.key(found.metadata))
        if not page.metadata.more:
            kind.remove(unseen)
            return page.metadata.version
        query["continue"] = page.metadata.more


async def _watch(api: Api, kind: Kind[Any], version: str) -> None:
    found: Any
    async with aclosing(api.watch(kind.path, version)) as changes:
        async for change, plain in changes:
            if change == "BOOKMARK":
                continue
            try:
                kind.put(found := msgspec.convert(plain, kind.type))
            except msgspec.ValidationError as error:
                _pass_over(kind, found := msgspec.convert(plain, Named), error)
            if change == "DELETED":
                kind.remove([kind.key(found.metadata)])


def _pass_over(kind: Kind[Any], found: Named, error: Exception) -> None:
    log.warning("can't read an object", path=kind.path, name=found.metadata.name, cause=str(error))
