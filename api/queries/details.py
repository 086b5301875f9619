"""Adds to a page of jobs where their tasks are, and why they wait."""

from collections.abc import Iterable
from typing import TypeVar

from allotd.api.queries.archive import archived_attempts
from allotd.events.log import Store
from allotd.projections.explain.reasons import reasons_of
from allotd.projections.explain.why import Explainer
from allotd.projections.projection import Projection
from allotd.projections.state.allocations import Allocation
from allotd.projections.views import AllocationView, JobDetails, JobView
from allotd.projections.views.entities import allocation_view, waiting_indices

A = TypeVar("A", Allocation, AllocationView)


async def add_details(
    store: Store, explainer: Explainer, state: Projection, views: list[JobView]
) -> None:
    live = {view.id: state.jobs[view.id] for view in views if view.id in state.jobs}
    reasons = reasons_of(explainer, live.values())
    for view in views:
        if job := live.get(view.id):
            attempts = state.attempts_of(job.id)
            shown = [each for each in attempts if each.active] if job.is_array else _last(attempts)
            tasks = [allocation_view(state, each) for each in shown]
            waiting = waiting_indices(job) if job.is_array else ""
            view.details = JobDetails(reasons.get(job.id), tasks, waiting)
    # Only now is anything awaited, so all the live jobs are of one moment.
    for view in views:
        if view.id not in live:
            is_array = view.on_failure == "continue"
            archived = {} if is_array else await archived_attempts(store, state, view.id)
            view.details = JobDetails(None, _last(archived.values()))


def _last(attempts: Iterable[A]) -> list[A]:
    in_order = sorted(attempts, key=lambda each: each.restarts)
    last = {(a.task, a.id if a.index is None else a.index): a for a in in_order}
    return list(last.values())
