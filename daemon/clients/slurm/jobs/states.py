"""Slurm's job states and reasons."""

from allotd.daemon.clients.slurm.answers import Allocation, Job
from allotd.events.errors import Invalid
from allotd.events.quoting import quoted

CODES = {
    **{"PENDING": "PD", "RUNNING": "R", "COMPLETING": "CG", "COMPLETED": "CD", "FAILED": "F"},
    **{"CANCELLED": "CA", "TIMEOUT": "TO", "NODE_FAIL": "NF", "PREEMPTED": "PR"},
    **{"OUT_OF_MEMORY": "OOM", "REQUEUED": "RQ"},
    # No job is in these, but tools ask for them.
    **{"SUSPENDED": "S", "CONFIGURING": "CF", "BOOT_FAIL": "BF", "DEADLINE": "DL"},
    **{"RESIZING": "RS", "REVOKED": "RV", "SPECIAL_EXIT": "SE", "STOPPED": "ST"},
    **{"REQUEUE_HOLD": "RH", "REQUEUE_FED": "RF", "SIGNALING": "SI", "STAGE_OUT": "SO"},
}
UNFINISHED = frozenset({"PENDING", "RUNNING", "COMPLETING"})
SHOWN_SECONDS = 300
"""Slurm's MinJobAge: how long squeue and scontrol list a job that has ended."""
REASONS = {
    **{"held": "JobHeldUser", "dependency": "Dependency", "not_before": "BeginTime"},
    **{"max_running": "JobArrayTaskLimit", "queue_max": "QOSResourceLimit"},
    **{"no_node_fits": "ReqNodeNotAvail", "reserved": "Priority", "window": "ReqNodeNotAvail"},
    **{"retrying": "BeginTime", "lost": "NodeDown", "budget": "AssocGrpBillingMinutes"},
    **dict.fromkeys(
        ("resources", "fragmentation", "gang", "preempting", "neighbours"), "Resources"
    ),
}
ENDINGS = {
    **{"FAILED": "NonZeroExitCode", "TIMEOUT": "TimeLimit"},
    **{"NODE_FAIL": "NodeDown", "OUT_OF_MEMORY": "OutOfMemory"},
}

_BY_CAUSE = {
    **{"time_limit": "TIMEOUT", "out_of_memory": "OUT_OF_MEMORY", "cancelled": "CANCELLED"},
    **{"evicted": "PREEMPTED", "drain": "PREEMPTED", "requeued": "REQUEUED"},
    **dict.fromkeys(("lost", "node_fault", "reboot", "shutdown"), "NODE_FAIL"),
}
_NAMES = {spelling: name for name, code in CODES.items() for spelling in (name, code)}


def read_states(words: list[str]) -> frozenset[str]:
    given = [word.upper() for word in words]
    if unknown := set(given) - {*_NAMES, "ALL"}:
        raise Invalid(f"Invalid job state specified: {quoted(min(unknown))}")
    return frozenset(CODES if "ALL" in given else (_NAMES[word] for word in given))


def outcome_of_job(job: Job, tasks: list[Allocation]) -> str | None:
    if job["status"] != "failed":
        return {"succeeded": "COMPLETED", "cancelled": "CANCELLED"}.get(job["status"])
    causes = [job["cause"], *(task["cause"] for task in tasks if task["status"] == "failed")]
    return next((_BY_CAUSE[cause] for cause in causes if cause in _BY_CAUSE), "FAILED")


def outcome_of_run(tasks: list[Allocation]) -> str:
    """For a run that another has followed."""
    if any(task["status"] == "lost" for task in tasks):
        return "NODE_FAIL"
    first = tasks[0]
    ended = {"succeeded": "COMPLETED", "failed": "FAILED"}.get(first["status"], "REQUEUED")
    return _BY_CAUSE.get(first["cause"] or "", ended)


def outcome_of_task(job: Job, task: Allocation, *, cancelled: bool) -> str | None:
    """For a task of an array. It has none while it runs, or if it is to run again."""
    if task["status"] == "succeeded" and not task["cause"]:
        return "COMPLETED"
    found = "NODE_FAIL" if task["status"] == "lost" else _BY_CAUSE.get(task["cause"] or "")
    again = found == "REQUEUED" or (found == "PREEMPTED" and job["on_evicted"] == "requeue")
    again |= task["status"] == "lost" and job["on_lost"] != "fail"
    if found and not again:
        return found
    if task["status"] == "failed" and not again:
        return "FAILED"
    if cancelled or job["status"] == "cancelled":
        return "CANCELLED"
    return "FAILED" if task["status"] == "stopped" and not again else None
