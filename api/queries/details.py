"""Adds to a page of jobs where their tasks are, and why they wait."""

import asyncio
from collections.abc import Iterable
from typing import TypeVar

from allotd.api.queries.archive import archived_attempts
from allotd.events.log import Store
from allotd.projections.explain.reasons import reasons_of
from allotd.projections.explain.why import Explainer
from allotd.projections.projection import Projection
from allotd.projections.state.allocations import Allocation
from allotd.projections.state.jobs import HOLD
from allotd.projections.views import AllocationView, JobDetails, JobView
from allotd.projections.views.entities import allocation_view, indices_text

A = TypeVar("A", Allocation, AllocationView)


async def add_details(
    store: Store, explainer: Explainer, state: Projection, views: list[JobView]
) -> None:
    live = {view.id: state.jobs[view.id] for view in views if view.id in state.jobs}
    reasons = reasons_of(explainer, live.values())
    waiting = []
    for view in views:
        if job := live.get(view.id):
            attempts = state.attempts_of(job.id)
            shown = [each for each in attempts if each.active] if job.is_array else _last(attempts)
            tasks = [allocation_view(state, each) for each in shown]
            view.details = JobDetails(reasons.get(job.id), tasks)
            if job.blocked:
                group = job.group(None)
                held = group.blocks.get(HOLD, group.indices.none)
                view.details.held, view.details.unready = held.text, (group.blocked - held).text
            if job.is_array and (job.waiting or job.blocked):
                waiting.append((view.details, [g.waiting_tasks() for g in job.groups.values()]))
    # Only now is anything awaited, so all the live jobs are of one moment.
    for details, subsets in waiting:
        details.waiting = indices_text(subsets)
        # Cancelling every third task of an array leaves a text of 30,000 ranges.
        await asyncio.sleep(0)
    for view in views:
        if view.id not in live:
            is_array = view.on_failure == "continue"
            archived = {} if is_array else await archived_attempts(store, state, view.id)
            view.details = JobDetails(None, _last(archived.values()))


def _last(attempts: Iterable[A]) -> list[A]:
    in_order = sorted(attempts, key=lambda each: each.restarts)
    last = {(a.task, a.id if a.index is None else a.index): a for a in in_order}
    return list(last.values())
