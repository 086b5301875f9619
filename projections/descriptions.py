"""A description of each type of event. None shows a task's `env`, which may hold secrets."""

import shlex
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from allotd.events import commands, decisions, facts
from allotd.events.quantities import describe
from allotd.events.record import Record
from allotd.events.steps import StepReported
from allotd.events.times import describe_duration
from allotd.events.users import UserDisabled, UserSignedIn
from allotd.events.windows import WindowOpened
from allotd.projections.state.disruptions import describe_disruptions
from allotd.projections.state.windows import Window, describe_window

Describe = Callable[[Record[Any]], str]
"""Says what happened, in words that follow the name of the subject."""

_VERBS: dict[type, str] = {
    commands.JobCancelled: "cancel",
    commands.JobSignalled: "signal",
    commands.RequeueRequested: "requeue",
}
_NAMED = 4
_TEXT_CHARACTERS = 200

_EVICTIONS: dict[decisions.EvictionRule, str] = {
    "idle": "which wanted the GPUs that it left idle",
    "priority": "which has a higher priority",
    "guarantee": "whose queue was below its guarantee",
    "fair_share": "whose queue was below its fair share",
}
_DISMISSALS = {
    "surplus": "its task has another attempt",
    "drain": "its node is being drained",
    "time_limit": "it reached its time limit",
}
_GIVING_UP = {
    "failed": "it has no retry left",
    "time_limit": "it ran past its time limit",
    "lost": "it was lost with its node",
}


def fixed(text: str) -> Describe:
    """`{}` in the text stands for whoever posted the event."""
    return lambda record: text.format(record.principal)


def without_effect(command: Record[Any], ending: Record[Any]) -> str:
    """For a command that came after the record which ended its subject."""
    return f"{_request(command)}, which had no effect: it had already {_ended(ending.data)}"


def node_registered(record: Record[facts.NodeRegistered]) -> str:
    return f"registered: {_node_fields(record.data)}"


def node_updated(record: Record[facts.NodeUpdated]) -> str:
    usage = record.data.usage
    fields = _join(_node_fields(record.data), usage is not None and f"using {_amounts(usage)}")
    return f"updated: {fields or 'nothing'}"


def node_cordoned(record: Record[commands.NodeCordoned]) -> str:
    return _because(f"cordoned by {record.principal}", record.data.reason)


def node_uncordoned(record: Record[commands.NodeUncordoned]) -> str:
    return _because(f"uncordoned by {record.principal}", record.data.reason)


def node_drained(record: Record[commands.NodeDrained]) -> str:
    data = record.data
    left = data.deadline.instant(record.time) - record.time if data.deadline else None
    deadline = left is not None and f"deadline in {describe_duration(max(left, 0))}"
    return _because(_join(f"drained by {record.principal}", deadline), data.reason)


def allocation_reported(record: Record[facts.AllocationReported]) -> str:
    data = record.data
    owner = f" for job {data.job}" if data.job else ""
    return f"reported on {_location(data)}{owner}: {_amounts(data.resources)}"


def status(record: Record[facts.AllocationStatus | decisions.JobFinished]) -> str:
    return _because(record.data.status, record.data.message)


def allocation_ended(record: Record[facts.AllocationEnded]) -> str:
    data = record.data
    code = f" with exit code {data.exit_code}" if data.exit_code else ""
    return _because(data.outcome + code, data.message or data.reason)


def stop_requested(record: Record[commands.StopRequested]) -> str:
    return f"{record.data.signal} requested by {record.principal}"


def allocation_preempted(record: Record[decisions.AllocationPreempted]) -> str:
    return f"evicted for job {record.data.by}, {_EVICTIONS[record.data.rule]}"


def allocation_dismissed(record: Record[decisions.AllocationDismissed]) -> str:
    return f"told to stop: {_DISMISSALS[record.data.reason]}"


def allocation_given_up(record: Record[decisions.AllocationGivenUp]) -> str:
    return f"its task failed for good: {_GIVING_UP[record.data.cause]}"


