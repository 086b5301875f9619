"""Messages about instances and nodes in allotd's own terms, and the events that they stand for.

Every dialect of such messages converts to and from these structs, never to another dialect.
"""

from collections.abc import Callable, Iterator
from typing import Any, Literal

import msgspec
from msgspec.structs import asdict, replace

from allotd.events import codec
from allotd.events.commands import JobSubmitted, Signal, StopRequested, Task
from allotd.events.data import Data, Strict
from allotd.events.envelope import Event
from allotd.events.errors import Invalid
from allotd.events.facts import (
    AllocationEnded,
    AllocationReported,
    AllocationStatus,
    NodeRegistered,
    NodeRemoved,
    NodeUpdated,
    Outcome,
)
from allotd.events.quantities import NOTHING, Resources

InstanceState = Literal[
    "scheduling",
    "scheduled",
    "starting",
    "running",
    "stopping",
    "destroying",
    "stopped",
    "terminated",
    "crashed",
    "failed",
]
NodeState = Literal["registering", "registered", "unregistering", "unregistered", "failing"]
Report = Callable[[str], None]

EXTENSION = "kudo"
"""The CloudEvents attribute that keeps, as JSON, what an event's data has no field for."""


class Port(Strict, frozen=True):
    source: int = 0
    destination: int = 0


class _Message(Strict, frozen=True, tag_field="message", tag=True):
    pass


class Instance(_Message, frozen=True):
    id: str
    status: InstanceState
    name: str = ""
    image: str = ""
    env: tuple[str, ...] = ()
    limit: Resources | None = None
    usage: Resources | None = None
    ports: tuple[Port, ...] = ()
    address: str = ""


class InstanceStatus(_Message, frozen=True):
    id: str
    status: InstanceState
    description: str = ""
    limit: Resources | None = None
    usage: Resources | None = None


class NodeStatus(_Message, frozen=True):
    id: str
    status: NodeState
    description: str = ""
    limit: Resources | None = None
    usage: Resources | None = None
    instances: tuple[Instance, ...] = ()


class NodeRegistration(_Message, frozen=True):
    id: str


class NodeUnregistration(_Message, frozen=True):
    id: str


class SignalInstruction(_Message, frozen=True):
    instance: Instance
    signal: Signal = "stop"


class Reply(_Message, frozen=True):
    code: int = 0
    description: str = ""
    subnet: str = ""


Message = (
    Instance
    | InstanceStatus
    | NodeStatus
    | NodeRegistration
    | NodeUnregistration
    | SignalInstruction
    | Reply
)

_ACTIVE: dict[InstanceState, Literal["starting", "running", "stopping"]] = {
    "scheduling": "starting",
    "scheduled": "starting",
    "starting": "starting",
    "running": "running",
    "stopping": "stopping",
    "destroying": "stopping",
}
_OUTCOMES: dict[InstanceState, Outcome] = {
    "stopped": "stopped",
    "terminated": "succeeded",
    "crashed": "failed",
    "failed": "failed",
}
_ENDS = {outcome: status for status, outcome in _OUTCOMES.items()}
# Taints, not cordons: they are facts that an agent may post, and the next status lifts them.
_TAINTED: tuple[NodeState, ...] = ("unregistering", "failing")


def to_events(message: Message, node: str | None, is_known: bool, report: Report) -> list[Event]:
    """`node` is where an instance runs, if that is known. `is_known` says that a node exists."""
    if isinstance(message, Reply):
        report("a reply changes nothing, and is dropped")
        return []
    listed: list[Event] = []
    if isinstance(message, NodeStatus):
        for instance in message.instances:
            if instance.limit is None:
                report("`instances` without a resource limit are only stubs, and are dropped")
            else:
                listed += to_events(instance, message.id, False, report)
        message = replace(message, instances=())
    subject = message.instance.id if isinstance(message, SignalInstruction) else message.id
    events = [Event(subject, data) for data in _data(message, node, is_known)]
    _keep_the_rest(message, events, report)
    return events + listed


def _data(message: Message, node: str | None, is_known: bool) -> Iterator[Data]:
    match message:
        case NodeRegistration():
            yield NodeRegistered(NOTHING)
        case NodeUnregistration() | NodeStatus(status="unregistered"):
            yield NodeRemoved()
        case NodeStatus(status=status, limit=limit, usage=usage):
            taints = (status,) if status in _TAINTED else ()
            if is_known or (limit is None and status != "registering"):
                yield NodeUpdated(capacity=limit, taints=taints, usage=usage)
                return
            yield NodeRegistered(limit or NOTHING, taints=taints or None)
            if usage is not None:
                yield NodeUpdated(usage=usage)
        case SignalInstruction(signal=signal):
            yield StopRequested(signal)
        case Instance() if node is None and _ACTIVE.get(message.status) in ("starting", "running"):
            yield JobSubmitted((_task(message),))
        case Instance() | InstanceStatus():
            if node is not None and (message.limit is not None or isinstance(message, Instance)):
                yield AllocationReported(node, message.limit or NOTHING)
            description = getattr(message, "description", "") or None
            if message.status in _OUTCOMES:
                yield AllocationEnded(_OUTCOMES[message.status], message=description)
            else:
                yield AllocationStatus(_ACTIVE[message.status], description, message.usage)


