"""Why the nodes have no room for it now."""

import numpy as np

from allotd.events.quantities import WHOLE_GPU, describe, to_number, to_numbers
from allotd.projections.explain.cause import Cause, count, size, some
from allotd.projections.fit.feasibility import most_that_fit
from allotd.projections.fit.gangs import Member, Party
from allotd.projections.fit.labels import Mask
from allotd.projections.fit.node_table import GPU, LARGEST, TASKS, UNKNOWN, WHOLE, Ints, NodeTable
from allotd.projections.fit.task_classes import Shape
from allotd.projections.views import NearestMiss


def out_of_service(party: Party) -> Cause:
    """For work that needs nodes which are cordoned, draining or lost."""
    table, cause = party.table, short_of_room(party)
    useful = np.zeros(len(table), np.bool_)
    for shape in {member.shape for member in party.members}:
        useful |= table.room_for(shape, empty=True) > 0
    away = some([table.ids[row] for row in np.flatnonzero(useful & ~table.ready)])
    cause.message += f". It can't start until a node that is out of service returns: {away}"
    return cause


def _gang(party: Party, problem: str, room: int) -> Cause:
    within = f" within one {party.job.spec.within}" if party.job.spec.within else ""
    fewer = f": at most {room} fit" if room < party.size else ""
    message = f"It needs {count(party.size, 'task')} placed together{within}, and {problem}{fewer}"
    return Cause("gang", message, {"wanted": party.size, "room": min(room, party.size)})


def short_of_room(party: Party) -> Cause:
    table = party.table
    rooms = [(m, table.room_for(m.shape)) for m in party.members if m.required or m.spare]
    stuck = [
        member for member, room in rooms if not room.any() and (member.required or party.size == 1)
    ]
    if not stuck and any(room.any() for _, room in rooms):
        if party.size > 1:
            cause = _gang(party, "there is no such room now", most_that_fit(party, empty=False))
        else:
            cause = Cause(
                "resources", "Its `within` or `max_per_node` rules out each node with room"
            )
        return with_nodes(table, cause, rooms[0][0].shape, table.free)
    member = stuck[0] if stuck else rooms[0][0]
    return with_nodes(table, _no_node(table, member), member.shape, table.free)


def _no_node(table: NodeTable, member: Member) -> Cause:
    wants = member.shape.resources
    allowed = table.allowed(member.shape.constraint)
    if not allowed.any():
        return Cause("resources", "Every node that it may use is cordoned, draining or lost")
    free = {
        name: table.free[table.columns[name]][allowed].clip(min=0) for name in wants if wants[name]
    }
    totals = {name: sum(amounts.tolist()) for name, amounts in free.items()}
    free_words = "free and unreserved" if any(allowed[row] for row in table.kept) else "free"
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
        name: int(_usable(table, member.shape, name, table.free)[allowed].max()) for name in free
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


def _usable(table: NodeTable, shape: Shape, name: str, free: Ints) -> Ints:
    """How much of a resource each node could give this shape."""
    amounts: Ints = free[table.columns.get(name, UNKNOWN)]
    if name == "gpu":
        amounts = np.minimum(
            free[GPU], free[WHOLE] * WHOLE_GPU if shape.whole_gpus else free[LARGEST]
        )
    return amounts


def with_nodes(
    table: NodeTable, cause: Cause, shape: Shape, free: Ints, *, ever: bool = False
) -> Cause:
    """Count the nodes by the first filter that each fails, and name the nearest miss."""
    counts: dict[str, int] = {}
    left = table.exists.copy()

    def rule_out(name: str, passing: Mask) -> None:
        if failing := int(np.count_nonzero(left & ~passing)):
            counts[name] = counts.get(name, 0) + failing
        np.logical_and(left, passing, out=left)

    for name, passing in table.filters(shape.constraint):
        rule_out(name, passing)
    for row in [] if ever else np.flatnonzero(left & ~table.ready).tolist():
        status = table.state.nodes[table.ids[row]].status
        counts[status], left[row] = counts.get(status, 0) + 1, False
    rule_out("max_tasks", free[TASKS] > 0)
    candidates = np.flatnonzero(left)
    short = {}
    for name in sorted(shape.resources, key=lambda each: each != "gpu"):
        if units := shape.resources[name]:
            usable = _usable(table, shape, name, free)
            rule_out(f"short_of_{name}", usable >= units)
            short[name] = (units - usable[candidates]).clip(min=0)
    cause.nodes = counts
    if len(candidates) and short and not left.any():
        best = int(np.argmin(sum(lack / shape.resources[name] for name, lack in short.items())))
        lacks = {name: int(lack[best]) for name, lack in short.items() if lack[best]}
        cause.nearest = NearestMiss(table.ids[candidates[best]], to_numbers(lacks))
    return cause
