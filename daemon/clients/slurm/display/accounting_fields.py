"""The fields of sacct."""

import re
import time
from collections.abc import Callable
from typing import NamedTuple

from allotd.daemon.clients.slurm import times
from allotd.daemon.clients.slurm.arguments import CLUSTER
from allotd.daemon.clients.slurm.display import amounts, job_fields, users
from allotd.daemon.clients.slurm.display.formats import Column, Field
from allotd.daemon.clients.slurm.jobs.records import Record
from allotd.events.errors import Invalid
from allotd.events.quoting import quoted


class AccountingLine(NamedTuple):
    """A job, or its batch script, which Slurm lists as a step."""

    record: Record
    user: str
    is_step: bool = False
    unit: str | None = None


Value = Callable[[AccountingLine], object]

# Slurm too leaves these empty where nothing gathers them.
_UNMEASURED = """AdminComment AssocID AveCPU AveCPUFreq AveDiskRead AveDiskWrite AvePages AveRSS
    AveVMSize ConsumedEnergy ConsumedEnergyRaw Flags Layout MaxDiskRead MaxDiskWrite MaxPages
    MaxRSSNode MaxRSSTask MaxVMSize MaxVMSizeNode MinCPU Reservation SubmitLine SystemCPU
    TRESUsageInAve TRESUsageInMax TRESUsageInTot UserCPU"""


def _of_job(value: Callable[[Record], object]) -> Value:
    return lambda row: "" if row.is_step else value(row.record)


def _of_both(value: Callable[[Record], object]) -> Value:
    return lambda row: value(row.record)


def _state(row: AccountingLine) -> str:
    state = row.record.lasting_state
    stopped = state in ("TIMEOUT", "PREEMPTED", "NODE_FAIL", "REQUEUED")
    return "CANCELLED" if row.is_step and stopped else state


def _exit(row: AccountingLine) -> str:
    return "{}:{}".format(*(row.record.script_exit if row.is_step else row.record.exit))


def _nodes(row: AccountingLine) -> str:
    record = row.record
    return record.nodes[0] if row.is_step else job_fields.node_list(record) or "None assigned"


def _cpus(row: AccountingLine) -> int:
    return int(row.record.tasks[0]["resources"].get("cpu", 0)) if row.is_step else row.record.cpus


def _node_count(row: AccountingLine) -> int:
    return 1 if row.is_step else row.record.node_count


def _allocated(row: AccountingLine) -> str:
    record = row.record
    held = record.tasks[0]["resources"] if row.is_step else record.allocated
    return ",".join(sorted(amounts.tres(held, _node_count(row), row.unit))) if held else ""


def _requested(row: AccountingLine) -> str:
    found = amounts.tres(row.record.requested, row.record.node_count, row.unit)
    return "" if row.is_step else ",".join(sorted(found))


