"""Work that no amount of waiting will start, and what would have to change."""

from itertools import islice

from allotd.events import limits
from allotd.events.quantities import describe, to_number
from allotd.projections.explain.cause import Cause, count, size
from allotd.projections.explain.filters import Obstacle, ruling_out_all
from allotd.projections.explain.limits import LIMIT_WORDS, numbers_of
from allotd.projections.explain.room import with_nodes
from allotd.projections.fit.feasibility import most_that_fit
from allotd.projections.fit.gangs import Party
from allotd.projections.fit.node_table import UNKNOWN, NodeTable
from allotd.projections.fit.quotas import never_allowed
from allotd.projections.fit.task_classes import Shape, shape_of
from allotd.projections.state.jobs import Job

# A bound on one answer's work, for a job of very many unlike groups.
_SHAPES_EXAMINED = 256


def never_starts(table: NodeTable, job: Job) -> Cause | None:
    """Looks at the tasks that have yet to be placed, even if they may not ask for room now."""
    if job.is_gang and job.below_minimum:
        return _never(Party(table, job, None), "It")
    waiting = [group for group in job.groups.values() if group.waiting]
    by_shape = {shape_of(job, group): group.name for group in reversed(waiting)}
    for name in islice(reversed(by_shape.values()), _SHAPES_EXAMINED):
        who = "Its waiting tasks" if job.present(job.counts) else "It"
        who = f"Its tasks of group {name}" if len(job.groups) > 1 else who
        if cause := _never(Party(table, job, name), who):
            return cause
    return None


def _never(party: Party, who: str) -> Cause | None:
    """If both the nodes and a limit rule it out, both are told: mending one would not do."""
    job, table = party.job, party.table
    cause, obstacles = Cause("queue_max", "", never=True), []
    if not party.could_ever_fit():
        obstacles.append(_nodes(party, cause))
    if found := never_allowed(table.state.queues[job.queue], job, party.demand):
        wanted, most = (describe(found.resource, units) for units in (found.wanted, found.most))
        limit = Obstacle(
            f"it wants {wanted} at once, and the {LIMIT_WORDS[found.limit]} in queue "
            f"{found.queue} is {most}",
            f"that `{found.limit}` is raised to {wanted}, or the job is submitted smaller",
            numbers_of(job, found),
        )
        obstacles.append(limit)
    if not obstacles:
        return None
    first, *others = obstacles
    cause.numbers = first.numbers
    cause.message = f"{who} can never start: {first.problem}. That holds until {first.change}"
    for other in others:
        cause.message += f". Besides, {other.problem}, until {other.change}"
    return cause


def _nodes(party: Party, cause: Cause) -> Obstacle:
    """Also gives `cause` its reason, and its counts of nodes."""
    table, within = party.table, party.job.spec.within
    if party.job.is_too_large:
        cause.reason = "gang"
        most = f"{limits.GANG_TASKS:,} tasks and {limits.GANG_GROUPS} groups"
        return Obstacle(f"a gang has at most {most}", "the job is submitted smaller", {})
    shapes = dict.fromkeys(each.shape for each in party.members if each.required or each.spare)
    unfit = [shape for shape in shapes if not table.room_for(shape, empty=True).any()]
    required = {each.shape for each in party.members if each.required}
    # A group that the minimum can do without is to blame only if no other could stand in.
    if blamed := unfit if len(unfit) == len(shapes) else [s for s in unfit if s in required]:
        cause.reason = "no_node_fits"
        with_nodes(table, cause, blamed[0], table.capacity, ever=True)
        return ruling_out_all(table, blamed[0].constraint, None) or _too_large(table, blamed[0])
    cause.reason, room = "gang", most_that_fit(party, empty=True)
    numbers: dict[str, float | str] = {"wanted": party.size, "room": min(room, party.size)}
    if within is not None:
        for constraint in {shape.constraint: None for shape in required or shapes}:
            if found := ruling_out_all(table, constraint, within):
                return found._replace(numbers=numbers | found.numbers)
    needs = f"it needs {count(party.size, 'task')} placed together"
    needs += f" within one {within}" if within else ""
    change = "more nodes that it may use join, or the job is submitted smaller"
    for name, units in {} if party.others else party.demand.items():
        if units > (capacity := table.state.capacity.get(name, 0)):
            problem = (
                f"{needs}, with {describe(name, units)} in all, "
                f"and the whole cluster has {describe(name, capacity)}"
            )
            totals = {"total": to_number(name, units), "capacity": to_number(name, capacity)}
            return Obstacle(problem, change, {**numbers, "resource": name, **totals})
    fewer = f": at most {room} fit" if room < party.size else ""
    if any(shape.max_per_node for shape in shapes):
        needs += " under its `max_per_node`"
    return Obstacle(f"{needs}, and even an empty cluster has no such room{fewer}", change, numbers)


def _too_large(table: NodeTable, shape: Shape) -> Obstacle:
    problem = f"no node could run a task of {size(shape.resources)}, even if it were empty"
    change = "a node that large joins, or the job is submitted with smaller tasks"
    allowed = table.allowed(shape.constraint, ever=True)
    for name, units in shape.resources.items():
        largest = int(table.capacity[table.columns.get(name, UNKNOWN)][allowed].max())
        if largest < units:
            problem += f"; a node that it may use has {describe(name, largest)} at the most"
            amounts = {"wanted": to_number(name, units), "largest": to_number(name, largest)}
            return Obstacle(problem, change, {"resource": name, **amounts})
    return Obstacle(problem, change, {})
