"""Names the selector, taint or label that leaves a task no node, with the values that exist."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from allotd.events.facts import ONLY_USER_LABEL
from allotd.projections.explain.cause import some
from allotd.projections.fit.labels import Mask
from allotd.projections.fit.node_table import NodeTable
from allotd.projections.fit.task_classes import Constraint
from allotd.projections.state.nodes import Node


class Obstacle(NamedTuple):
    """`change` is what would have to happen for the work to start."""

    problem: str
    change: str
    numbers: dict[str, float | str]


def ruling_out_all(table: NodeTable, constraint: Constraint, within: str | None) -> Obstacle | None:
    """The first filter after which no node is left, whatever the nodes' sizes."""
    left = table.exists
    if not left.any():
        return Obstacle("the cluster has no nodes", "a node joins", {})
    selector = iter(constraint.selector)
    for name, passing in table.filters(constraint):
        term = next(selector) if name == "selector" else None
        if not (left & passing).any():
            # A filter that leaves no node by itself is told of all nodes.
            among = left if (table.exists & passing).any() else table.exists
            nodes, which = _nodes(table, among)
            if term:
                return _selector(nodes, which, *term)
            return _other_filter(nodes, which, name, constraint)
        left = left & passing
    if within is not None:
        nodes, which = _nodes(table, left)
        if not any(within in node.labels for node in nodes):
            return Obstacle(
                f"it must stay `within` one {within}, and no {which} has that label; "
                f"{_labels_of(nodes)}",
                "nodes get that label, or the job is submitted with another `within`",
                {"filter": "within", "label": within},
            )
    return None


def _nodes(table: NodeTable, among: Mask) -> tuple[list[Node], str]:
    nodes = [table.state.nodes[table.ids[row]] for row in np.flatnonzero(among).tolist()]
    narrowed = len(nodes) < np.count_nonzero(table.exists)
    return nodes, "node that meets its other constraints" if narrowed else "node"


def _selector(nodes: list[Node], which: str, label: str, wanted: tuple[str, ...]) -> Obstacle:
    values = {node.labels[label] for node in nodes if label in node.labels}
    problem = f"its selector asks for {label}={some(wanted, ' or ')}, and no {which} has that"
    numbers: dict[str, float | str] = {"filter": "selector", "label": label}
    if values:
        problem += f"; the values of {label} are {some(values)}"
        numbers["values"] = some(values)
    else:
        problem += f" label; {_labels_of(nodes)}"
    return Obstacle(
        problem, "such a node joins, or the job is submitted with another selector", numbers
    )


def _other_filter(nodes: list[Node], which: str, name: str, constraint: Constraint) -> Obstacle:
    if name == "taint":
        taints = some(_untolerated(nodes, constraint.tolerations))
        return Obstacle(
            f"every {which} has a taint that it does not tolerate: {taints}",
            "a taint is removed, or the job is submitted with it among its `tolerations`",
            {"filter": name, "values": taints},
        )
    if name == "other_user":
        users = some({node.labels[ONLY_USER_LABEL] for node in nodes})
        own = f"it runs as {constraint.user}" if constraint.user else "its token names no user"
        return Obstacle(
            f"{own}, and every {which} is kept for another user: {users}",
            "an agent runs as root, with `--shared`, or as the job's user",
            {"filter": name, "label": ONLY_USER_LABEL, "values": users},
        )
    problem, change = _PLAIN.get(name, (f"no {{}} passes the filter {name}", "one does"))
    return Obstacle(problem.format(which), change, {"filter": name})


_PLAIN = {
    "old_agent": (
        "it needs a newer agent than any {} has",
        "an agent is upgraded",
    ),
    "no_container_engine": (
        "it names an `image`, and no {} has a container engine",
        "a node has podman or docker, or the job is submitted without an `image`",
    ),
}


def _untolerated(nodes: Iterable[Node], tolerations: tuple[str, ...]) -> set[str]:
    tolerated, taints = set(tolerations), {taint for node in nodes for taint in node.taints}
    return {each for each in taints if tolerated.isdisjoint((each, each.partition("=")[0]))}


def _labels_of(nodes: Iterable[Node]) -> str:
    labels = {label for node in nodes for label in node.labels}
    return f"the labels are {some(labels)}" if labels else "they have no labels"
