"""Why a job waits, worked out by the filters and limits that place it."""

from functools import cached_property

from allotd.events.config import Config
from allotd.events.times import describe_duration, to_datetime
from allotd.projections.explain import room
from allotd.projections.explain.budgets import over_budget
from allotd.projections.explain.cause import Cause
from allotd.projections.explain.limits import Limits
from allotd.projections.explain.never import never_starts
from allotd.projections.fit.best_fit import best_fit
from allotd.projections.fit.exclusive import granted_demand, least_demand
from allotd.projections.fit.feasibility import needs_unready_node
from allotd.projections.fit.gangs import Binding, bind_now
from allotd.projections.fit.node_table import NodeTable
from allotd.projections.fit.quotas import beyond_quotas
from allotd.projections.fit.requests import PlacementRequest
from allotd.projections.fit.scratch_table import ScratchTable
from allotd.projections.fit.waiting import outranked_by, requests_of, reservers_in
from allotd.projections.state.disruptions import describe_disruptions
from allotd.projections.state.jobs import HOLD, Job
from allotd.projections.state.lifecycles import JobStatus
from allotd.projections.state.quotas import Breach
from allotd.projections.state.windows import describe_window
from allotd.projections.views import WhyView
from allotd.projections.views.entities import eviction_view
from allotd.projections.wording import AWAITED, count, some

_GROUPS_EXAMINED = 16
_FOR_ROOM = ("resources", "fragmentation", "gang", "reserved", "queue_max")
_RULE_WORDS = {
    "priority": "which has a higher priority",
    "guarantee": "whose queue took back its guarantee",
    "fair_share": "whose queue took back its fair share",
    "idle": "which wanted the GPUs that it left idle",
}


class Explainer:
    """Answers for any number of jobs, until the state changes. It leaves `table` as it is."""

    def __init__(self, table: NodeTable, now: float) -> None:
        self.state = table.state
        self._table, self._now = ScratchTable(table, now), now
        self._limits = Limits(self._table, now)

    @cached_property
    def beyond_quotas(self) -> dict[str, Breach]:
        return beyond_quotas(self.state)

    def why(self, job: Job) -> WhyView:
        evicted = eviction_view(job.eviction)
        if job.outcome:
            view = why_over(job.id, job.outcome, job.message)
            view.evicted = evicted
            return view
        cause = _Diagnosis(self._table, job, self._now, self._limits).answer()
        message = f"{cause.message}."
        if evicted and (job.waiting or job.counts["leaving"]):
            message += (
                f" It was evicted to make room for {evicted.by}, {_RULE_WORDS[evicted.rule]}."
            )
        if cause.reason in _FOR_ROOM and job.priorities.own > 0:
            message += _on_priority(self.state.config, job)
        starts = job.reserved.starts if job.reserved else None
        starts = job.not_before if cause.reason == "not_before" else starts
        return WhyView(
            job=job.id,
            status=job.status,
            reason=cause.reason,
            message=message,
            numbers=cause.numbers,
            nodes=cause.nodes,
            nearest=cause.nearest,
            expected_start=to_datetime(starts) if starts else None,
            evicted=evicted,
            never=cause.never,
        )


def _on_priority(config: Config, job: Job) -> str:
    """Someone who raised a priority expects more of it than it may be allowed to do."""
    if job.priorities.own > job.priority:
        return (
            " Its priority counts only among its user's own jobs, "
            "beyond what its queue's `max_priority` or an admin grants."
        )
    if job.priorities.in_evictions > 0 and not ("priority" in config.evict_for or job.spec.pods):
        return " It evicts no lower priority, as `evict_for` does not list `priority`."
    return ""


def why_over(job: str, status: JobStatus, message: str | None) -> WhyView:
    outcome = "It was cancelled" if status == "cancelled" else f"It {status}"
    return WhyView(job, status, None, f"{outcome}: {message}." if message else f"{outcome}.")


