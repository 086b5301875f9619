"""Records in plain words. A task's `env` is never among them."""

import shlex
from collections.abc import Iterable, Mapping
from typing import Any

from allotd.events import commands, decisions, facts
from allotd.events.config import Config
from allotd.events.quantities import describe
from allotd.events.record import Record
from allotd.events.times import describe_duration
from allotd.projections.state.disruptions import describe_disruptions

_NAMED = 4
_TEXT_CHARACTERS = 200

_PLAIN: dict[type, str] = {
    decisions.JobAdmitted: "admitted",
    decisions.JobArchived: "archived",
    decisions.AllocationArchived: "archived",
    decisions.NodeLost: "lost: its heartbeats stopped",
    decisions.NodeArchived: "archived",
    decisions.NodeReturned: "heard from again",
    facts.NodeRemoved: "removed",
}
_EVICTIONS: dict[decisions.EvictionRule, str] = {
    "priority": "which has a higher priority",
    "guarantee": "whose queue was below its guarantee",
    "fair_share": "whose queue was below its fair share",
}
_DISMISSALS = {"surplus": "its task has another attempt", "drain": "its node is being drained"}


def tell(record: Record[Any], ending: Record[Any] | None = None) -> str:
    """What happened, as words that follow the subject's name.

    `ending` is the record that had ended the subject before this command about it came.
    """
    data = record.data
    if ending:
        return f"{_request(record)}, which had no effect: it had already {_ended(ending.data)}"
    if type(data) in _PLAIN:
        return _PLAIN[type(data)]
    tellers = {"job": _job, "node": _node, "allocation": _allocation}
    return tellers.get(data.ABOUT, _cluster)(data, record) or record.type


def _request(command: Record[Any]) -> str:
    if isinstance(command.data, commands.StopRequested):
        return f"{command.principal} asked to {command.data.signal} it"
    verb = "cancel" if isinstance(command.data, commands.JobCancelled) else "change"
    return f"{command.principal} asked to {verb} it"


def _ended(data: object) -> str:
    match data:
        case decisions.JobFinished(status="succeeded" | "failed" as status):
            return status
        case decisions.JobFinished() | commands.JobCancelled():
            return "been cancelled"
    return "ended"


def _job(data: object, record: Record[Any]) -> str | None:
    match data:
        case commands.JobSubmitted():
            return f"submitted by {record.principal} to queue {data.queue}: {_spec(data)}"
        case commands.JobUpdated():
            changes = _join(
                data.priority is not None and f"priority {data.priority}",
                data.time_limit and f"time limit {describe_duration(data.time_limit)}",
                data.held is not None and ("held" if data.held else "released"),
            )
            return _because(f"changed by {record.principal}", changes)
        case commands.JobCancelled():
            return f"cancelled by {record.principal}"
        case decisions.JobPlaced():
            return f"placed: {_some(map(_placement, data.allocations), '; ')}"
        case decisions.JobReserved():
            wait = data.starts.timestamp() - record.time if data.starts else None
            start = wait is not None and f"to start in {describe_duration(max(wait, 0))}"
            return _join(f"room reserved {_where(data.slots)}", start)
        case decisions.JobClaimed():
            return f"claimed the room that evictions free {_where(data.slots)}"
        case decisions.JobReleased():
            return _because("room no longer held", data.message)
        case decisions.JobRetrying():
            pause = describe_duration(max(data.not_before.timestamp() - record.time, 0))
            return f"will retry in {pause}, after failure {data.failures}"
        case decisions.JobRequeued():
            return _because("waits again whole", data.message)
        case decisions.JobHeld():
            return f"held: {describe_disruptions(data.cause)}"
        case decisions.JobFinished():
            return _because(data.status, data.message)
    return None


def _node(data: object, record: Record[Any]) -> str | None:
    match data:
        case facts.NodeRegistered():
            return f"registered: {_node_fields(data)}"
        case facts.NodeUpdated():
            return f"updated: {_node_fields(data) or 'nothing'}"
        case commands.NodeCordoned():
            return _because(f"cordoned by {record.principal}", data.reason)
        case commands.NodeUncordoned():
            return _because(f"uncordoned by {record.principal}", data.reason)
        case commands.NodeDrained():
            left = data.deadline.instant(record.time) - record.time if data.deadline else None
            deadline = left is not None and f"deadline in {describe_duration(max(left, 0))}"
            return _because(_join(f"drained by {record.principal}", deadline), data.reason)
    return None


