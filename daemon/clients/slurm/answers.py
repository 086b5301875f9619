"""The parts of the API's answers that Slurm's commands read. A test holds them to its views.

They are plain dicts, since the views and msgspec would add a third to each command's time.
"""

from typing import Generic, NotRequired, TypedDict, TypeVar

T = TypeVar("T")
Amounts = dict[str, float]


class Page(TypedDict, Generic[T]):
    items: list[T]
    next: str | int | None


class Caller(TypedDict):
    name: str
    role: str
    user: str | None
    identity: str


class Result(TypedDict):
    seq: int
    number: NotRequired[int]


class Allocation(TypedDict):
    id: str
    node: str
    task: str
    index: int
    number: int | None
    status: str
    resources: Amounts
    devices: list[int]
    started: str | None
    ended: str | None
    exit_code: int | None
    message: str | None
    cause: str | None
    restarts: int
    cpu_seconds: float | None
    peak_memory: float | None
    gpu_seconds: float | None
    steps: int
    step_status: int


class Step(TypedDict):
    step: int
    name: str
    started: str
    command: NotRequired[str]
    nodes: NotRequired[str]
    tasks: NotRequired[int]
    cpus: NotRequired[int]
    gpus: NotRequired[int]
    ended: NotRequired[str]
    exit_code: NotRequired[int]
    signal: NotRequired[int]
    out_of_memory: NotRequired[bool]
    cpu_seconds: NotRequired[float]
    peak_memory: NotRequired[float]


class Task(TypedDict):
    resources: Amounts
    name: NotRequired[str]
    count: NotRequired[int]
    indices: NotRequired[str]
    nodes: NotRequired[list[str]]
    exclude: NotRequired[list[str]]
    exclusive: NotRequired[bool]
    output: NotRequired[str]
    error: NotRequired[str]
    script: NotRequired[str]
    environment: NotRequired[str]
    slurm: NotRequired[bool]


class TaskCounts(TypedDict):
    total: int
    active: int
    succeeded: int
    failed: int
    cancelled: int


class JobDetails(TypedDict):
    reason: str | None
    allocations: list[Allocation]
    waiting: str
    held: str
    unready: str


class Forecast(TypedDict):
    likely: str


class Rehearsal(TypedDict):
    likely: str | None
    no_forecast: str | None
    message: str


class Job(TypedDict):
    id: str
    number: int
    name: str | None
    queue: str
    pool: str | None
    status: str
    message: str | None
    cause: str | None
    owner: str
    identity: str
    user: str | None
    tasks: list[Task]
    counts: TaskCounts
    cancelled: str | None
    cancelled_by: str | None
    moldable: bool
    held: bool
    min_available: int | str
    priority: int
    nice: int
    time_limit: float | None
    max_running: int | None
    on_failure: str
    on_lost: str
    on_evicted: str
    annotations: dict[str, str]
    submitted: str
    not_before: str | None
    finished: str | None
    details: JobDetails
    forecast: NotRequired[Forecast]


class Node(TypedDict):
    id: str
    status: str
    reason: str | None
    address: str | None
    capacity: Amounts
    available: Amounts
    usage: Amounts
    labels: dict[str, str]
    taints: list[str]


class NodeType(TypedDict):
    capacity: Amounts
    labels: dict[str, str]
    taints: list[str]
    count: int
    ids: list[str]


class Balance(TypedDict):
    hours: float
    used: float


class Budget(TypedDict):
    gpu: Balance | None
    cpu: Balance | None


class Queue(TypedDict):
    name: str
    parent: str | None
    weight: float
    max: Amounts
    past_use: float
    budget: Budget | None


class User(TypedDict):
    name: str
    admin: bool
    groups: list[str]
    past_use: float


class PoolConfig(TypedDict, total=False):
    name: str
    default: bool
    default_time_limit: float | str | None


class QueueConfig(TypedDict, total=False):
    name: str
    queues: list["QueueConfig"]
    default_time_limit: float | str | None
    max_time_limit: float | str | None
    submitters: list[str] | None
    members: list[str] | None
    default_for: list[str]
    user_max: Amounts
    users: dict[str, Amounts]
    user_max_jobs: int
    user_max_waiting: int


class Pool(TypedDict):
    name: str
    nodes: list[str]
    dedicated: bool
    queues: list[str] | None
    max_time_limit: float | None