def _task(instance: Instance) -> Task:
    env = dict(variable.partition("=")[::2] for variable in instance.env)
    if len(env) < len(instance.env) or not all("=" in variable for variable in instance.env):
        raise Invalid("each environment variable must be NAME=value, and be set once")
    name, image = instance.name or None, instance.image or None
    return Task(instance.limit or NOTHING, name, image=image, env=env or None)


def _keep_the_rest(message: Message, events: list[Event], report: Report) -> None:
    """Whatever would not come back from the events goes into an extension of the first."""
    [returned] = from_events(events, lambda _: None)
    whole, back = codec.to_plain(message), codec.to_plain(returned)
    # Viewers may not see an environment, and they would see an extension.
    for holder, kept in ((whole, back), (whole.get("instance", {}), {})):
        if "env" not in kept and holder.pop("env", None):
            report("the environment is dropped, as only a job has one")
    rest = {key: whole.get(key) for key in {**back, **whole} if whole.get(key) != back.get(key)}
    if rest:
        events[0].extensions = {EXTENSION: codec.encode(rest).decode()}
    for field, value in rest.items():
        if value and field not in ("message", "status"):
            report(f"`{field}` is dropped from the data, and kept in the extension `{EXTENSION}`")


def from_events(events: list[Event], report: Report) -> Iterator[Message]:
    """Two events in a row make one message where `to_events` would have made them from one."""
    waiting = events[::-1]
    while waiting:
        group = [waiting.pop()]
        if waiting and _continues(group[0], waiting[-1]):
            group.append(waiting.pop())
        yield from _messages(group, report)


def _continues(first: Event, second: Event) -> bool:
    if first.subject != second.subject or second.extensions:
        return False
    if isinstance(first.data, NodeRegistered) and isinstance(second.data, NodeUpdated):
        return second.data == NodeUpdated(usage=second.data.usage)
    is_state = isinstance(second.data, AllocationStatus | AllocationEnded)
    return is_state and isinstance(first.data, AllocationReported)


def _messages(group: list[Event], report: Report) -> Iterator[Message]:
    """Each field is taken out of `left` as it is used. What remains there is dropped."""
    first, subject = group[0], group[0].subject
    left = {key: value for event in group for key, value in _set_fields(event.data).items()}
    messages: list[Message]
    match first.data:
        case NodeRegistered() | NodeUpdated():
            taints = left.get("taints", ())
            tainted = [state for state in _TAINTED if state in taints]
            status: NodeState = tainted[0] if tainted else "registered"
            if set(taints) <= {status}:
                left.pop("taints", None)
            limit, usage = left.pop("capacity", None), left.pop("usage", None)
            messages = [NodeStatus(subject, status, "", limit, usage)]
        case NodeRemoved():
            messages = [NodeStatus(subject, "unregistered")]
        case StopRequested():
            messages = [SignalInstruction(Instance(subject, "running"), left.pop("signal", "stop"))]
        case JobSubmitted():
            tasks = left.pop("tasks")
            ids = [f"{subject}/{name}" for name in first.data.task_names()]
            ids = ids if len(tasks) > 1 else [subject]
            messages = [_instance(id, task, left) for id, task in zip(ids, tasks, strict=True)]
        case AllocationReported() | AllocationStatus() | AllocationEnded():
            outcome, active = left.pop("outcome", None), left.pop("status", "running")
            state = _ENDS[outcome] if outcome else active
            limit, usage = left.pop("resources", None), left.pop("usage", None)
            if limit is None or "message" in left:
                messages = [InstanceStatus(subject, state, left.pop("message", ""), limit, usage)]
            else:
                messages = [Instance(subject, state, limit=limit, usage=usage)]
        case _:
            report(f"{first.type} has no counterpart, and is dropped")
            return
    for field in (*left, *(["time"] if first.time else [])):
        report(f"`{field}` of {first.type} has no counterpart, and is dropped")
    yield from (_restore(message, first) for message in messages)


def _instance(id: str, task: Task, left: dict[str, Any]) -> Instance:
    carried = ("name", "image", "env", "resources")
    left.update({key: value for key, value in _set_fields(task).items() if key not in carried})
    env = tuple(f"{name}={value}" for name, value in (task.env or {}).items())
    return Instance(id, "scheduling", task.name or "", task.image or "", env, task.resources)


def _restore(message: Message, event: Event) -> Message:
    if not (rest := (event.extensions or {}).get(EXTENSION)):
        return message
    try:
        merged = codec.to_plain(message) | msgspec.json.decode(str(rest), type=dict[str, Any])
    except (msgspec.MsgspecError, RecursionError):
        raise Invalid(f"the extension `{EXTENSION}` is not a JSON object") from None
    given = {key: value for key, value in merged.items() if value is not None}
    restored: Message = codec.convert(given, Message)  # type: ignore[arg-type]
    return restored


def _set_fields(struct: Strict) -> dict[str, Any]:
    written = codec.to_plain(struct)
    return {key: value for key, value in asdict(struct).items() if key in written}
