"""Chooses how many nodes a job takes, and its share of each, from the nodes that there are."""

import math
from bisect import bisect_left
from functools import cache

from allotd.daemon.clients.slurm.amounts import tres
from allotd.daemon.clients.slurm.answers import NodeType
from allotd.events import limits
from allotd.events.errors import Invalid
from allotd.events.slurm.shape import Shape, Share


def shares_for(shape: Shape, types: list[NodeType]) -> list[Share]:
    """The fewest nodes that will do, as Slurm takes. The larger shares come first."""

    @cache
    def nodes_for(tasks: int, gpus: int) -> int:
        share = shape.share(tasks, gpus)
        return sum(each["count"] for each in types if fits(share, each))

    def nodes_for_one_of(nodes: int) -> int:
        tasks = math.ceil((shape.tasks or nodes) / nodes)
        return nodes_for(tasks, math.ceil(shape.gpus / nodes))

    least, most = shape.nodes or (1, shape.tasks or shape.gpus or 1)
    most = least if shape.is_moldable else most
    if shape.nodes and not shape.fixes_nodes:
        most = max(most, shape.tasks or 0)
    if least > limits.GANG_TASKS:
        raise Invalid(f"a job has at most {limits.GANG_TASKS:,} nodes")
    for nodes in range(least, min(most, sum(each["count"] for each in types)) + 1):
        if nodes_for_one_of(nodes) >= nodes:
            return shape.spread(nodes)
    if uneven := _by_size(shape, types, least, most):
        return uneven
    # It waits for more nodes of a kind that there is.
    if shape.nodes and nodes_for_one_of(least):
        return shape.spread(least)
    needs = tres(shape.spread(least)[0].amounts, billed=False)
    cause = f"{least} node(s) with {','.join(needs)} among those that it may use"
    raise Invalid(f"Requested node configuration is not available: it needs {cause}")


def most_nodes(shape: Shape, types: list[NodeType], least: list[Share]) -> int:
    """For a job that takes what there is room for. Each node gets the share of the first."""
    there = sum(kind["count"] for kind in types if fits(least[0], kind))
    return max(min((shape.nodes or (0, 0))[1], there, limits.GANG_TASKS), len(least))


def fits(share: Share, kind: NodeType) -> bool:
    return all(kind["capacity"].get(name, 0) >= amount for name, amount in share.amounts.items())


def _by_size(shape: Shape, types: list[NodeType], least: int, most: int) -> list[Share]:
    """Fills the largest nodes, for tasks that fit only if they are spread unevenly."""
    left = shape.tasks or 0
    if shape.gpus and not shape.gpus_per_task:
        return []
    counts = range(1, (shape.tasks_per_node or left) + 1)
    sizes = [
        (bisect_left(counts, True, key=lambda n: not fits(shape.share(n), kind)), kind["count"])
        for kind in types
    ]
    taken: list[int] = []
    for room in (room for room, count in sorted(sizes, reverse=True) for _ in range(count)):
        if left and room and len(taken) < most:
            taken.append(min(room, left - max(least - len(taken) - 1, 0)))
            left -= taken[-1]
    return [] if left else [shape.share(tasks) for tasks in taken]