def allocation_entered(record: Record[commands.AllocationEntered]) -> str:
    data = record.data
    if data.command:
        return f"{record.principal} ran {_cut(shlex.join(data.command))} in it"
    return f"{record.principal} " + (f"reached its port {data.port}" if data.port else "attached")


def job_cancelled(record: Record[commands.JobCancelled]) -> str:
    return f"cancelled by {record.principal}{_only(record.data)}"


def allocation_moved(record: Record[decisions.AllocationMoved]) -> str:
    return f"told to stop, and move to {record.data.to.node}, to make room for {record.data.by}"


def window_opened(record: Record[WindowOpened]) -> str:
    return f"opened by {record.principal}: {describe_window(Window.of(record))}"


def job_withdrawn(record: Record[commands.JobWithdrawn]) -> str:
    return f"withdrawn: {record.data.message}"


def eviction_refused(record: Record[facts.EvictionRefused]) -> str:
    return f"not evicted: {record.data.message}"


def job_signalled(record: Record[commands.JobSignalled]) -> str:
    return f"sent {record.data.signal} by {record.principal}{_only(record.data)}"


def requeue_requested(record: Record[commands.RequeueRequested]) -> str:
    what = "its failed tasks were requeued" if record.data.failed else "requeued"
    return f"{what} by {record.principal}{_only(record.data)}"


def job_submitted(record: Record[commands.JobSubmitted]) -> str:
    return f"submitted by {record.principal} to queue {record.data.queue}: {_spec(record.data)}"


def job_updated(record: Record[commands.JobUpdated]) -> str:
    data = record.data
    changes = _join(
        data.priority is not None and f"priority {data.priority}",
        data.nice is not None and f"nice {data.nice}",
        data.time_limit and f"time limit {describe_duration(data.time_limit)}",
        data.held is not None and ("held" if data.held else "released"),
        data.indices and f"tasks {data.indices}",
        data.queue and f"queue {data.queue}",
        *(f"new {name}" for name in data.revisions if name != "queue"),
    )
    return _because(f"changed by {record.principal}", changes)


def step_reported(record: Record[StepReported]) -> str:
    step = record.data
    how = f"by signal {step.signal}" if step.signal else f"with exit code {step.exit_code}"
    return f"step {step.step}, {step.name}, " + (f"ended {how}" if step.ended else "runs")


def job_placed(record: Record[decisions.JobPlaced]) -> str:
    return f"placed: {_some(map(_placement, record.data.allocations), '; ')}"


def job_reserved(record: Record[decisions.JobReserved]) -> str:
    data = record.data
    wait = data.starts.timestamp() - record.time if data.starts else None
    start = wait is not None and f"to start in {describe_duration(max(wait, 0))}"
    return _join(f"room reserved {_where(data.slots)}", start)


def job_nominated(record: Record[decisions.JobClaimed]) -> str:
    return f"nominated for the room that evictions free {_where(record.data.slots)}"


def job_released(record: Record[decisions.JobReleased]) -> str:
    return _because("room no longer reserved", record.data.message)


def job_retrying(record: Record[decisions.JobRetrying]) -> str:
    pause = describe_duration(max(record.data.not_before.timestamp() - record.time, 0))
    return f"will retry in {pause}, after failure {record.data.failures}"


def job_requeued(record: Record[decisions.JobRequeued]) -> str:
    return _because("requeued as a whole", record.data.message)


def job_held(record: Record[decisions.JobHeld]) -> str:
    return f"held: {describe_disruptions(record.data.cause)}"


def token_issued(record: Record[decisions.TokenIssued]) -> str:
    data = record.data
    return _join(
        f"token issued by {record.principal}, with the role {data.role}",
        data.user and f"for user {data.user}",
        data.node and f"for node {data.node}",
        data.cluster and f"for cluster {data.cluster}",
    )


def user_signed_in(record: Record[UserSignedIn]) -> str:
    data = record.data
    groups = data.groups and f"in the groups {_some(data.groups)}"
    return _join(f"signed in through {data.issuer or record.principal}", groups)


