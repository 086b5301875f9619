"""The fields of sacct and sstat."""

import math
import time
from collections.abc import Callable
from typing import NamedTuple

from allotd.daemon.clients.slurm import amounts, times
from allotd.daemon.clients.slurm.arguments import CLUSTER
from allotd.daemon.clients.slurm.display import job_fields, users
from allotd.daemon.clients.slurm.display.tables import Table
from allotd.daemon.clients.slurm.jobs.records import Record
from allotd.daemon.clients.slurm.jobs.steps import StepRecord
from allotd.events import hostlists


class AccountingLine(NamedTuple):
    """A job, or one `step` of it. A job's `cpu_seconds` are those of all its steps."""

    record: Record
    user: str
    cpu_seconds: float
    step: StepRecord | None = None
    unit: str | None = None

    @property
    def run(self) -> Record | StepRecord:
        return self.step or self.record

    @property
    def suffix(self) -> str:
        return f".{self.step.id}" if self.step else ""

    @property
    def cpus(self) -> int:
        return math.ceil(self.step.resources.get("cpu", 0)) if self.step else self.record.cpus

    @property
    def node_list(self) -> str:
        return (
            self.step.nodes if self.step else job_fields.node_list(self.record) or "None assigned"
        )

    @property
    def node_count(self) -> int:
        return hostlists.count(self.step.nodes) if self.step else self.record.node_count


Value = Callable[[AccountingLine], object]

# Slurm too leaves these empty where nothing gathers them. A number is a column's width.
_UNMEASURED = """AdminComment:15 AssocID:7 AveCPUFreq AveDiskRead:14 AveDiskWrite:14 AvePages
    AveVMSize BlockID:16 ConsumedEnergy:14 ConsumedEnergyRaw:17 Container:19 DBIndex
    Flags:19 Layout:9
    MaxDiskRead:12 MaxDiskReadNode:15 MaxDiskReadTask:15 MaxDiskWrite:12 MaxDiskWriteNode:16
    MaxDiskWriteTask:16 MaxPages:8 MaxPagesNode:12 MaxPagesTask:14 MaxRSSNode MaxRSSTask MaxVMSize
    MaxVMSizeNode:14 MaxVMSizeTask:14 McsLabel:12 MinCPU MinCPUNode MinCPUTask Pids:20 QOSRAW:6
    Reservation:20 ReservationId:8 WCKeyID TRESUsageInAve:14 TRESUsageInMax:14 TRESUsageInMaxNode:18
    TRESUsageInMaxTask:18 TRESUsageInMin:14 TRESUsageInMinNode:18 TRESUsageInMinTask:18
    TRESUsageInTot:14 TRESUsageOutAve:15 TRESUsageOutMax:15 TRESUsageOutMaxNode:19
    TRESUsageOutMaxTask:19 TRESUsageOutMin:15 TRESUsageOutMinNode:19 TRESUsageOutMinTask:19
    TRESUsageOutTot:15"""


def _of_job(value: Callable[[Record], object]) -> Value:
    return lambda row: "" if row.step else value(row.record)


def _of_step(value: Callable[[StepRecord], object]) -> Value:
    return lambda row: value(row.step) if row.step else ""


def _state(row: AccountingLine) -> str:
    state, by = (
        row.step.state if row.step else row.record.lasting_state,
        row.record.job["cancelled_by"],
    )
    is_asked_for = state == "CANCELLED" and by and not row.step and row.record.job["cause"] is None
    return f"CANCELLED by {users.uid_of(by or '') or by}" if is_asked_for else state


def _allocated(row: AccountingLine) -> str:
    held = row.step.resources if row.step else row.record.allocated
    found = amounts.tres(held, row.node_count, row.unit, billed=not row.step)
    return ",".join(sorted(found)) if held else ""


def _requested(row: AccountingLine) -> str:
    found = amounts.tres(row.record.requested, row.record.node_count, row.unit)
    return "" if row.step else ",".join(sorted(found))


