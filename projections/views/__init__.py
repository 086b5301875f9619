"""What readers see. Amounts are plain cores, bytes and devices, and an absent one is zero."""

from datetime import datetime
from typing import Generic, Literal, TypeVar

from msgspec import UNSET, Struct, UnsetType

from allotd.events.commands import EarlyWarning, Task
from allotd.events.decisions import EvictionRule, Role
from allotd.events.pods import Pods
from allotd.projections.state.lifecycles import AllocationState, JobStatus, NodeStatus

T = TypeVar("T")

Amounts = dict[str, float]
Reason = Literal[
    "queue_max",
    "no_node_fits",
    "resources",
    "fragmentation",
    "gang",
    "reserved",
    "dependency",
    "held",
    "preempting",
    "max_running",
    "not_before",
    "neighbours",
    "window",
    "budget",
    "retrying",
    "lost",
]
Standing = Literal["below_guarantee", "borrowing", "at_max", "over_max"]


class Page(Struct, Generic[T]):
    """Part of a list. Ask again with `after=next` until `next` is null."""

    items: list[T]
    next: str | int | None


class ClusterView(Struct):
    seq: int
    nodes: dict[NodeStatus, int]
    jobs: dict[JobStatus, int]
    allocations: dict[AllocationState, int]
    capacity: Amounts
    allocated: Amounts
    occupied: Amounts
    available: Amounts
    parked: int
    settled: bool
    recorded: datetime | None


class ClockView(Struct):
    """`lead` is how many seconds the log's `time` is ahead of the daemon's system clock."""

    time: datetime
    lead: float


class DeviceView(Struct):
    """One GPU. Its amounts are shares of 1."""

    index: int
    allocated: float
    occupied: float
    available: float
    allocations: list[str]
    healthy: bool = True


class NodeView(Struct):
    id: str
    status: NodeStatus
    reason: str | None
    capacity: Amounts
    allocated: Amounts
    occupied: Amounts
    available: Amounts
    overcommitted: bool
    labels: dict[str, str]
    taints: tuple[str, ...]
    devices: list[DeviceView]
    usage: Amounts
    heartbeat: float | None
    max_tasks: int
    address: str | None
    device_groups: tuple[tuple[int, ...], ...] = ()
    health_problem: str | None = None
    old_agent: bool = False
    """Its agent speaks an earlier protocol, so it keeps its tasks but gets no new ones."""


class WindowView(Struct):
    """`nodes` are those that it covers now. Without a `queue` it is for maintenance."""

    name: str
    start: datetime
    end: datetime | None
    queue: str | None
    selector: dict[str, str | tuple[str, ...]] | None
    nodes: list[str]


class Eviction(Struct):
    """An allocation was stopped to make room for the job `by`."""

    allocation: str
    by: str
    rule: EvictionRule
    time: datetime


class AllocationView(Struct):
    """`cause` says why it was stopped, or how it failed. From `cpu_seconds` on is what it used."""

    id: str
    node: str | None
    job: str | None
    task: str | None
    index: int | None
    resources: Amounts
    devices: tuple[int, ...]
    status: AllocationState
    started: datetime | None
    ended: datetime | None
    exit_code: int | None
    message: str | None
    static: bool = False
    usage: Amounts = {}
    evicted: Eviction | None = None
    cause: str | None = None
    restarts: int = 0
    number: int | None = None
    cpu_seconds: float | None = None
    peak_memory: float | None = None
    gpu_seconds: float | None = None
    peak_gpu_memory: float | None = None
    pod: str | None = None
    """The pod's namespace and name in Kubernetes."""
    checkpointed: datetime | None = None
    idle_since: datetime | None = None
    """It is set once its GPUs have been idle for its queue's `idle_timeout`."""
    steps: int = 0
    """One more than the highest number of its steps in the log."""
    step_status: int = 0
    """The highest of their wait statuses: an exit code times 256, or a signal."""


class TaskCounts(Struct):
    total: int
    waiting: int
    active: int
    succeeded: int
    failed: int = 0
    cancelled: int = 0


class Forecast(Struct):
    """When its next task will start, as seen when `made`. `latest` holds nine times in ten."""

    likely: datetime
    latest: datetime
    made: datetime


class Cost(Struct):
    """The most `hours` that a job takes from a queue's budget, which has `spare` for new work."""

    queue: str
    resource: str
    hours: float
    spare: float


class Rehearsal(Struct):
    """What would become of a job. If it has no times, `no_forecast` has the cause."""

    likely: datetime | None
    latest: datetime | None
    no_forecast: str | None
    queue: str
    reason: Reason | None
    message: str
    cost: list[Cost]


class JobDetails(Struct):
    """Why it waits, and each task's last attempt.

    An array may be large, so it has only its active attempts, and the indices that are `waiting`.
    Some of those may be `held` one by one, or `unready` under `after_each`.
    """

    reason: Reason | None
    allocations: list[AllocationView]
    waiting: str = ""
    held: str = ""
    unready: str = ""


