"""`--json`, with the keys of Slurm's OpenAPI 0.0.38 that allotd has values for."""

import json
import math
import sys
from collections.abc import Iterable, Mapping

from allotd.daemon.clients.slurm.amounts import MIB, generic
from allotd.daemon.clients.slurm.api import Json
from allotd.daemon.clients.slurm.arguments import CLUSTER, SLURM_VERSION
from allotd.daemon.clients.slurm.display import job_fields, users
from allotd.daemon.clients.slurm.display.accounting_fields import AccountingLine
from allotd.daemon.clients.slurm.display.formats import Fields
from allotd.daemon.clients.slurm.jobs.records import Record
from allotd.daemon.clients.slurm.jobs.steps import StepRecord
from allotd.events import hostlists

_TEXTS = """account:a batch_host:B cluster:cluster command:o comment:k dependency:E excluded_nodes:x
    features:f group_name:g job_state:T name:j nodes:N partition:P qos:q required_nodes:n
    state_reason:r standard_error:stderr standard_input:stdin standard_output:stdout
    system_comment:system_comment tres_per_node:b user_name:u wckey:w current_working_directory:Z"""
_NUMBERS = """cpus:C cpus_per_task:cpus-per-task derived_exit_code:derivedec exit_code:exit_code
    group_id:G job_id:A minimum_cpus_per_node:c nice:y node_count:D priority:Q
    restart_cnt:restartcnt tasks:numtasks user_id:U"""
_TRES_IDS = {"cpu": 1, "mem": 2, "node": 4}


def write(plugin: str, jobs: Iterable[Json]) -> None:
    """The jobs are written as they come, since there may be millions."""
    version = dict(
        zip(("major", "minor", "micro"), map(int, SLURM_VERSION.split(".")), strict=True)
    )
    meta = {"plugin": {"type": f"openapi/{plugin}", "name": "allotd"}}
    meta["Slurm"] = {"version": version, "release": SLURM_VERSION}  # type: ignore[dict-item]
    before = f'{{"meta": {json.dumps(meta)}, "errors": [], "jobs": [\n'
    for job in jobs:
        sys.stdout.write(before + json.dumps(job))
        before = ",\n"
    print("" if before == ",\n" else before, "]}")


