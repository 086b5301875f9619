"""Why the nodes have no room for it now."""

import numpy as np

from allotd.events.quantities import WHOLE_GPU, describe, to_number, to_numbers
from allotd.projections.constraints.labels import Ints, NodeMask
from allotd.projections.explain.cause import Cause
from allotd.projections.fit.feasibility import most_that_fit
from allotd.projections.fit.node_table import GPU, LARGEST, SHARES, TASKS, UNKNOWN, WHOLE, NodeTable
from allotd.projections.fit.requests import GroupRequest, PlacementRequest
from allotd.projections.fit.scratch_table import ScratchTable
from allotd.projections.fit.task_classes import TaskClass
from allotd.projections.views import NearestMiss
from allotd.projections.wording import count, size, some


def out_of_service(request: PlacementRequest) -> Cause:
    """For work that needs nodes which are cordoned, draining or lost, or unhealthy GPUs."""
    table, cause = request.table, short_of_room(request)
    useful = np.zeros(len(table), np.bool_)
    for task_class in {part.task_class for part in request.parts}:
        useful |= table.room_for(task_class, empty=True) > 0
    away = [table.state.nodes[table.ids[row]] for row in np.flatnonzero(useful & ~table.ready)]
    sick = [table.ids[row] for row in table.unhealthy if useful[row] and request.demand.get("gpu")]
    names = some([node.id for node in away])
    ends = [f"a node that is out of service returns: {names}"] * bool(away)
    ends += [f"an unhealthy GPU is mended, on {some(sick)}"] * bool(sick)
    cause.message += f". It can't start until {', or '.join(ends)}"
    if failing := next((node for node in away if node.health_problem), None):
        cause.message += f". The health check of {failing.id} says: {failing.health_problem[:200]}"
    return cause


def kept_out(request: PlacementRequest) -> Cause | None:
    """For work that has room, but for rules about other tasks."""
    table = request.table
    if not (request.kept_out and request.room().enough.any()):
        return None
    binding, first = list[str](), request.parts[0].task_class
    for task_class in dict.fromkeys(part.task_class for part in request.parts):
        left, phrases = table.room_for(task_class) > 0, list[str]()
        had_room, rules = left.any(), task_class.neighbours
        for verdict in table.surroundings.verdicts(rules) if rules else ():
            binding.append(verdict.phrase)
            phrases += [verdict.phrase] if (left & ~verdict.passing).any() else []
            left &= verdict.passing
        if had_room and not left.any():
            message = f"Each node with room is ruled out: {_few(phrases)}"
            return with_nodes(table, Cause("neighbours", message), task_class, table.free)
    message = f"It needs {placed_together(request)}, and finds no such room where {_few(binding)}"
    return with_nodes(table, Cause("neighbours", message), first, table.free) if binding else None


def _few(phrases: list[str]) -> str:
    return ", and ".join([*dict.fromkeys(phrases)][:3])


def placed_together(request: PlacementRequest) -> str:
    phrases = dict.fromkeys(constraint.phrase for constraint in request.gang_constraints)
    return " ".join([f"{count(request.size, 'task')} placed together", *phrases])


def _gang(request: PlacementRequest, problem: str, room: int) -> Cause:
    fewer = f": at most {room} fit" if room < request.size else ""
    message = f"It needs {placed_together(request)}, and {problem}{fewer}"
    return Cause("gang", message, {"wanted": request.size, "room": min(room, request.size)})


def short_of_room(request: PlacementRequest) -> Cause:
    table = request.table
    rooms = [
        (part, table.room_for(part.task_class))
        for part in request.parts
        if part.required or part.spare
    ]
    stuck = [
        part for part, room in rooms if not room.any() and (part.required or request.size == 1)
    ]
    if not stuck and any(room.any() for _, room in rooms):
        if request.size > 1:
            cause = _gang(request, "there is no such room now", most_that_fit(request, empty=False))
        else:
            names = " or ".join(f"`{each.NAME}`" for each in request.gang_constraints)
            cause = Cause("resources", f"Its {names} rules out each node with room")
        return with_nodes(table, cause, rooms[0][0].task_class, table.free)
    part = stuck[0] if stuck else rooms[0][0]
    return with_nodes(table, _no_node(table, part), part.task_class, table.free)


