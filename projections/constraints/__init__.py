"""Placement constraints: which nodes a task may use, whatever their free room.

To add one, subclass `NodeConstraint` or `GangConstraint` and list it in `CONSTRAINTS`.
"""

from allotd.projections.constraints.base import Constraint
from allotd.projections.constraints.gangs import JobMaxPerNode, MaxPerNode, Within
from allotd.projections.constraints.nodes import (
    Affinity,
    AgentVersion,
    ContainerEngine,
    NodeNames,
    RunsAs,
    Selector,
    Tolerations,
)

# `why` blames the first of these that a node fails.
CONSTRAINTS: tuple[type[Constraint], ...] = (
    Selector,
    Affinity,
    NodeNames,
    Tolerations,
    ContainerEngine,
    AgentVersion,
    RunsAs,
    Within,
    MaxPerNode,
    JobMaxPerNode,
)
