"""Work that no amount of waiting will start, and what would have to change."""

from itertools import islice

from allotd.events import limits
from allotd.events.quantities import describe, to_number
from allotd.projections.constraints.base import Obstacle
from allotd.projections.explain.cause import Cause
from allotd.projections.explain.filters import gang_obstacle, node_obstacle
from allotd.projections.explain.limits import numbers_of
from allotd.projections.explain.room import placed_together, with_nodes
from allotd.projections.fit.exclusive import never_granted
from allotd.projections.fit.feasibility import most_that_fit
from allotd.projections.fit.node_table import UNKNOWN, NodeTable
from allotd.projections.fit.requests import PlacementRequest
from allotd.projections.fit.scratch_table import ScratchTable
from allotd.projections.fit.task_classes import TaskClass, task_class_of
from allotd.projections.state.jobs import Job
from allotd.projections.wording import size

# This bounds the work of one answer, for a job with very many different groups.
_CLASSES_EXAMINED = 256


def never_starts(table: ScratchTable, job: Job) -> Cause | None:
    """Why its unplaced tasks can never start, even if it is on hold or waits for another job."""
    if job.is_gang and job.below_minimum:
        return _never(PlacementRequest(table, job, None), "It")
    waiting = [group for group in job.groups.values() if group.waiting]
    by_class = {task_class_of(job, group): group.name for group in reversed(waiting)}
    for name in islice(reversed(by_class.values()), _CLASSES_EXAMINED):
        who = "Its waiting tasks" if job.present(job.counts) else "It"
        who = f"Its tasks of group {name}" if len(job.groups) > 1 else who
        if cause := _never(PlacementRequest(table, job, name), who):
            return cause
    return None


def _never(request: PlacementRequest, who: str) -> Cause | None:
    """If both the nodes and a quota rule it out, both are reported: each must be fixed."""
    cause, obstacles = Cause("queue_max", "", never=True), []
    if not request.could_ever_fit():
        obstacles.append(_nodes(request, cause))
    if found := never_granted(request):
        quota = found.quota
        wanted, most = (quota.describe(found.resource, n) for n in (found.wanted, found.limit))
        whole = ", as an exclusive task counts for its whole node" * request.is_exclusive
        limit = Obstacle(
            f"it wants {wanted} at once{whole}, "
            f"and the {quota.TITLE} in queue {quota.queue} is {most}",
            f"that `{quota.KEY}` is raised to {wanted}, or the job is submitted smaller",
            numbers_of(found),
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


def _nodes(request: PlacementRequest, cause: Cause) -> Obstacle:
    """Also fills in the reason and the node counts of `cause`."""
    table = request.table
    if request.job.is_too_large:
        cause.reason = "gang"
        most = f"{limits.GANG_TASKS:,} tasks and {limits.GANG_GROUPS} groups"
        return Obstacle(f"a gang has at most {most}", "the job is submitted smaller", {})
    task_classes = dict.fromkeys(
        each.task_class for each in request.parts if each.required or each.spare
    )
    unfit = [
        task_class
        for task_class in task_classes
        if not table.room_for(task_class, empty=True).any()
    ]
    required = {each.task_class for each in request.parts if each.required}
    # An optional group is the cause only if no other group could make up the minimum.
    if blamed := unfit if len(unfit) == len(task_classes) else [s for s in unfit if s in required]:
        cause.reason = "no_node_fits"
        with_nodes(table, cause, blamed[0], table.capacity, ever=True)
        return node_obstacle(table, blamed[0]) or _too_large(table, blamed[0])
    cause.reason, room = "gang", most_that_fit(request, empty=True)
    numbers: dict[str, float | str] = {"wanted": request.size, "room": min(room, request.size)}
    for task_class in task_classes if request.gang_constraints else ():
        if (task_class in required or not required) and (found := gang_obstacle(table, task_class)):
            return found._replace(numbers=numbers | found.numbers)
    needs = f"it needs {placed_together(request)}"
    change = "more nodes that it may use join, or the job is submitted smaller"
    for name, units in {} if request.others else request.demand.items():
        if units > (capacity := table.state.capacity.get(name, 0)):
            problem = (
                f"{needs}, with {describe(name, units)} in all, "
                f"and the whole cluster has {describe(name, capacity)}"
            )
            totals = {"total": to_number(name, units), "capacity": to_number(name, capacity)}
            return Obstacle(problem, change, {**numbers, "resource": name, **totals})
    fewer = f": at most {room} fit" if room < request.size else ""
    return Obstacle(f"{needs}, and even an empty cluster has no such room{fewer}", change, numbers)


def _too_large(table: NodeTable, task_class: TaskClass) -> Obstacle:
    problem = f"no node could run a task of {size(task_class.resources)}, even if it were empty"
    change = "a node that large joins, or the job is submitted with smaller tasks"
    allowed = table.allowed(task_class.node_constraints, ever=True)
    for name, units in task_class.resources.items():
        largest = int(table.capacity[table.columns.get(name, UNKNOWN)][allowed].max())
        if largest < units:
            problem += f"; a node that it may use has {describe(name, largest)} at the most"
            amounts = {"wanted": to_number(name, units), "largest": to_number(name, largest)}
            return Obstacle(problem, change, {"resource": name, **amounts})
    return Obstacle(problem, change, {})
