"""The GPU traces of the Alibaba Cluster Trace Program (github.com/alibaba/clusterdata)."""

from decimal import Decimal

from allotd.events.commands import JobSubmitted, Task
from allotd.events.envelope import Event
from allotd.events.facts import NodeRegistered
from allotd.events.parser.entries import Entry, Reading, Timing
from allotd.events.parser.text.rows import Columns, Row
from allotd.events.quantities import WHOLE_GPU, Resources
from allotd.events.selectors import GPU_MODEL_LABEL

_MIB, _GIB = 2**20, 2**30


def _openb_node(row: Row, reading: Reading) -> Entry:
    capacity = _resources(**_cpu_and_memory(row), gpu=row.need("gpu", row.amount))
    return _node(row, row.text("sn"), capacity, row.get("model", str))


def _spot_node(row: Row, reading: Reading) -> Entry:
    capacity = _resources(
        cpu=row.need("cpu_num", row.amount), gpu=row.need("gpu_capacity_num", row.amount)
    )
    return _node(row, row.text("node_name"), capacity, row.get("gpu_model", str))


def _openb_pod(row: Row, reading: Reading) -> Entry:
    devices, share = row.need("num_gpu", row.integer), row.need("gpu_milli", row.integer)
    if share not in ([0] if devices == 0 else range(1, 1001) if devices == 1 else [WHOLE_GPU]):
        raise row.error(f"`gpu_milli` {share} does not go with `num_gpu` {devices}")
    resources = _resources(**_cpu_and_memory(row), gpu=Decimal(devices * share) / WHOLE_GPU)
    job = JobSubmitted((Task(resources, selector=_models(row, "gpu_spec")),))
    timing = _lifetime(row) if row.cells.get("creation_time") else None
    return Entry([Event(row.text("name"), job)], row.file, row.line, timing=timing)


def _dlrm_instance(row: Row, reading: Reading) -> Entry:
    resources = _resources(
        cpu=row.need("cpu_request", row.amount),
        gpu=row.need("gpu_request", row.amount),
        memory=row.need("memory_request", row.amount) * _GIB,
        disk=(row.get("disk_request", row.amount) or Decimal()) * _GIB,
        rdma=row.get("rdma_request", row.amount) or Decimal(),
    )
    if (row.get("max_instance_per_node", row.integer) or 0) > 0:
        cause = "`max_instance_per_node` binds a whole app, and has no counterpart for single jobs"
        reading.warn(cause, row.file, row.line)
    events = [Event(row.text("instance_sn"), JobSubmitted((Task(resources),)))]
    timing = _lifetime(row) if "creation_time" in row.cells else None
    return Entry(events, row.file, row.line, timing=timing)


def _spot_job(row: Row, reading: Reading) -> Entry:
    reading.warn("`cpu_request` and `gpu_request` are read as each worker's", row.file, row.line)
    kind = (row.get("job_type", str) or "Spot").lower()
    if kind not in ("hp", "spot"):
        raise row.error("`job_type` is neither HP nor Spot")
    task = Task(
        _resources(
            cpu=row.need("cpu_request", row.amount), gpu=row.need("gpu_request", row.amount)
        ),
        count=row.need("worker_num", row.integer),
        selector=_models(row, "gpu_model"),
    )
    job = JobSubmitted(
        (task,), priority=int(kind == "hp"), min_available="all", preemptible=kind == "spot"
    )
    arrival, run_time = _seconds(row, "submit_time"), _seconds(row, "duration")
    timing = None if arrival is None else Timing(arrival, run_time)
    return Entry([Event(row.text("job_name"), job)], row.file, row.line, timing=timing)


def _node(row: Row, name: str, capacity: Resources, model: str | None) -> Entry:
    labels = {GPU_MODEL_LABEL: model} if model else None
    return Entry([Event(name, NodeRegistered(capacity, labels))], row.file, row.line)


def _cpu_and_memory(row: Row) -> dict[str, Decimal]:
    return {
        "cpu": row.need("cpu_milli", row.amount) / 1000,
        "memory": row.need("memory_mib", row.amount) * _MIB,
    }


def _resources(**amounts: Decimal) -> Resources:
    return Resources.of({name: f"{amount:f}" for name, amount in amounts.items() if amount})


def _models(row: Row, column: str) -> dict[str, str | tuple[str, ...]] | None:
    models = {model.strip() for model in row.cells.get(column, "").split("|")} - {""}
    return {GPU_MODEL_LABEL: tuple(sorted(models))} if models else None


def _seconds(row: Row, column: str) -> float | None:
    seconds = row.get(column, row.amount)
    return None if seconds is None else float(seconds)


def _lifetime(row: Row) -> Timing:
    """What predates the trace arrives at 0. What was never scheduled runs as long as it waited."""
    created = _seconds(row, "creation_time") or 0.0
    started = _seconds(row, "scheduled_time") or created
    deleted = _seconds(row, "deletion_time")
    if deleted is not None and deleted < started:
        raise row.error("`deletion_time` is before the start")
    return Timing(created, None if deleted is None else deleted - started)


_TIMES = ("creation_time", "scheduled_time", "deletion_time")

LAYOUTS = (
    Columns(
        "an openb node list", "sn", ("cpu_milli", "memory_mib", "gpu"), _openb_node, ("model",)
    ),
    Columns(
        "an openb pod list",
        "name",
        ("cpu_milli", "memory_mib", "num_gpu", "gpu_milli"),
        _openb_pod,
        optional=("gpu_spec", *_TIMES),
        unused=("qos", "pod_phase"),
    ),
    Columns(
        "the DLRM trace",
        "instance_sn",
        ("cpu_request", "gpu_request", "memory_request"),
        _dlrm_instance,
        optional=("disk_request", "rdma_request", "max_instance_per_node", *_TIMES),
        unused=(
            *("role", "app_name"),
            *("cpu_limit", "gpu_limit", "rdma_limit", "memory_limit", "disk_limit"),
        ),
    ),
    Columns(
        "a node_info table",
        "node_name",
        ("gpu_capacity_num", "cpu_num"),
        _spot_node,
        ("gpu_model",),
    ),
    Columns(
        "a job_info table",
        "job_name",
        ("cpu_request", "gpu_request", "worker_num"),
        _spot_job,
        optional=("gpu_model", "submit_time", "duration", "job_type"),
        unused=("organization",),
    ),
)
