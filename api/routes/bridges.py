"""All that a bridge to Kubernetes reads."""

from typing import Annotated

from msgspec import Meta, Struct

from allotd.api.auth.callers import ADMINS
from allotd.api.call import Call
from allotd.api.http.routing import Query, Routes
from allotd.events import limits
from allotd.events.data import Name, Strict, check_name
from allotd.events.decisions import Role
from allotd.events.errors import Forbidden
from allotd.projections.explain.applicants import not_admitted
from allotd.projections.explain.reasons import MOST_JOBS, waits_of
from allotd.projections.views.bridges import (
    Applicant,
    BridgeChanges,
    BridgedQueues,
    Wait,
    bridged_queues,
)

routes = Routes()

_BRIDGES: frozenset[Role] = ADMINS | {"bridge"}


class ChangesQuery(Query, frozen=True):
    cursor: str = ""


class NewsQuery(Query, frozen=True):
    wait: Annotated[float, Meta(ge=0, le=60)] = 0


class News(Struct):
    news: bool


class WaitsRequest(Strict, frozen=True):
    jobs: Annotated[list[Name], Meta(max_length=MOST_JOBS)]


class AdmissionsRequest(Strict, frozen=True):
    gangs: Annotated[list[Applicant], Meta(max_length=limits.APPLICANTS)]


@routes.get("/v1/bridges/{cluster}/changes", _BRIDGES, urgent=True)
async def get_bridge_changes(call: Call, cluster: str, query: ChangesQuery) -> BridgeChanges:
    """A cluster's nodes, waiting jobs and allocations that changed since the last answer."""
    _check(call, cluster)
    return call.services.bridges.changes(cluster, query.cursor)


@routes.get("/v1/bridges/{cluster}/news", _BRIDGES, urgent=True)
async def get_bridge_news(call: Call, cluster: str, query: NewsQuery) -> News:
    """Waits up to `wait` seconds for a cluster to have changes."""
    _check(call, cluster)
    return News(await call.services.bridges.wait(cluster, query.wait))


@routes.post("/v1/bridges/{cluster}/waits", _BRIDGES)
async def explain_waits(call: Call, cluster: str, body: WaitsRequest) -> dict[str, Wait]:
    """Why these jobs of pods wait. If they differ much, only the first are answered."""
    _check(call, cluster)
    state = call.backend.state
    jobs = [job for id in body.jobs if (job := state.jobs.get(id)) and job.cluster == cluster]
    await call.services.forecasts.refresh(jobs, wait=False)
    waits = waits_of(call.services.explainers.of(state), jobs)
    for job in jobs:
        if job.id in waits and (forecast := call.services.forecasts.of(job)):
            waits[job.id].likely = forecast.likely
    return waits


@routes.post("/v1/bridges/{cluster}/admissions", _BRIDGES)
async def judge_admissions(call: Call, cluster: str, body: AdmissionsRequest) -> dict[str, Wait]:
    """Which of these gangs may not make their pods yet, and why. It changes nothing."""
    _check(call, cluster)
    return not_admitted(call.backend.state, cluster, body.gangs)


@routes.get("/v1/bridges/{cluster}/queues", _BRIDGES)
async def get_bridge_queues(call: Call, cluster: str) -> BridgedQueues:
    """The queues that come from a cluster's objects."""
    _check(call, cluster)
    return bridged_queues(call.backend.state, cluster, call.backend.now())


def _check(call: Call, cluster: str) -> None:
    check_name("cluster", cluster)
    if call.caller.cluster not in (None, cluster):
        raise Forbidden(f"this token is for the cluster {call.caller.cluster}, not {cluster}")
