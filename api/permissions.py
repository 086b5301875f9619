"""Which events a caller may post."""

from collections.abc import Sequence
from typing import NamedTuple

from allotd.api.archive import latest
from allotd.api.auth import Caller
from allotd.api.backend import Backend
from allotd.events.commands import JobSubmitted, StopRequested
from allotd.events.data import DAEMON, Fact
from allotd.events.decisions import AllocationArchived
from allotd.events.envelope import Event
from allotd.events.errors import Forbidden, Refusal, Unprocessable
from allotd.events.facts import AllocationReported


class _Tie(NamedTuple):
    """The job that an allocation belongs to, and the nodes it was placed or reported on."""

    job: str
    task: str | None
    nodes: tuple[str | None, ...]


async def authorise(backend: Backend, caller: Caller, events: Sequence[Event]) -> None:
    """Raise for the first event that the caller may not post."""
    ties: dict[str, _Tie] = {}
    owners: dict[str, str] = {}
    if caller.node is not None or caller.role == "submitter":
        ties = await _ties(backend, events)
    if caller.role == "submitter":
        owners = await _owners(backend, events, ties)
    for index, event in enumerate(events):
        try:
            if event.source is not None:
                _check_source(caller, event.source)
            if caller.role == "agent":
                _check_agent(caller.node, event, ties.get(event.subject))
            elif caller.role == "submitter":
                _check_submitter(caller.name, event, ties.get(event.subject), owners)
        except Refusal as refusal:
            refusal.index = index
            raise


def _check_source(caller: Caller, source: str) -> None:
    if source == DAEMON:
        raise Forbidden(f"the `source` {DAEMON} is the daemon's own")
    if caller.role != "admin" and source.partition("/")[0] != caller.name:
        raise Forbidden(f"`source` must be {caller.name}, or start with {caller.name}/")


def _check_agent(node: str | None, event: Event, tie: _Tie | None) -> None:
    data = event.data
    if not isinstance(data, Fact):
        raise Forbidden(f"the role agent may post facts, and {event.type} is a command")
    if node is None:
        return
    bound = f"this token is bound to the node {node}"
    if data.ABOUT == "node":
        if event.subject != node:
            raise Forbidden(f"{bound}, and can't speak for {event.subject}")
        return
    if not (node in tie.nodes if tie else event.subject.startswith(f"{node}/")):
        raise Forbidden(
            f"{bound}: {event.subject} was not placed there, "
            f"and is not a foreign allocation whose id starts with {node}/"
        )
    if isinstance(data, AllocationReported):
        if data.node != node:
            raise Forbidden(f"{bound}, and can't report `data.node` {data.node}")
        if data.job not in (None, tie and tie.job) or data.task not in (None, tie and tie.task):
            raise Forbidden(f"{bound}, and can't tie an allocation to a `job` or `task`")


def _check_submitter(name: str, event: Event, tie: _Tie | None, owners: dict[str, str]) -> None:
    if isinstance(event.data, JobSubmitted):
        owners.setdefault(event.subject, name)
    elif isinstance(event.data, StopRequested):
        if tie is None or owners.get(tie.job) != name:
            raise Forbidden(f"{event.subject} is not a task of a job that {name} submitted")
    elif event.data.ABOUT != "job":
        raise Forbidden(f"the role submitter may submit and change jobs, but not post {event.type}")
    elif event.subject not in owners:
        # Not left to the writer: by its turn, someone else may have taken that id.
        raise Unprocessable(f"there is no job {event.subject}")
    elif owners[event.subject] != name:
        raise Forbidden(f"the job {event.subject} belongs to {owners[event.subject]}")


async def _ties(backend: Backend, events: Sequence[Event]) -> dict[str, _Tie]:
    state = backend.state
    ties, unknown = {}, set()
    for id in {event.subject for event in events if event.data.ABOUT == "allocation"}:
        allocation = state.allocations.get(id)
        if allocation is None:
            unknown.add(id)
        elif allocation.job is not None:
            placed_on = allocation.placement.node if allocation.placement else None
            ties[id] = _Tie(allocation.job, allocation.task, (allocation.node, placed_on))
    for id, record in (await latest(backend.store, state, unknown, AllocationArchived)).items():
        if record.data.job is not None:
            ties[id] = _Tie(record.data.job, record.data.task, (record.data.node,))
    return ties


async def _owners(
    backend: Backend, events: Sequence[Event], ties: dict[str, _Tie]
) -> dict[str, str]:
    state = backend.state
    ids = {tie.job for tie in ties.values()}.union(
        event.subject
        for event in events
        if event.data.ABOUT == "job" and not isinstance(event.data, JobSubmitted)
    )
    owners = {id: state.jobs[id].owner for id in ids if id in state.jobs}
    archived = await latest(backend.store, state, ids - owners.keys(), JobSubmitted)
    return owners | {id: record.principal for id, record in archived.items()}