def _peak_memory(row: AccountingLine) -> str:
    peak = max((task["peak_memory"] or 0 for task in row.record.tasks), default=0)
    return amounts.size(peak // 1024 * 1024, row.unit or "K") if row.is_step and peak else ""


def _cpu_used(record: Record) -> str:
    seconds = sum(task["cpu_seconds"] or 0 for task in record.tasks)
    if 0 < seconds < 3600:
        return f"{int(seconds // 60):02}:{int(seconds * 1000) % 60_000 / 1000:06.3f}"
    return times.duration(seconds)


def _minutes(record: Record) -> object:
    return round(record.job["time_limit"] / 60) if record.job["time_limit"] else "UNLIMITED"


def _waited(record: Record) -> str:
    return times.duration((record.started or record.ended or time.time()) - record.eligible)


_FIELDS: dict[str, tuple[int, Value]] = {
    "JobID": (-12, lambda row: row.record.id + ".batch" * row.is_step),
    "JobIDRaw": (-12, lambda row: str(row.record.number) + ".batch" * row.is_step),
    "JobName": (10, lambda row: "batch" if row.is_step else row.record.name),
    "User": (9, lambda row: "" if row.is_step else row.user),
    "UID": (6, lambda row: "" if row.is_step else users.uid_of(row.user)),
    "Group": (9, lambda row: "" if row.is_step else users.group_of(row.user)[0]),
    "GID": (6, lambda row: "" if row.is_step else users.group_of(row.user)[1]),
    "Account": (10, _of_both(lambda record: record.account)),
    "Cluster": (10, lambda _: CLUSTER),
    "Partition": (10, _of_job(lambda record: record.partition)),
    "QOS": (10, _of_job(job_fields.noted("qos", "normal"))),
    "WCKey": (10, _of_job(job_fields.noted("wckey", ""))),
    "Comment": (14, _of_job(job_fields.noted("comment", ""))),
    "SystemComment": (15, _of_job(lambda record: record.message)),
    "Constraints": (19, _of_job(job_fields.noted("constraint", ""))),
    "WorkDir": (20, _of_job(job_fields.noted("workdir", ""))),
    "Priority": (10, _of_job(lambda record: record.job["priority"])),
    "State": (10, _state),
    "Reason": (22, _of_job(lambda record: record.reason)),
    "ExitCode": (8, _exit),
    "DerivedExitCode": (15, _of_job(lambda record: "{}:{}".format(*record.exit))),
    "Restarts": (8, _of_job(lambda record: record.restarts)),
    "Submit": (19, _of_both(lambda record: times.stamp(record.submitted))),
    "Eligible": (19, _of_both(lambda record: times.stamp(record.eligible))),
    "Start": (19, _of_both(lambda r: times.stamp(r.started, "None" if r.outcome else "Unknown"))),
    "End": (19, _of_both(lambda record: times.stamp(record.ended))),
    "Elapsed": (10, _of_both(lambda record: times.duration(record.elapsed))),
    "ElapsedRaw": (10, _of_both(lambda record: int(record.elapsed))),
    **dict.fromkeys(("Reserved", "Planned"), (10, _of_job(_waited))),
    "Suspended": (10, lambda _: "00:00:00"),
    "Timelimit": (10, _of_job(lambda record: times.duration(record.time_limit))),
    "TimelimitRaw": (10, _of_job(_minutes)),
    "NodeList": (15, _nodes),
    **dict.fromkeys(("NNodes", "ReqNodes"), (8, _node_count)),
    "AllocNodes": (10, lambda row: _node_count(row) if row.record.tasks else 0),
    **dict.fromkeys(("AllocCPUS", "NCPUS"), (10, _cpus)),
    "ReqCPUS": (8, _cpus),
    "NTasks": (8, lambda row: "1" * row.is_step),
    "ReqMem": (
        10,
        lambda row: "" if row.is_step else amounts.size(row.record.requested["memory"], row.unit),
    ),
    "AllocTRES": (10, _allocated),
    "ReqTRES": (10, _requested),
    "MaxRSS": (10, _peak_memory),
    "TotalCPU": (10, _of_both(_cpu_used)),
    "CPUTime": (10, lambda row: times.duration(int(row.record.elapsed) * _cpus(row))),
    "CPUTimeRAW": (10, lambda row: int(row.record.elapsed) * _cpus(row)),
    **dict.fromkeys(_UNMEASURED.split(), (10, lambda _: "")),
}
NAMES = sorted(_FIELDS, key=str.lower)


def column(text: str) -> Column[AccountingLine]:
    """From `State` or `JobName%-30`. As in Slurm, the start of a name will do."""
    given, sign, digits = re.findall(r"(.*?)(?:%(-?)(\d{1,4}))?$", text, re.DOTALL)[0]
    name = next((name for name in NAMES if name.lower().startswith(given.lower())), None)
    if name is None or not given:
        raise Invalid(f"Invalid field requested: {quoted(text)}; see --helpformat")
    width, value = _FIELDS[name]
    width = int(sign + digits) if digits else width
    return Column(Field(name, name, value), abs(width), width > 0, " ")
