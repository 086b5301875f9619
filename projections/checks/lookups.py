"""What a commit must know that is only in the store: earlier events, and archived subjects."""

from dataclasses import dataclass, field
from typing import Any, get_args

from allotd.events.commands import Dependency, JobSubmitted, JobUpdated
from allotd.events.data import Data, Fact
from allotd.events.decisions import (
    AllocationArchived,
    JobArchived,
    JobOutcome,
    NodeArchived,
)
from allotd.events.envelope import Event
from allotd.events.facts import AllocationReported
from allotd.events.record import Archived, Record, Removal
from allotd.projections.state.identities import Identity


@dataclass(slots=True)
class Lookups:
    logged: dict[tuple[str, str], Record[Any]] = field(default_factory=dict)
    jobs: dict[str, JobOutcome] = field(default_factory=dict)
    unstarted: set[str] = field(default_factory=set)
    allocations: set[str] = field(default_factory=set)
    summaries: dict[str, AllocationArchived] = field(default_factory=dict)
    nodes: dict[str, Removal] = field(default_factory=dict)
    owners: dict[str, Identity] = field(default_factory=dict)
    """The owners of the archived jobs that the batches want to change."""

    def learn(self, subject: str, data: Data) -> None:
        if isinstance(data, JobArchived):
            # Earlier editions let a job succeed without its cancelled tasks, and said so.
            is_partial = data.status == "succeeded" and data.cancelled and data.message
            self.jobs[subject] = "cancelled" if is_partial else data.status
            if data.started is None:
                self.unstarted.add(subject)
        elif isinstance(data, AllocationArchived):
            self.summaries[subject] = data
            if data.final:
                self.allocations.add(subject)
        elif isinstance(data, NodeArchived):
            self.nodes[subject] = Removal(data.removed, data.source, data.id)

    def note_for(self, event: Event) -> Archived | None:
        """The facts to store in the event's record, so that replay can apply it without reading the
        store.
        """
        if not (self.jobs or self.allocations or self.nodes):
            return None
        gone = event.data.ABOUT == "allocation" and event.subject in self.allocations
        jobs = {job: self.jobs[job] for job in other_jobs_named(event.data) if job in self.jobs}
        nodes = {node: self.nodes[node] for node in nodes_named(event) if node in self.nodes}
        unstarted = tuple(job for job in jobs if job in self.unstarted)
        return Archived(gone, jobs, nodes, unstarted) if gone or jobs or nodes else None


def nodes_named(event: Event) -> tuple[str, ...]:
    if isinstance(event.data, AllocationReported):
        return (event.data.node,)
    return (event.subject,) if event.data.ABOUT == "node" and isinstance(event.data, Fact) else ()


def other_jobs_named(data: Data) -> tuple[str, ...]:
    if isinstance(data, JobSubmitted):
        return tuple(job for _, job in data.dependencies())
    if isinstance(data, JobUpdated):
        return tuple(job for kind in get_args(Dependency) for job in getattr(data, kind) or ())
    return (data.job,) if isinstance(data, AllocationReported) and data.job else ()
