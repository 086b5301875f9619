"""`scontrol update JobId=`: from its settings to the fields of `job.updated`."""

import math
import time
from pathlib import Path
from typing import Any

from allotd.daemon.clients.slurm import times
from allotd.daemon.clients.slurm.api import Daemon, Json
from allotd.daemon.clients.slurm.arguments import RIVALS
from allotd.daemon.clients.slurm.jobs.records import BATCH, NOTE, Record, is_array
from allotd.daemon.clients.slurm.messages import Failure, unsupported
from allotd.daemon.clients.slurm.partitions import DEFAULT_PARTITION
from allotd.daemon.clients.slurm.submitting import patterns
from allotd.daemon.clients.slurm.submitting.dependencies import (
    FIELDS,
    dependencies,
    without_counterparts,
)
from allotd.daemon.clients.slurm.submitting.request import SHAPING, Request, notices
from allotd.events.slurm import values
from allotd.events.slurm.options import Options

_OPTIONS = {
    **{"account": "account", "partition": "partition", "features": "constraint", "gres": "gres"},
    **{"numnodes": "nodes", "numtasks": "ntasks", "numcpus": "numcpus", "mincpusnode": "mincpus"},
    **{"cpuspertask": "cpus-per-task", "taskspernode": "ntasks-per-node", "trespernode": "gres"},
    **{"minmemorynode": "mem", "minmemorycpu": "mem-per-cpu", "mintmpdisknode": "tmp"},
    **{"reqnodelist": "nodelist", "nodelist": "nodelist", "excnodelist": "exclude"},
    **{"oversubscribe": "exclusive", "shared": "exclusive"},
}
"""The settings that shape a job, with sbatch's name for each."""
_FILES = {"stdout": "output", "stderr": "error", "workdir": "workdir"}
_OTHERS = """timelimit priority nice jobname name comment qos wckey dependency starttime
    eligibletime arraytaskthrottle requeue mailtype mailuser"""
_WHAT_RUNS = ("script", "command", "output", "error", "overwrite", "indices", "env")
_COUNTS = """NTASKS NPROCS TASKS_PER_NODE NTASKS_PER_NODE CPUS_PER_TASK CPUS_PER_GPU MEM_PER_NODE
    MEM_PER_CPU MEM_PER_GPU"""


def job_changes(daemon: Daemon, record: Record, settings: dict[str, str]) -> Json:
    found, notes, options, files = dict[str, Any](), dict(record.job["annotations"]), {}, {}
    for given, value in settings.items():
        name = _spelled_out(given.rstrip("+-"))
        if name in _OPTIONS:
            options[_OPTIONS[name]] = value
        elif name in _FILES:
            files[_FILES[name]] = value
        else:
            found |= _plain(daemon, record, name, given[len(given.rstrip("+-")) :] + value)
        if name in ("comment", "qos", "wckey", "dependency", "workdir"):
            notes[NOTE + name] = value
    if options or files:
        if record.state != "PENDING":
            raise Failure(f"Job is no longer pending execution for job {record.id}")
        found |= (
            _reshaped(daemon, record, options, notes) if options else {"tasks": record.job["tasks"]}
        )
        found["tasks"] = _with_files(record, found["tasks"], files)
    notes = {name: text for name, text in notes.items() if text}
    return found | ({} if notes == record.job["annotations"] else {"annotations": notes})


def _spelled_out(given: str) -> str:
    """As in Slurm, the start of a name will do."""
    names = [*_OTHERS.split(), *_OPTIONS, *_FILES]
    if given in names or len(found := [name for name in names if name.startswith(given)]) == 1:
        return given if given in names else found[0]
    raise unsupported(f"changing a job's {given}", "see scontrol --help")


