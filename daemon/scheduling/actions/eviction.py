"""What the actions that stop tasks share: a sweep over the waiting classes, making room."""

import math
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from typing import NamedTuple

import numpy as np

from allotd.daemon.scheduling.cache.backlog import EquivalenceClass
from allotd.daemon.scheduling.cache.caches import Sweep
from allotd.daemon.scheduling.cache.verdicts import ClassMask
from allotd.daemon.scheduling.cycle import Cycle
from allotd.daemon.scheduling.placement import placing
from allotd.daemon.scheduling.placement.order import in_order
from allotd.daemon.scheduling.preemption.dry_run import DryRun
from allotd.daemon.scheduling.preemption.search import PreemptionPlan, VictimFilter, plan_preemption
from allotd.events.decisions import AllocationPreempted, EvictionRule
from allotd.projections.constraints.neighbours import NeighbourRules
from allotd.projections.fit.fair_share import staying
from allotd.projections.fit.gangs import demand_of, surroundings_allow
from allotd.projections.fit.requests import PlacementRequest
from allotd.projections.state.jobs import Job
from allotd.projections.state.quotas import QueueMax

# After a sweep that took many cycles, rest this long for each, so that a large cluster under
# steady change does not spend all its time looking for victims that are not there.
_CYCLES_WITHOUT_REST = 4
_REST_SECONDS_PER_CYCLE = 0.15


class EvictionRight(NamedTuple):
    """What one placement request may evict."""

    victim_filter: VictimFilter
    rule: Callable[[Job], EvictionRule]
    overrides: Sequence[Job] = ()
    """Jobs whose reservations give way to it."""


def sweep(
    cycle: Cycle,
    progress: Sweep,
    tried: ClassMask,
    candidates: Callable[[Cycle, ClassMask], ClassMask],
    make_room: Callable[[Cycle, PlacementRequest], bool],
) -> None:
    """Try each equivalence class once. If the cluster changed during the sweep, start another."""
    backlog, delay = cycle.backlog, cycle.config.preemption_delay
    cycle.wake_after_wait(delay, backlog.facts.waiting)
    due = cycle.waiting(for_at_least=delay)
    if not due.any():
        return
    paused = due & (backlog.facts.may_evict_from > cycle.now)
    cycle.wake(backlog.facts.may_evict_from[paused].min(initial=math.inf))
    due &= ~paused
    if progress.outdated and not progress.cycles:
        cycle.wake(progress.rest_until)
    wanted = due & ~tried
    if wanted.any():
        cycle.running.sync()
        tried |= wanted
        wanted &= candidates(cycle, wanted)
        tried &= ~wanted
    for eq_class in in_order(cycle, wanted, staying):
        request = cycle.request(eq_class)
        if not _needs_room(cycle, eq_class):
            tried[eq_class.index], wanted[eq_class.index] = not request.unfinished, False
        elif make_room(cycle, request):
            is_served = eq_class.members and not _has_unnominated(cycle, eq_class)
            if is_served and eq_class.head()[0] is request.job:
                backlog.drop(request.job.id, eq_class)
                # The next job of the class has a delay of its own to wait out.
                wanted[eq_class.index] = backlog.facts.since[eq_class.index] + delay <= cycle.now
        else:
            like = wanted & _like(cycle, eq_class) & (not (request.unfinished or request.kept_out))
            failed = backlog.no_easier_than(eq_class, like)
            tried[failed], wanted[failed] = not request.unfinished, False
        if not cycle.spend(placing.EFFORT_PER_TASK):
            progress.cycles += not cycle.halted
            return
    if progress.cycles:
        excess = progress.cycles - _CYCLES_WITHOUT_REST
        progress.rest_until = cycle.now + excess * _REST_SECONDS_PER_CYCLE
        progress.cycles = 0
        cycle.wake(cycle.now)