def _memory(row: AccountingLine, of: Callable[[list[float]], float]) -> str:
    peaks = row.step.peaks if row.step else []
    return amounts.size(of(peaks) // 1024 * 1024, row.unit or "K") if peaks else ""


def _mean_memory(row: AccountingLine) -> str:
    knows_each = row.step and len(row.step.peaks) == row.step.tasks
    return _memory(row, lambda peaks: sum(peaks) / len(peaks)) if knows_each else ""


def _cpu_time(seconds: float) -> str:
    if 0 < seconds < 3600:
        return f"{int(seconds // 60):02}:{int(seconds * 1000) % 60_000 / 1000:06.3f}"
    return times.duration(seconds)


def _cpu_used(row: AccountingLine) -> str:
    return _cpu_time(row.step.cpu_seconds if row.step else row.cpu_seconds)


def _minutes(record: Record) -> object:
    return round(record.job["time_limit"] / 60) if record.job["time_limit"] else "UNLIMITED"


def _waited(record: Record) -> int:
    return int(max((record.started or record.ended or time.time()) - record.eligible, 0))


def _submitted(row: AccountingLine, of_job: float) -> str:
    return times.stamp(row.step.started if row.step else of_job)


_FIELDS: dict[str, tuple[int, Value]] = {
    "JobID": (-12, lambda row: row.record.id + row.suffix),
    "JobIDRaw": (-12, lambda row: f"{row.record.number}{row.suffix}"),
    "JobName": (10, lambda row: row.run.name),
    "User": (9, lambda row: "" if row.step else row.user),
    "UID": (6, lambda row: "" if row.step else users.uid_of(row.user)),
    "Group": (9, lambda row: "" if row.step else users.group_of(row.user)[0]),
    "GID": (6, lambda row: "" if row.step else users.group_of(row.user)[1]),
    "Account": (10, lambda row: row.record.account),
    "Cluster": (10, lambda _: CLUSTER),
    "Partition": (10, _of_job(lambda record: record.partition)),
    "QOS": (10, _of_job(job_fields.noted("qos", "normal"))),
    "WCKey": (10, _of_job(job_fields.noted("wckey", ""))),
    "Comment": (14, _of_job(job_fields.noted("comment", ""))),
    "SystemComment": (15, _of_job(lambda record: record.message)),
    "Constraints": (19, _of_job(job_fields.noted("constraint", ""))),
    "WorkDir": (20, _of_job(job_fields.noted("workdir", ""))),
    "SubmitLine": (
        20,
        lambda row: row.step.command if row.step else row.record.note("submit-line"),
    ),
    "Priority": (10, _of_job(lambda record: record.job["priority"])),
    "State": (10, _state),
    "Reason": (22, _of_job(lambda record: record.reason)),
    "ExitCode": (8, lambda row: "{}:{}".format(*row.run.exit)),
    "DerivedExitCode": (15, _of_job(lambda record: "{}:{}".format(*record.derived_exit))),
    "Restarts": (8, _of_job(lambda record: record.restarts)),
    "Submit": (19, lambda row: _submitted(row, row.record.submitted)),
    "Eligible": (19, lambda row: _submitted(row, row.record.eligible)),
    "Start": (19, lambda r: times.stamp(r.run.started, "None" if r.record.outcome else "Unknown")),
    "End": (19, lambda row: times.stamp(row.run.ended)),
    "Elapsed": (10, lambda row: times.duration(row.run.elapsed)),
    "ElapsedRaw": (10, lambda row: int(row.run.elapsed)),
    **dict.fromkeys(("Reserved", "Planned"), (10, _of_job(lambda r: times.duration(_waited(r))))),
    "ResvCPU": (10, _of_job(lambda record: times.duration(_waited(record) * record.cpus))),
    "ResvCPURAW": (10, _of_job(lambda record: _waited(record) * record.cpus)),
    **dict.fromkeys(("Suspended", "SystemCPU"), (10, lambda _: "00:00:00")),
    "Timelimit": (10, _of_job(lambda record: times.duration(record.time_limit))),
    "TimelimitRaw": (10, _of_job(_minutes)),
    "NodeList": (15, lambda row: row.node_list),
    **dict.fromkeys(("NNodes", "ReqNodes"), (8, lambda row: row.node_count)),
    "AllocNodes": (10, lambda row: row.node_count if row.record.tasks else 0),
    **dict.fromkeys(("AllocCPUS", "NCPUS"), (10, lambda row: row.cpus)),
    "ReqCPUS": (8, lambda row: row.cpus),
    "NTasks": (8, _of_step(lambda step: step.tasks)),
    "ReqMem": (10, lambda r: "" if r.step else amounts.size(r.record.requested["memory"], r.unit)),
    "AllocTRES": (10, _allocated),
    "ReqTRES": (10, _requested),
    "MaxRSS": (10, lambda row: _memory(row, max)),
    "AveRSS": (10, _mean_memory),
    "AveCPU": (10, _of_step(lambda step: times.duration(step.cpu_seconds / max(step.tasks, 1)))),
    **dict.fromkeys(("TotalCPU", "UserCPU"), (10, _cpu_used)),
    "CPUTime": (10, lambda row: times.duration(int(row.run.elapsed) * row.cpus)),
    "CPUTimeRAW": (10, lambda row: int(row.run.elapsed) * row.cpus),
    **{
        f"ReqCPUFreq{end}": (13 if end else 10, lambda _: "Unknown")
        for end in ("", "Min", "Max", "Gov")
    },
}
TABLE = Table(_FIELDS, _UNMEASURED)
OF_USE = {"MaxRSS", "AveRSS", "AveCPU", "TotalCPU", "UserCPU"}
"""For a job that runs, these are asked of its nodes."""