class JobView(Struct):
    """`owner` is the token that submitted the job, and `user` the Unix user that it names.

    It belongs to each caller with the same `identity`.
    """

    id: str
    queue: str
    status: JobStatus
    message: str | None
    owner: str
    user: str | None
    allocated: Amounts
    pending: Amounts
    counts: TaskCounts
    failures: int
    tasks: tuple[Task, ...]
    priority: int
    min_available: int | Literal["all"]
    preemptible: bool
    time_limit: float | None
    retries: int
    after: tuple[str, ...]
    on_lost: str
    within: str | None
    held: bool
    submitted: datetime
    started: datetime | None
    finished: datetime | None
    number: int = 0
    name: str | None = None
    annotations: dict[str, str] = {}
    cause: str | None = None
    cancelled: str | None = None
    """The indices of the tasks that were cancelled one by one."""
    on_failure: str = "stop"
    max_running: int | None = None
    after_any: tuple[str, ...] = ()
    after_failed: tuple[str, ...] = ()
    after_started: tuple[str, ...] = ()
    not_before: datetime | None = None
    stop_signal: str = "TERM"
    grace: float | None = None
    warning: EarlyWarning | None = None
    on_timeout: str = "fail"
    max_restarts: int = 0
    on_evicted: str = "requeue"
    max_per_node: int | None = None
    preempts: bool = True
    pods: Pods | None = None
    identity: str = ""
    nice: int = 0
    """It has been taken off the `priority` that is shown."""
    pool: str | None = None
    notify: tuple[str, ...] | None = None
    after_each: tuple[str, ...] = ()
    moldable: bool = False
    cancelled_by: str | None = None
    details: JobDetails | UnsetType = UNSET
    forecast: Forecast | UnsetType = UNSET


class Balance(Struct):
    """Hours of one resource. Of what is `left`, running tasks may take what is `promised`."""

    hours: float
    used: float
    left: float
    promised: float


class BudgetView(Struct):
    since: datetime | None
    renews: datetime | None
    gpu: Balance | None = None
    cpu: Balance | None = None


class UserView(Struct):
    """`groups` are from the config and the last sign-in. `running` and `waiting` are jobs."""

    name: str
    disabled: bool
    admin: bool
    groups: list[str]
    queues: list[str]
    signed_in: datetime | None
    running: list[str]
    waiting: int
    past_use: float


class SessionView(Struct):
    """`token` is shown only this once. It works for `seconds`, and from `seq` on."""

    token: str
    user: str
    expires: datetime
    seconds: float
    seq: int


class SignInView(Struct):
    authorization_endpoint: str
    client_id: str
    scope: str


class PoolView(Struct):
    name: str
    nodes: list[str]
    dedicated: bool = False
    queues: tuple[str, ...] | None = None
    max_time_limit: float | None = None


class QueueView(Struct):
    """`name` is the whole path, and amounts include the queues below.

    `share` is the dominant share of the cluster divided by `weight`: the least goes first.
    `fair_share` is the part of the cluster that its weight earns among the queues with work.
    `fair` is that as amounts, within its max and those above it. `standing` is by resource too.
    """

    name: str
    parent: str | None
    weight: float
    allocated: Amounts
    pending: Amounts
    guarantee: Amounts
    max: Amounts
    share: float
    dominant_share: float
    fair_share: float
    fair: Amounts = {}
    standing: dict[str, list[Standing]] = {}
    past_use: float = 0
    """Its dominant share of late, which fades by the config's `half_life`."""
    budget: BudgetView | None = None
    borrows: list[str] = []
    """The guaranteed resources of which it uses more than any guarantee covers for it. Its
    `standing` is `borrowing` by its own guarantee alone.
    """


class ParkedView(Struct):
    """A fact that waits for the `node` or `allocation` named `missing`."""

    seq: int
    id: str
    source: str
    type: str
    subject: str
    time: datetime
    waits_for: Literal["node", "allocation"]
    missing: str


class TokenView(Struct):
    name: str
    role: Role
    node: str | None
    user: str | None
    issued: datetime
    cluster: str | None = None
    expires: datetime | None = None


class RevokedToken(TokenView):
    """If it was its owner's last, the counts are of their jobs that go on. `examples` run."""

    running: int = 0
    waiting: int = 0
    examples: tuple[str, ...] = ()


class NearestMiss(Struct):
    node: str
    short: Amounts


class WhyView(Struct):
    """Why a job waits. `reason` is null when it does not, or is about to be placed."""

    job: str
    status: JobStatus
    reason: Reason | None
    message: str
    numbers: dict[str, float | str] = {}
    nodes: dict[str, int] = {}
    """Nodes, counted by the first filter that ruled them out."""
    nearest: NearestMiss | None = None
    expected_start: datetime | None = None
    evicted: Eviction | None = None
    never: bool = False
    """Whether tasks of it can't start, however long it waits, unless nodes or limits change."""
    forecast: Forecast | UnsetType = UNSET
    no_forecast: str | None = None
    """Why a job that waits has no `forecast`."""
