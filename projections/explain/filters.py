"""Finds the constraint that leaves a task no node."""

import numpy as np

from allotd.projections.constraints.base import Constraint, Obstacle
from allotd.projections.constraints.labels import NodeMask
from allotd.projections.fit.node_table import NodeTable
from allotd.projections.fit.task_classes import TaskClass


def node_obstacle(table: NodeTable, task_class: TaskClass) -> Obstacle | None:
    """The first node constraint after which no node is left, whatever the nodes' sizes."""
    left = table.exists
    if not left.any():
        return Obstacle("the cluster has no nodes", "a node joins", {})
    for constraint in task_class.node_constraints.all:
        passing = constraint.filter(table.labels)
        if not (left & passing).any():
            # If it rules out every node by itself, the earlier constraints are beside the point.
            among = left if (table.exists & passing).any() else table.exists
            return _explain(table, constraint, among)
        left = left & passing
    return None


def gang_obstacle(table: NodeTable, task_class: TaskClass) -> Obstacle | None:
    """The first gang constraint that none of the allowed nodes can meet."""
    allowed = table.allowed(task_class.node_constraints, ever=True)
    found = (_explain(table, each, allowed) for each in task_class.gang_constraints)
    return node_obstacle(table, task_class) or next(filter(None, found), None)


def _explain(table: NodeTable, constraint: Constraint, among: NodeMask) -> Obstacle | None:
    nodes = [table.state.nodes[table.ids[row]] for row in np.flatnonzero(among).tolist()]
    narrowed = len(nodes) < np.count_nonzero(table.exists)
    return constraint.explain(
        nodes, "node that meets its other constraints" if narrowed else "node"
    )
