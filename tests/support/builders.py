"""Events as callers post them."""

from datetime import UTC, datetime
from urllib.parse import quote

EVERY_RULE = ["guarantee", "priority", "fair_share"]


def event(type, subject, data=None, **envelope):
    """`event("node.registered", "n1", {"capacity": {"cpu": 8}}, time=..., id=...)`."""
    return {"type": type, "subject": subject, "data": data or {}, **envelope}


def node(name, labels=None, **capacity):
    """`node("n1", cpu=8)`."""
    return event("node.registered", name, {"capacity": capacity, "labels": labels or {}})


def job(name, resources, count=1, **spec):
    """`job("j1", {"cpu": 1}, count=4, queue="research")`."""
    return event(
        "job.submitted", name, {"tasks": [{"resources": resources, "count": count}], **spec}
    )


def report(name, node, resources, **data):
    """`report("n1/backup", "n1", {"cpu": 1})`."""
    return event("allocation.reported", name, {"node": node, "resources": resources, **data})


def config(**keys):
    return event("config.changed", "cluster", keys)


def eager(**keys):
    """A config that evicts at once, for every reason."""
    return config(**{"preemption_delay": 0, "evict_for": EVERY_RULE, **keys})


def path(*parts):
    """`path("allocations", "n1/backup")` is `/v1/allocations/n1%2Fbackup`."""
    return "/v1/" + "/".join(quote(part, safe="") for part in parts)


def stamp(instant):
    """Seconds since 1970 as an event's `time`."""
    return datetime.fromtimestamp(instant, UTC).isoformat()


def ended(allocation, outcome="succeeded", **data):
    return event("allocation.ended", allocation, {"outcome": outcome, **data})


def gang(name, resources, count, **spec):
    tasks = [{"resources": resources, "count": count}]
    return event("job.submitted", name, {"tasks": tasks, "min_available": "all", **spec})


def shell_job(name, script, *, task=(), **spec):
    group = {"resources": {"cpu": 1}, "command": ["sh", "-c", script], **dict(task)}
    return event("job.submitted", name, {"tasks": [group], **spec})


def pods(name, resources, count=1, task=(), cluster="k", namespace="default", **spec):
    """A job as a bridge submits it."""
    uids = [[f"{name}-{number}" for number in range(count)]]
    spec = {
        "tasks": [{"resources": resources, "count": count, **dict(task)}],
        "min_available": count,
        "user": f"namespace:{namespace}",
        "pods": {"cluster": cluster, "namespace": namespace, "uids": uids, "names": uids},
        **spec,
    }
    return event("job.submitted", name, spec)


def bridged(name, cluster="k", **capacity):
    return node(name, {"bridge.cluster": cluster}, **capacity)
