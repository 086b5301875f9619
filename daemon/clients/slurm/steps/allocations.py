"""The nodes of a running job: one that exists, or one that is submitted and waited for."""

import os
import signal
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import NamedTuple

from allotd.daemon.clients.slurm.answers import Allocation
from allotd.daemon.clients.slurm.api import Daemon
from allotd.daemon.clients.slurm.arguments import CLUSTER
from allotd.daemon.clients.slurm.jobs import lookup
from allotd.daemon.clients.slurm.jobs.records import Record, is_array
from allotd.daemon.clients.slurm.messages import Failure, tell
from allotd.daemon.clients.slurm.submitting.dependencies import without_counterparts
from allotd.daemon.clients.slurm.submitting.request import Request, refused_as
from allotd.daemon.clients.slurm.times import pauses
from allotd.events import hostlists
from allotd.events.errors import Refusal
from allotd.events.slurm import values
from allotd.events.slurm.options import Options

_QUIET_SECONDS = 0.5
_HOLDER = {"interactive": True, "command": ["/bin/sh", "-c", 'read code; exit "${code:-1}"']}
"""The job lasts as long as its client is attached to this, and ends with the code it is sent."""


class Host(NamedTuple):
    name: str
    allocation: str
    cpus: int
    devices: tuple[int, ...]


class Job(NamedTuple):
    """It `is_own` if this process is in it, and so has its `variables` unless a tool took them."""

    number: int
    hosts: list[Host]
    variables: dict[str, str]
    is_own: bool = False
    steps: int = 0
    step_status: int = 0
    """These two are from the accounts, as in its first allocation."""


def enclosing_job(daemon: Daemon, options: Options) -> Job | None:
    """The one that `--jobid` names, or that this process is in. One of a real Slurm is not ours."""
    get = os.environ.get
    is_ours = get("SLURM_CLUSTER_NAME") == CLUSTER or get("SLURM_JOB_ID") == get(
        "ALLOTD_TASK_NUMBER"
    )
    own = get("SLURM_JOB_ID") if is_ours else None
    if not (text := options.values.get("jobid") or own):
        return None
    record = _own_task(daemon) if text == get("ALLOTD_TASK_NUMBER") else None
    record = record or _running(daemon, text)
    hosts = [_host(task) for task in record.tasks]
    accounts = record.tasks[0]["steps"], record.tasks[0]["step_status"]
    return Job(record.number, hosts, _placed(record, hosts), text == own, *accounts)


def _own_task(daemon: Daemon) -> Record | None:
    """This spares each task of a large array a listing of all the others."""
    job = daemon.job(os.environ.get("ALLOTD_JOB", ""))
    if not is_array(job):
        return None
    return Record(job, [daemon.allocation(os.environ.get("ALLOTD_ALLOCATION", ""))], None)


def _running(daemon: Daemon, text: str) -> Record:
    id, waiting = lookup.read_ids([text])[0], pauses()
    while not ((record := _record(daemon, id)) and _is_ready(record)):
        if record is None or record.state != "RUNNING":
            cause = f"it is {record.state}" if record else "Invalid job id specified"
            raise Failure(f"Unable to confirm allocation for job {text}: {cause}")
        time.sleep(next(waiting))
    return record


@contextmanager
def new_job(daemon: Daemon, options: Options, name: str, *, held: bool = True) -> Iterator[Job]:
    """It is cancelled if this process fails, or is stopped. Unless `held`, it needs no client."""
    for each in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(each, lambda number, _: sys.exit(128 + number))
    with refused_as("Unable to allocate resources"):
        request = Request(daemon, options, name)
    id, first = request.new_id(), _HOLDER if held else {"idle": True}
    spec = request.job("first", first, {"env": {"PWD": str(request.folder)}}, {})
    spec = without_counterparts(spec, None)
    try:
        with refused_as("Unable to allocate resources"):
            event = "job.submitted", id, spec | {"on_lost": "fail", "on_evicted": "fail"}
            number = daemon.submit([event])
        record = _await_start(daemon, number, options)
        hosts = [_host(task) for task in record.tasks]
        yield Job(
            number, hosts, request.variables([h.cpus for h in hosts]) | _placed(record, hosts)
        )
    except BaseException:
        with suppress(Failure, Refusal):
            daemon.post([("job.cancelled", id, {})])
        raise


def _await_start(daemon: Daemon, number: int, options: Options) -> Record:
    began, said = time.monotonic(), "quiet" in options
    patience = options.get("immediate", lambda text: values.count(text or "1"))
    waiting = pauses()
    while (record := _record(daemon, lookup.JobId(number))) and not _is_ready(record):
        if record.outcome:
            cause = record.job["message"] or record.outcome.lower()
            raise Failure(f"Job allocation {number} has been revoked: {cause}")
        waited = time.monotonic() - began if record.state == "PENDING" else 0
        if patience is not None and waited > max(patience, _QUIET_SECONDS):
            raise Failure("Unable to allocate resources: Requested nodes are busy")
        if waited > _QUIET_SECONDS and not said:
            tell(f"job {number} queued and waiting for resources")
            said = True
        time.sleep(next(waiting))
    if said and "quiet" not in options:
        tell(f"job {number} has been allocated resources")
    assert record is not None
    return record


def _record(daemon: Daemon, id: lookup.JobId) -> Record | None:
    found = list(lookup.named(daemon, [id], ended=False))
    own = [each for each in found if each.number == id.number and not each.is_range]
    return next(iter(own or found), None)


def _is_ready(record: Record) -> bool:
    return record.state == "RUNNING" and all(task["status"] == "running" for task in record.tasks)


def _host(task: Allocation) -> Host:
    cpus = max(int(task["resources"].get("cpu", 0)), 1)
    return Host(task["node"], task["id"], cpus, tuple(task["devices"]))


def _placed(record: Record, hosts: list[Host]) -> dict[str, str]:
    names = hostlists.compress(host.name for host in hosts)
    found = {
        **{"JOB_ID": record.number, "JOBID": record.number, "JOB_NAME": record.name},
        **{"JOB_NODELIST": names, "NODELIST": names, "CLUSTER_NAME": CLUSTER},
        **{"JOB_NUM_NODES": len(hosts), "NNODES": len(hosts)},
        **{"JOB_PARTITION": record.partition, "JOB_USER": record.job["user"]},
    }
    return {f"SLURM_{name}": str(value) for name, value in found.items() if value}