def _like(cycle: Cycle, eq_class: EquivalenceClass) -> ClassMask:
    """The classes that must also fail if this one did: they may evict no more, and are no easier to
    place.
    """
    job, facts = eq_class.head()[0], cycle.backlog.facts
    quotas = cycle.queues[job.queue].quotas_on(job)
    unusual = job.reserved or not job.spec.preemptible or cycle.request(eq_class).is_exclusive
    if unusual or any(not isinstance(quota, QueueMax) for quota in quotas):
        return np.zeros(len(facts), np.bool_)
    like: ClassMask = (facts.queue == facts.queue[eq_class.index]) & ~facts.has_reserved_room
    like &= facts.priority <= job.priority
    like &= facts.eviction_priority <= job.priorities.in_evictions
    like &= facts.of_pods == bool(job.spec.pods)
    # A guarantee may name a resource that a larger task asks for, and none that this one does.
    like &= ((cycle.backlog.demand > 0) == (cycle.backlog.demand[:, [eq_class.index]] > 0)).all(
        axis=0
    )
    return like


def _needs_room(cycle: Cycle, eq_class: EquivalenceClass) -> bool:
    if not _has_unnominated(cycle, eq_class) or cycle.is_infeasible(eq_class):
        return False
    request, savepoint = cycle.request(eq_class), cycle.table.savepoint()
    found = placing.find_bindings(cycle, request, placing.usable_reservations(cycle, request))
    cycle.table.rollback(savepoint)
    cycle.spend(request.size - 1 if isinstance(found, list) else request.wasted)
    return not (isinstance(found, list) or request.unfinished or request.unaffordable)


def evict_for(cycle: Cycle, request: PlacementRequest, right: EvictionRight | None) -> bool:
    plan = right and plan_for(cycle, request, right.victim_filter, right.overrides)
    if right is None or plan is None:
        return False
    for victim in plan.victims:
        rule = right.rule(cycle.state.jobs[victim.job or ""])
        cycle.decide(victim.id, AllocationPreempted(request.job.id, rule))
        cycle.count_as_stopping(victim)
    cycle.nominate(request.job, plan.bindings)
    return True


def plan_for(
    cycle: Cycle, request: PlacementRequest, victims: VictimFilter, overrides: Sequence[Job] = ()
) -> PreemptionPlan | None:
    job, reservers = request.job, placing.usable_reservations(cycle, request)
    with (
        request.peers.supposing(cycle.nominated_slots(job))
        if request.follows_peers
        else nullcontext(),
        cycle.table.surroundings.supposing(_nominees_that_matter(cycle, request)),
        cycle.released({each.id: each for each in (*reservers, *overrides)}.values()),
    ):
        plan = plan_preemption(cycle, request, _keeping_neighbours(request, victims))
    if plan is None or (request.others and demand_of(plan.bindings) != request.demand):
        return None
    if not cycle.affords(request, plan.bindings):
        return None
    # It must not depend on those nominees.
    return plan if surroundings_allow(cycle.table, job, plan.bindings) else None


def _nominees_that_matter(
    cycle: Cycle, request: PlacementRequest
) -> list[tuple[NeighbourRules, int]]:
    """Two jobs that shun each other must not both evict on one node."""
    own = [rules for part in request.parts if (rules := part.task_class.neighbours)]
    nominees = cycle.nominated_neighbours if own else []
    if not any(rules.has_rules for rules in own):
        nominees = [each for each in nominees if each[0].profile.apart]
    cycle.spend(len(nominees) // 2)
    return nominees


def _keeping_neighbours(request: PlacementRequest, victims: VictimFilter) -> VictimFilter:
    """A job evicts none of the tasks that it must be near."""
    near = [rule for group in request.job.groups.values() for rule in group.task.near]

    def permits(dry_run: DryRun, job: Job) -> bool:
        labels = (group.task.labels for group in job.groups.values())
        is_needed = any(rule.matches(each) for each in labels if each for rule in near)
        return not is_needed and victims.permits(dry_run, job)

    return victims._replace(permits=permits) if near else victims


def _has_unnominated(cycle: Cycle, eq_class: EquivalenceClass) -> bool:
    job, group = eq_class.head()
    nominated = cycle.nominated_slots(job)
    if group is None:
        return not nominated
    if len(nominated) >= cycle.may_add(job):
        return False
    return cycle.unplaced(job, group) > sum(name == group for name, _ in nominated)