def _allocation(data: object, record: Record[Any]) -> str | None:
    match data:
        case facts.AllocationReported():
            owner = f" for job {data.job}" if data.job else ""
            return f"reported on {_spot(data)}{owner}: {_amounts(data.resources)}"
        case facts.AllocationStatus():
            return _because(data.status, data.message)
        case facts.AllocationEnded():
            code = f" with exit code {data.exit_code}" if data.exit_code else ""
            return _because(data.outcome + code, data.message or data.reason)
        case commands.StopRequested():
            return f"{data.signal} requested by {record.principal}"
        case decisions.AllocationPreempted():
            return f"evicted for job {data.by}, {_EVICTIONS[data.rule]}"
        case decisions.AllocationDismissed():
            return f"told to stop: {_DISMISSALS[data.reason]}"
    return None


def _cluster(data: object, record: Record[Any]) -> str | None:
    match data:
        case Config():
            return f"config replaced by {record.principal}"
        case decisions.TokenIssued():
            return f"token issued by {record.principal}, with the role {data.role}"
        case decisions.TokenRevoked():
            return f"token revoked by {record.principal}"
        case decisions.ClockStepped(seconds=seconds):
            way = "ahead" if seconds > 0 else "back"
            return f"clock stepped {describe_duration(abs(seconds))} {way}"
        case decisions.RulesAdopted():
            return f"follows edition {data.edition} of the rules from here on"
    return None


def _spec(job: commands.JobSubmitted) -> str:
    def group(task: commands.Task) -> str:
        size = f"{task.count} task{'s' * (task.count > 1)} of {_amounts(task.resources)}"
        return f"{size} ({_cut(shlex.join(task.command))})" if task.command else size

    return _join(
        _some(map(group, job.tasks), "; "),
        job.min_available != 1 and f"{job.min_available} at once",
        job.priority and f"priority {job.priority}",
        job.time_limit and f"time limit {describe_duration(job.time_limit)}",
        job.after and f"after {_some(job.after)}",
        job.held and "held",
    )


def _node_fields(node: facts.NodeRegistered | facts.NodeUpdated) -> str:
    labels = (f"{name}={_cut(value)}" for name, value in (node.labels or {}).items())
    return _join(
        node.capacity is not None and _amounts(node.capacity),
        node.labels is not None and f"labels {_some(labels, ' ') or 'none'}",
        node.taints is not None and f"taints {_some(node.taints, ' ') or 'none'}",
        node.heartbeat and f"heartbeat {describe_duration(node.heartbeat)}",
        node.max_tasks is not None and f"at most {node.max_tasks} tasks",
        node.address and f"address {node.address}",
    )


def _placement(placement: decisions.Placement) -> str:
    replaces = f", in place of {placement.replaces}" if placement.replaces else ""
    return f"{placement.id} on {_spot(placement)}{replaces}"


def _spot(where: decisions.Placement | facts.AllocationReported) -> str:
    devices = ",".join(map(str, where.devices))
    return f"{where.node} (GPU {devices})" if devices else where.node


def _where(slots: Iterable[decisions.Slot]) -> str:
    nodes = _some(dict.fromkeys(slot.node for slot in slots))
    return f"on {nodes}" if nodes else "under its queue's max"


def _amounts(resources: Mapping[str, int]) -> str:
    return _join(*(describe(*amount) for amount in resources.items())) or "nothing"


def _some(names: Iterable[str], separator: str = ", ") -> str:
    every = list(names)
    more = f" and {len(every) - _NAMED:,} more" if len(every) > _NAMED else ""
    return separator.join(every[:_NAMED]) + more


def _join(*parts: object) -> str:
    return ", ".join(str(part) for part in parts if part)


def _because(what: str, cause: str | None) -> str:
    return f"{what}: {_cut(cause)}" if cause else what


def _cut(text: str) -> str:
    return text if len(text) <= _TEXT_CHARACTERS else f"{text[:_TEXT_CHARACTERS]}..."