def of_queue(record: Record, fields: Fields[Record]) -> Json:
    def values(pairs: str) -> Iterable[tuple[str, str]]:
        named = (pair.split(":") for pair in pairs.split())
        return ((key, str(fields[name].value(record))) for key, name in named)

    is_task, limit = record.indices and not record.is_range, record.time_limit
    moments = {"submit": record.submitted, "eligible": record.eligible}
    moments |= {"start": record.expected_start or 0, "end": record.expected_end or 0}
    hosts = [{"nodename": task["node"], **_held(task["resources"])} for task in record.tasks]
    return {
        **{key: "" if text in ("(null)", "N/A", "n/a") else text for key, text in values(_TEXTS)},
        **{
            key: int(text) if text.lstrip("-").isdecimal() else None
            for key, text in values(_NUMBERS)
        },
        **{f"{name}_time": int(moment) for name, moment in moments.items()},
        "array_job_id": record.array or 0,
        "array_task_id": record.indices[0] if is_task else None,
        "array_task_string": record.index_text if record.is_range else "",
        "array_max_tasks": record.job["max_running"] or 0,
        "batch_flag": record.is_batch,
        "requeue": record.job["on_evicted"] == "requeue",
        "time_limit": round(limit / 60) if limit < math.inf else None,
        "memory_per_node": int(job_fields.per_node(record, "memory") // MIB) or None,
        "tres_req_str": job_fields.tres(record),
        "tres_alloc_str": job_fields.tres(record) if record.tasks else "",
        "job_resources": {
            "nodes": job_fields.node_list(record),
            **{"allocated_hosts": len(hosts), "allocated_cores": record.cpus},
            "allocated_nodes": hosts,
        }
        if hosts
        else {},
    }


def of_accounts(row: AccountingLine, steps: list[StepRecord]) -> Json:
    record, limit = row.record, row.record.time_limit
    is_task = record.indices and not record.is_range
    return {
        **{"job_id": record.number, "name": record.name, "cluster": CLUSTER},
        **{"user": row.user, "group": users.group_of(row.user)[0], "account": record.account},
        **{"partition": record.partition, "qos": record.note("qos") or "normal"},
        **{"nodes": row.node_list, "allocation_nodes": len(record.nodes)},
        **{"priority": record.job["priority"], "constraints": record.note("constraint")},
        "association": {"account": record.account, "cluster": CLUSTER, "user": row.user},
        "array": {
            "job_id": record.array or 0,
            "task": record.index_text if record.is_range else None,
            "task_id": record.indices[0] if is_task else None,
            "limits": {"max": {"running": {"tasks": record.job["max_running"] or 0}}},
        },
        "comment": {
            "administrator": None,
            "job": record.note("comment") or None,
            "system": record.message or None,
        },
        "state": {"current": record.lasting_state, "reason": record.reason},
        **{"exit_code": _exit(record.exit), "derived_exit_code": _exit(record.derived_exit)},
        "kill_request_user": record.job["cancelled_by"] if record.outcome == "CANCELLED" else None,
        "time": {
            **_times(record, row.cpu_seconds),
            **{"submission": int(record.submitted), "eligible": int(record.eligible)},
            "limit": round(limit / 60) if limit < math.inf else None,
        },
        "required": {
            "CPUs": record.cpus,
            "memory": int(job_fields.per_node(record, "memory") // MIB),
        },
        "tres": {
            "allocated": _tres(record.allocated, len(record.nodes)),
            "requested": _tres(record.requested, record.node_count),
        },
        "wckey": {"wckey": record.note("wckey"), "flags": []},
        "working_directory": record.note("workdir"),
        "steps": [_step(record, step) for step in steps],
    }


def _step(record: Record, step: StepRecord) -> Json:
    count, id = hostlists.count(step.nodes), int(step.id) if step.id.isdecimal() else step.id
    hosts = hostlists.expand(step.nodes) if count else []
    return {
        "step": {"job_id": record.number, "id": id, "name": step.name},
        "nodes": {"list": hosts, "count": count, "range": step.nodes},
        **{"state": step.state, "exit_code": _exit(step.exit), "tasks": {"count": step.tasks}},
        "time": _times(step, step.cpu_seconds),
        "tres": {"allocated": _tres(step.resources, count)},
    }


def _held(resources: dict[str, float]) -> Json:
    memory = int(resources.get("memory", 0) // MIB)
    return {"cpus_used": math.ceil(resources.get("cpu", 0)), "memory_allocated": memory}


def _exit(exit: tuple[int, int]) -> Json:
    code, signal = exit
    if signal:
        return {"status": "SIGNALED", "return_code": None, "signal": {"signal_id": signal}}
    return {"status": "ERROR" if code else "SUCCESS", "return_code": code}


def _times(run: Record | StepRecord, cpu_seconds: float) -> Json:
    total = {"seconds": int(cpu_seconds), "microseconds": int(cpu_seconds % 1 * 1e6)}
    moments = {"start": int(run.started or 0), "end": int(run.ended or 0)}
    return {**moments, "elapsed": int(run.elapsed), "suspended": 0, "total": total}


def _tres(amounts: Mapping[str, float], nodes: int) -> list[Json]:
    counts = {"cpu": amounts.get("cpu", 0), "mem": amounts.get("memory", 0) // MIB, "node": nodes}
    plain = [
        {"type": name, "name": None, "id": _TRES_IDS[name], "count": math.ceil(count)}
        for name, count in counts.items()
        if count
    ]
    return plain + [
        {"type": "gres", "name": name, "count": n} for name, n in generic(amounts).items()
    ]
