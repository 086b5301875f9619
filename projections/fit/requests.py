"""A placement request, and quick upper bounds on where it could fit."""

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from allotd.projections.constraints.base import GangConstraint
from allotd.projections.constraints.labels import NodeMask
from allotd.projections.fit.peers import JobPeers
from allotd.projections.fit.scratch_table import ScratchTable
from allotd.projections.fit.task_classes import TaskClass, task_class_of
from allotd.projections.state.jobs import Job
from allotd.projections.state.totals import Totals, dominant_share

# Sums over many nodes are floats, and may be rounded down.
_JUST_UNDER = 1 - 1e-12


class GroupRequest(NamedTuple):
    """`required` tasks of a group must be placed, and up to `spare` more may be."""

    group: str
    task_class: TaskClass
    required: int
    spare: int


class DomainRoom(NamedTuple):
    """Upper bounds on what each domain can take of a request."""

    total: NDArray[Any]
    """The tasks of each group that it has room for, added up."""
    usable: NDArray[Any]
    """The same, with no group counted for more tasks than it has."""
    enough: NodeMask


class PlacementRequest:
    """What a job asks for at once: one task of `group`, or else all that its minimum lacks.

    Of its `size` tasks, `others` may come from any group.
    """

    def __init__(
        self, table: ScratchTable, job: Job, group: str | None, *, heeds_windows: bool = True
    ) -> None:
        self.table, self.job, self.group = table, job, group
        self._windows = table.windows_against(job) if heeds_windows and table.state.windows else ()
        if group is not None:
            task_class = task_class_of(job, job.groups[group])
            self.parts = [GroupRequest(group, task_class, 1, 0)]
            self.others, self.size = 0, 1
            self.demand: Totals = task_class.resources.units
        else:
            named, self.others = job.shortfall()
            self.parts = []
            for name, each in job.groups.items():
                required = named.get(name, 0)
                spare = each.task.count - job.present(each.counts) - required
                self.parts.append(GroupRequest(name, task_class_of(job, each), required, spare))
            self.size = sum(named.values()) + self.others
            self.demand = job.demand(job.next_tasks())
        self.gang_constraints: list[GangConstraint] = []
        self.domain_label: str | None = None
        if group is None or task_class.gang_constraints:
            constraints = {c: None for p in self.parts for c in p.task_class.gang_constraints}
            self.gang_constraints = [*constraints]
            self.domain_label = next(filter(None, (c.domain_label for c in constraints)), None)
        self.keeps_close = bool(table.state.config.topology) and job.is_gang
        """Whether the config's `topology` bears on it: it is a gang, or a task that joins one."""
        self.follows_peers = self.keeps_close or bool(self.gang_constraints)
        """Whether it matters where the job's other tasks are."""
        self.is_exclusive = "exclusive" in job.job_class.fields and any(
            part.task_class.resources.exclusive for part in self.parts
        )
        self.wasted = 0
        """The effort of the tries that failed."""
        self.unfinished = False
        """A search ran out of effort, so its failure does not mean that there is no room."""
        self.unaffordable = False
        """The room that was found for it would overdraw a budget."""
        self.kept_out = False
        """Windows or rules about other tasks had a part in a search, which may change with them."""

    def widened(self, more: int) -> "PlacementRequest":
        """The same gang with so many of its spare tasks too."""
        wider = PlacementRequest(self.table, self.job, None)
        wider.others, wider.size = self.others + more, self.size + more
        return wider

    @cached_property
    def peers(self) -> JobPeers:
        return JobPeers(self.table, self.job)

    def by_domain(self, amounts: NDArray[Any]) -> NDArray[Any]:
        """The nodes' amounts, summed for each value of the `domain_label`, or over all."""
        label = self.domain_label
        if label is None:
            return np.array([amounts.sum(dtype=np.float64)])
        return self.table.labels.domains(label).sums(amounts)

    def nodes_of(self, domain: int) -> NodeMask | None:
        label = self.domain_label
        return None if label is None else np.equal(self.table.labels.domains(label).numbers, domain)

    def open_domains(self) -> NodeMask:
        """All domains, or the one where the job already has a task."""
        label = self.domain_label
        if label is None:
            return np.ones(1, np.bool_)
        numbers, count = self.table.labels.domains(label)
        anchor = self.peers.anchor
        return np.ones(count, np.bool_) if anchor is None else np.arange(count) == numbers[anchor]

    def room(self, *, empty: bool = False, among: NodeMask | None = None) -> DomainRoom:
        """`among` names the nodes that are in service, and leaves out their unhealthy GPUs."""
        table, by_class, useful = self.table, {}, np.zeros(len(self.table), np.bool_)
        for task_class in dict.fromkeys(part.task_class for part in self.parts):
            room = table.room_for(task_class, empty=empty, healthy=among is not None)
            room = room if among is None else room * among
            by_class[task_class] = self.by_domain(room)
            useful |= room > 0
        rooms = [(part, by_class[part.task_class]) for part in self.parts]
        usable = np.sum(
            [np.minimum(room, part.required + part.spare) for part, room in rooms], axis=0
        )
        if self.parts and (most := self.parts[0].task_class.bounds("").get(None)):
            usable = np.minimum(usable, self.by_domain(useful) * most)
        enough = usable >= self.size
        for part, room in rooms:
            enough &= room >= part.required
        if len(rooms) > 1:
            nodes = (table.exists if empty else table.ready) if among is None else among
            enough &= self.has_totals(table.capacity if empty else table.free, nodes)
        return DomainRoom(np.sum([room for _, room in rooms], axis=0), usable, enough)

    def has_totals(self, free: NDArray[Any], nodes: NodeMask) -> NodeMask:
        """The domains whose nodes together have enough of each resource for the required tasks."""
        required = self.job.demand({part.group: part.required for part in self.parts})
        enough = self.by_domain(nodes) > 0
        for column, units in self.table.in_columns(required):
            enough &= self.by_domain(free[column].clip(min=0) * nodes) >= units * _JUST_UNDER
        return enough

    def could_ever_fit(self) -> bool:
        if self.job.is_too_large:
            return False
        if self.size == 1 and self.domain_label is None:
            return any(
                self.table.room_for(part.task_class, empty=True).any() for part in self.parts
            )
        if not self.others:
            capacity = self.table.state.capacity
            if any(units > capacity.get(name, 0) for name, units in self.demand.items()):
                return False
        return bool(self.room(empty=True).enough.any())

    def allowed(self, part: GroupRequest, domain: NodeMask | None) -> NodeMask:
        allowed = self.table.allowed(part.task_class.node_constraints)
        if domain is not None:
            allowed = allowed & domain
        for constraint in part.task_class.gang_constraints:
            allowed = allowed & constraint.filter(self.table.labels, self.peers, part.group)
        return allowed

    def passing(self, task_class: TaskClass) -> NodeMask | None:
        """The nodes that windows and the rules about other tasks leave. None stands for all."""
        passing = self.table.surroundings.filter(task_class.neighbours)
        if self._windows:
            outside = ~self.table.covered_by([*self._windows])
            return outside if passing is None else passing & outside
        return passing

    def narrowed(self, task_class: TaskClass, allowed: NodeMask) -> NodeMask:
        if (passing := self.passing(task_class)) is None:
            return allowed
        self.kept_out = True
        return allowed & passing

    def open_to(self, part: GroupRequest, domain: NodeMask | None) -> NodeMask:
        """Where its first task could go. What it must be near may come with the gang."""
        allowed, rules = self.allowed(part, domain), part.task_class.neighbours
        return (
            allowed if rules and not rules.may_be_first else self.narrowed(part.task_class, allowed)
        )

    @cached_property
    def hardest_first(self) -> list[GroupRequest]:
        if len(self.parts) == 1:
            return self.parts
        table, ease = self.table, {}
        for task_class in dict.fromkeys(part.task_class for part in self.parts):
            nodes = int(np.count_nonzero(table.room_for(task_class, empty=True)))
            # One that must be near others can only follow them.
            follows = bool(task_class.neighbours and not task_class.neighbours.may_be_first)
            share = dominant_share(task_class.resources, table.state.capacity)
            ease[task_class] = follows, nodes, -share
        return sorted(self.parts, key=lambda part: ease[part.task_class])