def user_disabled(record: Record[UserDisabled]) -> str:
    return _because(f"disabled by {record.principal}", record.data.reason)


def clock_stepped(record: Record[decisions.ClockStepped]) -> str:
    seconds = record.data.seconds
    return f"clock stepped {describe_duration(abs(seconds))} {'ahead' if seconds > 0 else 'back'}"


def rules_adopted(record: Record[decisions.RulesAdopted]) -> str:
    return f"follows edition {record.data.edition} of the rules from here on"


def _request(command: Record[Any]) -> str:
    if isinstance(command.data, commands.StopRequested):
        return f"{command.principal} asked to {command.data.signal} it"
    return f"{command.principal} asked to {_VERBS.get(type(command.data), 'change')} it"


def _only(command: commands.TasksCommand) -> str:
    return f", for the tasks {_cut(command.indices)}" if command.indices else ""


def _ended(data: object) -> str:
    match data:
        case decisions.JobFinished(status="succeeded" | "failed" as status):
            return status
        case decisions.JobFinished() | commands.JobCancelled():
            return "been cancelled"
    return "ended"


def _spec(job: commands.JobSubmitted) -> str:
    def group(task: commands.Task) -> str:
        size = f"{task.count} task{'s' * (task.count > 1)} of {_amounts(task.resources)}"
        return f"{size} ({_cut(shlex.join(task.command))})" if task.command else size

    return _join(
        job.name and f"named {job.name}",
        job.user and f"for user {job.user}",
        _some(map(group, job.tasks), "; "),
        job.on_failure == "continue" and "as an array",
        job.max_running and f"at most {job.max_running} running",
        job.min_available != 1 and f"{job.min_available} at once",
        job.pool and f"in the pool {job.pool}",
        job.within and f"within one {job.within}",
        job.priority and f"priority {job.priority}",
        job.nice and f"nice {job.nice}",
        not job.preemptible and "not preemptible",
        job.retries and f"retries {job.retries}",
        job.time_limit and f"time limit {describe_duration(job.time_limit)}",
        job.on_timeout == "requeue" and f"up to {job.max_restarts} restarts",
        job.warning and f"{job.warning.signal} {describe_duration(job.warning.before)} before it",
        job.on_evicted == "fail" and "not to run again if evicted",
        job.after and f"after {_some(job.after)}",
        job.after_any and f"after any end of {_some(job.after_any)}",
        job.after_failed and f"after a failure of {_some(job.after_failed)}",
        job.after_started and f"after the start of {_some(job.after_started)}",
        job.held and "held",
    )


def _node_fields(node: facts.NodeRegistered | facts.NodeUpdated) -> str:
    labels = (f"{name}={_cut(value)}" for name, value in (node.labels or {}).items())
    groups = (_devices(group) for group in node.device_groups or ())
    unhealthy, problem = node.unhealthy_devices, node.health_problem
    return _join(
        node.capacity is not None and (_amounts(node.capacity) if node.capacity else "no capacity"),
        node.labels is not None and f"labels {_some(labels, ' ') or 'none'}",
        node.taints is not None and f"taints {_some(node.taints, ' ') or 'none'}",
        node.heartbeat and f"heartbeat {describe_duration(node.heartbeat)}",
        node.max_tasks is not None and f"at most {node.max_tasks} tasks",
        node.address and f"address {node.address}",
        node.device_groups is not None and f"GPU groups {_some(groups, ' ') or 'none'}",
        unhealthy is not None and f"unhealthy GPUs {_devices(unhealthy) or 'none'}",
        problem is not None and f"health problem {f'({_cut(problem)})' if problem else 'none'}",
    )


def _placement(placement: decisions.Placement) -> str:
    replaces = f", in place of {placement.replaces}" if placement.replaces else ""
    return f"{placement.id} on {_location(placement)}{replaces}"


def _location(where: decisions.Placement | facts.AllocationReported) -> str:
    return f"{where.node} (GPU {_devices(where.devices)})" if where.devices else where.node


def _devices(devices: Iterable[int]) -> str:
    return ",".join(map(str, devices))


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