def _plain(daemon: Daemon, record: Record, name: str, value: str) -> Json:
    match name:
        case "timelimit":
            return {"time_limit": _time_limit(value, record.time_limit)}
        case "priority":
            return {"priority": values.count(value)}
        case "nice":
            return {"nice": values.nice(value)}
        case "jobname" | "name":
            return {"name": value}
        case "starttime" | "eligibletime":
            return {"not_before": times.to_api(times.read_instant(value, time.time(), ahead=True))}
        case "arraytaskthrottle":
            if not is_array(record.job):
                raise unsupported(
                    "ArrayTaskThrottle for this job", "it is no array of single nodes"
                )
            return {"max_running": values.count(value)}
        case "requeue":
            again = bool(values.count(value))
            return {
                "on_evicted": "requeue" if again else "fail",
                "on_lost": "retry" if again else "fail",
            }
        case "mailtype":
            return {"notify": notices(value)}
        case "dependency":
            found: Json = dependencies(daemon, "" if value == "0" else value, record.name)
            found = {
                field: [id for id in ids if id != record.job["id"] or "singleton" not in value]
                for field, ids in found.items()
            }
            if not is_array(record.job):
                found = without_counterparts(found, next(iter(record.indices), None))
            return {field: found.get(field, []) for field in FIELDS.values()}
    return {}


def _time_limit(text: str, present: float) -> float | str:
    if text[:1] not in ("+", "-") or text == "-1":
        return values.time_limit(text)
    changed = present + values.seconds(text[1:]) * (1 if text[0] == "+" else -1)
    return "never" if math.isinf(changed) else changed


def _reshaped(
    daemon: Daemon, record: Record, changes: dict[str, str], notes: dict[str, str]
) -> Json:
    """The job as sbatch would make it now. `notes` are brought up to date."""
    job, old = record.job, dict[str, Any](record.job["tasks"][0])
    if not (record.is_batch and old.get("slurm")):
        raise unsupported("reshaping a job that this release's sbatch did not submit")
    request = Request(daemon, _options(record, changes), record.name)
    if record.indices and is_array(job) != (len(request.shares) == 1):
        raise unsupported("changing an array between one node and several")
    variables = {k: v for k, v in request.variables().items() if not k.startswith("SLURM_SUBMIT_")}
    unset = " ".join(
        f"SLURM_{name}" for name in _COUNTS.split() if f"SLURM_{name}" not in variables
    )
    first = {field: old[field] for field in _WHAT_RUNS if field in old}
    first["env"] = first.get("env", {}) | variables | {"ALLOTD_SLURM_UNSET": unset}
    every: Json = {field: old[field] for field in ("environment", "workdir") if field in old}
    spec = request.job(BATCH, first, every, {})
    for name in (*SHAPING.split(), "partition", "tasks"):
        notes[NOTE + name] = spec["annotations"].get(NOTE + name, "")
    found: Json = {field: spec[field] for field in ("tasks", "max_per_node") if field in spec}
    found |= {"min_available": spec.get("min_available", 1), "moldable": "moldable" in spec}
    if changes.keys() & {"account", "partition"}:
        kept = DEFAULT_PARTITION if job["queue"] == record.partition else job["queue"]
        found |= {"queue": spec.get("queue", kept), "pool": spec.get("pool", "")}
    return found


def _options(record: Record, changes: dict[str, str]) -> Options:
    changes = dict(changes)
    if "exclusive" in changes:
        changes["exclusive"] = "yes" if changes["exclusive"].lower() in ("0", "no") else ""
    replaced = set(changes).union(*(rivals for rivals in RIVALS if rivals & changes.keys()))
    names = (*SHAPING.split(), "partition")
    given = {name: record.note(name) for name in names if name not in replaced} | changes
    if cpus := given.pop("numcpus", None):
        each = values.positive(given.get("cpus-per-task") or "1")
        given["ntasks"] = str(math.ceil(values.span(cpus)[0] / each))
    given["array"] = record.index_text
    return Options((name, value) for name, value in given.items() if value)


def _with_files(record: Record, tasks: list[Json], files: dict[str, str]) -> list[Json]:
    folder = Path(files.get("workdir") or record.note("workdir") or "/")
    array = {"A": patterns.agents("number"), "a": patterns.agents("index")}
    first = {
        field: patterns.for_agent(
            files[field], folder, record.name, array if is_array(record.job) else {}
        )
        for field in files.keys() - {"workdir"}
    }
    every = {"workdir": files["workdir"]} if "workdir" in files else {}
    return [task | every | (first if task is tasks[0] else {}) for task in tasks]
