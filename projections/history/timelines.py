"""Which records belong to the history of a job, node or allocation."""

from collections import Counter
from collections.abc import Iterable
from datetime import datetime
from typing import Any, Literal

from msgspec import Struct
from msgspec.structs import replace

from allotd.events import commands, decisions, facts
from allotd.events.record import Record

Kind = Literal["job", "node", "allocation"]

LATE_SECONDS = 1.0
"""An event that took less than this to be logged is on time."""

NODE_DISRUPTIONS = (decisions.NodeLost, facts.NodeRemoved, commands.NodeDrained)
"""The events of a node that affect its allocations."""
_JOB_DISRUPTIONS = (commands.TasksCommand, decisions.JobFinished, decisions.JobRequeued)
_JOB_ENDINGS = (decisions.JobFinished.TYPE, commands.JobCancelled.TYPE)
NO_EFFECT_AFTER = {
    commands.JobCancelled.TYPE: _JOB_ENDINGS,
    commands.JobUpdated.TYPE: _JOB_ENDINGS,
    commands.JobSignalled.TYPE: _JOB_ENDINGS,
    commands.StopRequested.TYPE: (facts.AllocationEnded.TYPE,),
}
"""The commands that have no effect once the log has one of these types about their subject."""
_ONLY_USAGE = facts.NodeUpdated()


class Named(Struct, gc=False):
    kind: Kind
    id: str


class StoryLine(Struct, gc=False):
    """`late` is how many seconds after its `time` the event was logged, or null if on time.

    `about` is the kind of its subject, and `related` has a few other things that it concerns.
    """

    seq: int
    time: datetime
    recorded: datetime
    late: float | None
    type: str
    subject: str
    source: str
    principal: str
    text: str
    data: dict[str, Any]
    about: str = ""
    related: list[Named] = []


class Timeline:
    """Filters records in the log's order. The caller may skip those that can't belong.

    `allocations` are those already known to belong, so that an end that arrived before its report
    is included.
    """

    def __init__(self, kind: Kind, id: str, allocations: Iterable[str] = ()) -> None:
        self.kind, self.id = kind, id
        self.allocations = set(allocations)
        self.subjects = {id, *self.allocations}
        """A record can belong only if it has one of these subjects, or mentions the `id`."""
        self._job: str | None = None
        self._index: int | None = None
        self._nodes: dict[str, str] = {}
        self._reported: dict[str, float] = {}
        self._residents: Counter[str] = Counter()
        self._last_said: dict[str, object] = {}

    def select(self, record: Record[Any]) -> Record[Any] | None:
        """The record if it belongs, with a gang's placement cut down to the members that do."""
        data = record.data
        if isinstance(data, decisions.JobPlaced):
            return self._placed(record)
        if data.ABOUT == "allocation":
            return record if self._about_allocation(record) else None
        if (data.ABOUT, record.subject) == (self.kind, self.id):
            measures = isinstance(data, facts.NodeUpdated) and data.usage is not None
            return None if measures and replace(data, usage=None) == _ONLY_USAGE else record
        if isinstance(data, NODE_DISRUPTIONS) and self.kind != "node":
            return record if self._residents[record.subject] else None
        if isinstance(data, _JOB_DISRUPTIONS) and self.kind == "allocation":
            chosen = data.chosen if isinstance(data, commands.TasksCommand) else None
            spares_running = isinstance(data, commands.RequeueRequested) and data.failed
            if spares_running or (chosen and self._index not in chosen):
                return None
            return record if record.subject == self._job and self._nodes.get(self.id) else None
        return None

    def _placed(self, record: Record[decisions.JobPlaced]) -> Record[Any] | None:
        ours = []
        for each in record.data.allocations:
            names = {"job": record.subject, "node": each.node, "allocation": each.id}
            if names[self.kind] == self.id:
                self._arrive(each.id, each.node, record.subject)
                self._index = each.index
                ours.append(each)
            elif self.kind == "allocation" and each.replaces == self.id:
                ours.append(each)
        return replace(record, data=decisions.JobPlaced(tuple(ours))) if ours else None

    def _about_allocation(self, record: Record[Any]) -> bool:
        id, data = record.subject, record.data
        ours = id in self.allocations
        match data:
            case facts.AllocationReported():
                named = {"job": data.job, "node": data.node, "allocation": id}[self.kind]
                ours = ours or named == self.id
                if ours and record.time >= self._reported.get(id, 0):
                    self._reported[id] = record.time
                    self._arrive(id, data.node, data.job)
                    if self.kind == "node" and data.node != self.id:
                        self._leave(id)
            case facts.AllocationStatus():
                if not ours or self.kind == "node":
                    return False
                # A status that only brings new measurements is left out.
                said, self._last_said[id] = self._last_said.get(id), (data.status, data.message)
                return said != self._last_said[id]
            case facts.AllocationEnded() if ours:
                self._leave(id)
            case decisions.AllocationPreempted() | decisions.AllocationMoved():
                return ours or (self.kind, self.id) == ("job", data.by)
            case decisions.AllocationArchived() if ours:
                self._leave(id)
                return self.kind == "allocation"
        return ours

    def _arrive(self, allocation: str, node: str, job: str | None) -> None:
        self._track_node(allocation, node)
        self.allocations.add(allocation)
        self.subjects.update((allocation, node))
        if job and self.kind == "allocation":
            self._job = job
            self.subjects.add(job)

    def _leave(self, allocation: str) -> None:
        self._track_node(allocation, "")
        # Ended allocations are forgotten, or a node's long history would keep them all in memory.
        if self.kind == "node":
            self.allocations.discard(allocation)
            self._reported.pop(allocation, None)
            del self._nodes[allocation]
            if allocation != self.id:
                self.subjects.discard(allocation)

    def _track_node(self, allocation: str, node: str) -> None:
        """Track which node an allocation is on. Once it has left, that is "" for good."""
        former = self._nodes.get(allocation)
        if former != "":
            self._residents[former or ""] -= 1
            self._residents[node] += 1
            self._nodes[allocation] = node
