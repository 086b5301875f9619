"""Where an allocation was at the time of a past event. A report may have moved it since."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Sequence
from contextlib import aclosing
from typing import Any, NamedTuple

from allotd.api.queries.archive import archived_allocations
from allotd.api.queries.history import read_history
from allotd.events.decisions import JobPlaced
from allotd.events.facts import AllocationReported
from allotd.events.log import Store
from allotd.events.log.reading import decode_stored
from allotd.events.record import Record
from allotd.projections.projection import Projection
from allotd.projections.state.allocations import Allocation
from allotd.projections.views import AllocationView


class Whereabouts(NamedTuple):
    node: str | None
    job: str | None


async def whereabouts(
    store: Store, state: Projection, records: Sequence[Record[Any]]
) -> dict[int, Whereabouts]:
    """By `seq`, for each of the records that is about a known allocation."""
    records = [record for record in records if record.data.ABOUT == "allocation"]
    ids = {record.subject for record in records}
    live = {id: state.allocations[id] for id in ids if id in state.allocations}
    known = live | await archived_allocations(store, state, ids - live.keys())
    records = [record for record in records if record.subject in known]
    unsure = {each.subject for each in records if _may_have_moved(live.get(each.subject), each)}
    reports: defaultdict[str, list[Record[AllocationReported]]] = defaultdict(list)
    for report in decode_stored(await store.about(unsure, [AllocationReported.TYPE])):
        reports[report.subject].append(report)
    for each in reports.values():
        each.sort(key=_merge_order)
    found: dict[int, Whereabouts] = {}
    origins: dict[str, str | None] = {}
    for record in records:
        allocation, own = known[record.subject], reports[record.subject]
        node, job = allocation.node, allocation.job
        if reported := bisect_right(own, _merge_order(record), key=_merge_order):
            node, job = own[reported - 1].data.node, own[reported - 1].data.job or job
        elif own:
            if allocation.id not in origins:
                origins[allocation.id] = await _placed_on(store, state, allocation)
            node = origins[allocation.id] or own[0].data.node
        found[record.seq] = Whereabouts(node, job)
    return found


def _may_have_moved(live: Allocation | None, since: Record[Any]) -> bool:
    return live is None or bool(live.report and live.report.newer_than(since))


def _merge_order(record: Record[Any]) -> tuple[float, str, str]:
    return record.time, record.source, record.id


async def _placed_on(
    store: Store, state: Projection, allocation: Allocation | AllocationView
) -> str | None:
    if isinstance(allocation, Allocation):
        return allocation.placement.node if allocation.placement else None
    if allocation.index is not None:
        async with aclosing(read_history(store, state, "allocation", allocation.id)) as history:
            async for record, _ in history:
                if isinstance(record.data, JobPlaced):
                    return record.data.allocations[0].node
    return None