def _no_node(table: NodeTable, part: GroupRequest) -> Cause:
    wants = part.task_class.resources
    allowed = table.allowed(part.task_class.node_constraints)
    if not allowed.any():
        return Cause("resources", "Every node that it may use is cordoned, draining or lost")
    shares = dict(table.need(wants))[SHARES]
    if not (table.free[SHARES][allowed] >= shares).any():
        if wants.exclusive:
            return Cause("resources", "It wants a whole node, and each that it may use has a task")
        return Cause("resources", "Every node that it may use is taken whole by an exclusive task")
    free = {
        name: table.free[table.columns[name]][allowed].clip(min=0) for name in wants if wants[name]
    }
    totals = {name: sum(amounts.tolist()) for name, amounts in free.items()}
    free_words = "free and unreserved" if any(allowed[row] for row in table.reserved) else "free"
    scarce = [name for name in free if totals[name] < wants[name]]
    if scarce:
        name = "gpu" if "gpu" in scarce else scarce[0]
        return Cause(
            "resources",
            f"It wants {describe(name, wants[name])}, and the nodes that it may use have "
            f"{describe(name, totals[name])} {free_words}",
            {
                "resource": name,
                "wanted": to_number(name, wants[name]),
                "free": to_number(name, totals[name]),
            },
        )
    most = {
        name: int(_usable(table, part.task_class, name, table.free)[allowed].max()) for name in free
    }
    split = [name for name in free if most[name] < wants[name]]
    if not split:
        if not (table.free[TASKS][allowed] > 0).any():
            return Cause("resources", "Every node that it may use runs as many tasks as it takes")
        return Cause(
            "fragmentation",
            f"It wants {size(wants)}: each is free somewhere, but no node has all of them",
        )
    name = "gpu" if "gpu" in split else split[0]
    place = "device" if name == "gpu" and wants.gpu < WHOLE_GPU else "node"
    return Cause(
        "fragmentation",
        f"It wants {describe(name, wants[name])} on one {place}; "
        f"the nodes have {describe(name, totals[name])} {free_words} in all, "
        f"but at most {describe(name, max(most[name], 0))} on one {place}",
        {
            "resource": name,
            "wanted": to_number(name, wants[name]),
            "free": to_number(name, totals[name]),
            "largest": to_number(name, max(most[name], 0)),
        },
    )


def _usable(table: NodeTable, task_class: TaskClass, name: str, free: Ints) -> Ints:
    """How much of a resource each node could give to tasks of this class."""
    amounts: Ints = free[table.columns.get(name, UNKNOWN)]
    if name == "gpu":
        amounts = np.minimum(
            free[GPU], free[WHOLE] * WHOLE_GPU if task_class.whole_gpus else free[LARGEST]
        )
    return amounts


def with_nodes(
    table: ScratchTable, cause: Cause, task_class: TaskClass, free: Ints, *, ever: bool = False
) -> Cause:
    """Count the nodes by the first filter that each fails, and name the nearest miss."""
    counts: dict[str, int] = {}
    left = table.exists.copy()

    def rule_out(name: str, passing: NodeMask) -> None:
        if failing := int(np.count_nonzero(left & ~passing)):
            counts[name] = counts.get(name, 0) + failing
        np.logical_and(left, passing, out=left)

    for constraint in task_class.node_constraints.all:
        rule_out(constraint.NAME, constraint.filter(table.labels))
    for row in [] if ever else np.flatnonzero(left & ~table.ready).tolist():
        status = table.state.nodes[table.ids[row]].status
        counts[status], left[row] = counts.get(status, 0) + 1, False
    rule_out("max_tasks", free[TASKS] > 0)
    rule_out("exclusive", free[SHARES] >= dict(table.need(task_class.resources))[SHARES])
    candidates = np.flatnonzero(left)
    short = {}
    for name in sorted(task_class.resources, key=lambda each: each != "gpu"):
        if units := task_class.resources[name]:
            usable = _usable(table, task_class, name, free)
            rule_out(f"short_of_{name}", usable >= units)
            short[name] = (units - usable[candidates]).clip(min=0)
    had_room = left.any()
    rules = None if ever else task_class.neighbours
    for verdict in table.surroundings.verdicts(rules) if rules else ():
        rule_out(verdict.name, verdict.passing)
    cause.nodes = counts
    if len(candidates) and short and not had_room:
        best = int(
            np.argmin(sum(lack / task_class.resources[name] for name, lack in short.items()))
        )
        lacks = {name: int(lack[best]) for name, lack in short.items() if lack[best]}
        cause.nearest = NearestMiss(table.ids[candidates[best]], to_numbers(lacks))
    return cause
