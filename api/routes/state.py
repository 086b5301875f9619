"""Reading the cluster, its nodes, allocations and queues."""

from bisect import bisect_right
from collections.abc import Mapping
from functools import partial
from typing import Any

from msgspec.structs import asdict, replace

from allotd.api.auth.callers import READERS
from allotd.api.call import Call
from allotd.api.http.paging import DEFAULT_LIMIT, Limit, Seq, page, page_by_id
from allotd.api.http.routing import Routes
from allotd.api.queries.archive import (
    archived_allocations,
    archived_node,
    attempts_of,
    job_meant,
)
from allotd.api.routes.as_of import AtQuery, EffectiveQuery, state_for, time_of
from allotd.events.config import Config
from allotd.events.data import Name
from allotd.events.errors import NotFound
from allotd.projections import views
from allotd.projections.projection import Projection
from allotd.projections.state.allocations import Allocation
from allotd.projections.state.lifecycles import ACTIVE, AllocationState, NodeStatus
from allotd.projections.state.nodes import Node
from allotd.projections.views import Page, entities
from allotd.projections.views.queues import queue_views

routes = Routes()


class NodesQuery(EffectiveQuery, frozen=True):
    after: str = ""
    limit: Limit = DEFAULT_LIMIT
    status: NodeStatus | None = None


class AllocationsQuery(EffectiveQuery, frozen=True):
    after: str = ""
    limit: Limit = DEFAULT_LIMIT
    node: Name | None = None
    job: Name | None = None
    active: bool | None = None
    status: AllocationState | None = None


class QueuesQuery(AtQuery, frozen=True):
    after: str = ""
    limit: Limit = DEFAULT_LIMIT


class ParkedQuery(AtQuery, frozen=True):
    after: Seq = 0
    limit: Limit = DEFAULT_LIMIT


@routes.get("/v1/cluster", READERS)
async def get_cluster(call: Call, query: EffectiveQuery) -> views.ClusterView:
    """Counts and totals."""
    state = await state_for(call, query)
    return entities.cluster_view(state, state is call.backend.state and call.backend.settled)


@routes.get("/v1/config", READERS, answer=Config)
async def get_config(call: Call, query: AtQuery) -> dict[str, Any]:
    """The config in force, with its defaults. It can be posted back as `config.changed`."""
    return asdict((await state_for(call, query)).config)


@routes.get("/v1/nodes", READERS)
async def list_nodes(call: Call, query: NodesQuery) -> Page[views.NodeView]:
    """Nodes by id. Removed ones are left out, unless `status` asks for them."""
    nodes = {
        id: node
        for id, node in (await state_for(call, query)).nodes.items()
        if (node.status == query.status if query.status else node.exists)
    }
    return page_by_id(nodes, query.after, query.limit, entities.node_view)


@routes.get("/v1/nodes/{id}", READERS)
async def get_node(call: Call, id: str, query: EffectiveQuery) -> views.NodeView:
    """One node, even if it is archived."""
    return entities.node_view(await find_node(call, await state_for(call, query), id))


async def find_node(call: Call, state: Projection, id: str) -> Node:
    node = state.nodes.get(id) or await archived_node(call.backend.store, state, id)
    if node is None:
        raise NotFound(f"there is no node {id}")
    return node


@routes.get("/v1/allocations", READERS)
async def list_allocations(call: Call, query: AllocationsQuery) -> Page[views.AllocationView]:
    """Allocations by id. Archived ones are listed only for their `job`."""
    state = await state_for(call, query)
    if query.job and query.job not in state.attempts:
        query = replace(query, job=await job_meant(call.backend.store, state, query.job))
    found: Mapping[str, Allocation | views.AllocationView] = state.allocations
    if query.job:
        found = await attempts_of(call.backend.store, state, query.job)
    elif query.node and query.active:
        found = state.nodes[query.node].allocations if query.node in state.nodes else {}
    if query.node or query.status or query.active is not None:
        found = {
            id: each
            for id, each in found.items()
            if query.node in (None, each.node)
            and query.status in (None, each.status)
            and query.active in (None, each.status in ACTIVE)
        }
    return page_by_id(found, query.after, query.limit, partial(view_of, state))


@routes.get("/v1/allocations/{id}", READERS)
async def get_allocation(call: Call, id: str, query: EffectiveQuery) -> views.AllocationView:
    """One allocation, even if it is archived."""
    return await find_allocation(call, await state_for(call, query), id)


async def find_allocation(call: Call, state: Projection, id: str) -> views.AllocationView:
    found = state.allocations.get(id) or (
        await archived_allocations(call.backend.store, state, [id])
    ).get(id)
    if found is None:
        raise NotFound(f"there is no allocation {id}")
    return view_of(state, found)


@routes.get("/v1/queues", READERS)
async def list_queues(call: Call, query: QueuesQuery) -> Page[views.QueueView]:
    """Queues by path."""
    state = await state_for(call, query)
    queues = {view.name: view for view in queue_views(state, time_of(call, query, state))}
    return page_by_id(queues, query.after, query.limit, lambda view: view)


@routes.get("/v1/queues/{path}", READERS)
async def get_queue(call: Call, path: str, query: AtQuery) -> views.QueueView:
    """One queue, by its dotted path."""
    state = await state_for(call, query)
    for view in queue_views(state, time_of(call, query, state)):
        if view.name == path:
            return view
    raise NotFound(f"there is no queue {path}")


@routes.get("/v1/windows", READERS)
async def list_windows(call: Call, query: QueuesQuery) -> Page[views.WindowView]:
    """The windows for maintenance and bookings that have not ended, by name."""
    state = await state_for(call, query)
    return page_by_id(state.windows, query.after, query.limit, partial(entities.window_view, state))


@routes.get("/v1/parked", READERS)
async def list_parked(call: Call, query: ParkedQuery) -> Page[views.ParkedView]:
    """Facts that wait for a node or an allocation, oldest first."""
    facts = entities.parked_facts(await state_for(call, query))
    start = bisect_right(facts, query.after, key=lambda pair: pair[1].seq)
    return page(
        facts[start:],
        query.limit,
        lambda pair: pair[1].seq,
        lambda pair: entities.parked_view(*pair),
    )


def view_of(state: Projection, found: Allocation | views.AllocationView) -> views.AllocationView:
    return entities.allocation_view(state, found) if isinstance(found, Allocation) else found