class _Diagnosis:
    def __init__(self, table: ScratchTable, job: Job, now: float, limits: Limits) -> None:
        self._table, self._state, self._job, self._now = table, table.state, job, now
        self._limits = limits

    def answer(self) -> Cause:
        """Permanent causes are reported first, but a hold or a dependency is still the `reason`."""
        if self._job.is_spent:
            return Cause(None, "It is not waiting")
        never = never_starts(self._table, self._job)
        asked_for = self._held_back()
        if asked_for and never:
            asked_for.message = f"{never.message}. {asked_for.message}"
            asked_for.never = True
        return asked_for or never or self._passing()

    def _held_back(self) -> Cause | None:
        job = self._job
        if not job.waiting:
            return None
        if job.held_for:
            problem = f"It is on hold, as {describe_disruptions(job.held_for)}"
            message = f"{problem}, and it may be the cause. It runs again if someone releases it"
            return Cause("held", message, {"cause": job.held_for})
        if job.held_with_user:
            return Cause("held", f"It is on hold while the user {job.user} is disabled")
        if job.held:
            return Cause("held", "It is on hold until someone releases it")
        if job.blockers:
            kind, first = next(iter(job.blockers))
            more = f" and {count(len(job.blockers) - 1, 'other')}" if len(job.blockers) > 1 else ""
            message = f"It waits for job {first}{more} to {AWAITED[kind]}"
            return Cause("dependency", message, {"job": first})
        if job.not_before > self._now and not job.failures_answered:
            left, at = job.not_before - self._now, f"{to_datetime(job.not_before):%F %T} UTC"
            message = f"It may not start before {at}, in {describe_duration(left)}"
            return Cause("not_before", message, {"seconds": round(left, 3)})
        return None

    def _passing(self) -> Cause:
        job = self._job
        groups = requests_of(job)
        if job.waiting and not job.may_add:
            message = f"It runs {count(job.active, 'task')}, which is its max_running"
            return Cause("max_running", message, {"max": job.spec.max_running or 0})
        if stopping := job.counts["leaving"] if not groups and not job.held else 0:
            return Cause("resources", f"It waits for {count(stopping, 'task')} of its own to stop")
        if not job.waiting:
            if job.blocked:
                return self._blocked()
            if job.is_array and (failed := job.counts["failed"]):
                return Cause("retrying", f"It will retry {count(failed, 'failed task')} shortly")
            if lost := job.counts["lost"]:
                return Cause("lost", f"It waits for {count(lost, 'lost task')} to return")
            return self._placed()
        if job.not_before > self._now:
            left = job.not_before - self._now
            message = f"It failed, and will be retried in {describe_duration(left)}"
            numbers = {"failures": job.counts["failed"], "seconds": round(left, 3)}
            return Cause("retrying", message, {**numbers})
        causes = [
            self._for_request(PlacementRequest(self._table, job, g))
            for g in groups[:_GROUPS_EXAMINED]
        ]
        undecided = Cause(None, "The scheduler is about to decide on it")
        return min(causes, key=lambda each: each.reason is not None, default=undecided)

    def _blocked(self) -> Cause:
        other, tasks = next(iter(self._job.group(None).blocks.items()))
        if other == HOLD:
            return Cause("held", f"It has {count(len(tasks), 'task')} on hold")
        message = (
            f"For {count(len(tasks), 'task')}, it waits for the same of job {other} to succeed"
        )
        return Cause("dependency", message, {"job": other})

    def _placed(self) -> Cause:
        cause, nodes = Cause(None, "It is not waiting"), self._state.nodes
        levels = self._state.config.topology if self._job.is_gang else ()
        attempts = self._state.attempts_of(self._job.id) if levels else []
        paths = {
            tuple(map(nodes[a.node].labels.get, levels)) for a in attempts if a.live and a.node
        }
        for depth, label in enumerate(levels if paths else (), 1):
            cause.numbers[label] = len({path[:depth] for path in paths})
        if cause.numbers:
            spans = ", ".join(f"{label} {number}" for label, number in cause.numbers.items())
            cause.message += f". The domains that its gang spans: {spans}"
        return cause

    def _for_request(self, request: PlacementRequest) -> Cause:
        job, table = self._job, self._table
        if job.nomination:
            nodes = some({slot.node for slot in job.nomination.slots})
            return Cause("preempting", f"Room is being freed for it on {nodes}")
        if short := self._limits.funds.shortfall(job, least_demand(request)):
            return over_budget(job, short, self._now)
        if needs_unready_node(request):
            return room.out_of_service(request)
        reservers = reservers_in(self._state).values()
        usable = outranked_by(job, reservers) + ([job] if job.reserved else [])
        if limited := self._limits.in_the_way(job, request.demand, usable):
            return limited
        savepoint = table.savepoint()
        table.release(each.id for each in usable)
        try:
            if not (bindings := self._bindings(request)):
                found = self._in_windows(request) or self._reserved(request, usable)
                found = found or room.kept_out(request)
                return found or room.short_of_room(request)
            granted = granted_demand(table, bindings)
            if limited := self._limits.in_the_way(job, granted, usable):
                return limited
            if short := self._limits.funds.shortfall(job, granted):
                return over_budget(job, short, self._now)
        finally:
            table.rollback(savepoint)
        if "allocate" in self._state.config.actions:
            return Cause(None, "It fits, and is about to be placed")
        return Cause(None, "It fits, but the config has no `allocate` action")

    def _bindings(self, request: PlacementRequest) -> list[Binding]:
        savepoint = self._table.savepoint()
        bindings = bind_now(request, best_fit, {}) or []
        self._table.rollback(savepoint)
        return bindings

    def _in_windows(self, request: PlacementRequest) -> Cause | None:
        if not (windows := self._table.windows_against(self._job)):
            return None
        heedless = PlacementRequest(self._table, self._job, request.group, heeds_windows=False)
        rows = [binding.location.row for binding in self._bindings(heedless)]
        window = next((w for w in windows if self._table.covered_by([w])[rows].any()), None)
        if window is None:
            return None
        message = (
            f"The room that would fit it is in the window {window.name}, {describe_window(window)}"
        )
        if (left := window.start - self._now) > 0:
            message += f". It could start now with a time limit under {describe_duration(left)}"
        return Cause("window", message, {"window": window.name, "seconds": round(max(left, 0), 3)})

    def _reserved(self, request: PlacementRequest, usable: list[Job]) -> Cause | None:
        table, released = self._table, {each.id for each in usable}
        others = [id for id in self._state.reserving if id not in released]
        savepoint = table.savepoint()
        table.release(others)
        rows = [binding.location.row for binding in self._bindings(request)] if others else []
        table.rollback(savepoint)
        reservers = [
            k.job for row in rows for k in table.reserved.get(row, ()) if k.job not in released
        ]
        if not reservers:
            return None
        return Cause(
            "reserved",
            f"The room that would fit it is reserved for job {reservers[0]}",
            {"job": reservers[0]},
        )
