"""Placement constraints: which nodes a task may use, whatever their free room.

To add one, subclass `NodeConstraint` or `GangConstraint` and list it in `CONSTRAINTS`, and give it
a check in `audit/constraints.py`. Rules about the tasks of other jobs are in `neighbours.py`.
"""

from allotd.projections.constraints.base import Constraint
from allotd.projections.constraints.gangs import JobMaxPerNode, MaxPerNode, Within
from allotd.projections.constraints.nodes import (
    Affinity,
    AgentVersion,
    Cluster,
    ContainerEngine,
    InPools,
    NodeNames,
    RunsAs,
    Selector,
    Tolerations,
)

# `why` blames the first of these that a node fails.
CONSTRAINTS: tuple[type[Constraint], ...] = (
    Cluster,
    InPools,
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
