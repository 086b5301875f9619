"""`scontrol hold`, `release`, `requeue` and `update`."""

import os
import signal
from itertools import groupby

from allotd.daemon.clients.slurm.api import Daemon, Json
from allotd.daemon.clients.slurm.control.revising import job_changes
from allotd.daemon.clients.slurm.jobs import changes, lookup
from allotd.daemon.clients.slurm.jobs.records import Record, is_array
from allotd.daemon.clients.slurm.messages import Failure, unsupported
from allotd.events import hostlists
from allotd.events.quoting import quoted

_NODE_EVENTS = {"DRAIN": "node.cordoned", "DOWN": "node.drained"}
_NODE_EVENTS |= dict.fromkeys(("RESUME", "UNDRAIN", "IDLE"), "node.uncordoned")


def set_held(daemon: Daemon, words: list[str], *, held: bool) -> bool:
    """Like the others here, it returns whether every job took the change."""
    records = _named(daemon, words)
    if not held and (
        whole := [each for each in records if each.job["held"] and is_array(each.job)]
    ):
        _hold_the_others(daemon, whole)
    return changes.send(daemon, records, ("job.updated", {"held": held}))


def _hold_the_others(daemon: Daemon, records: list[Record]) -> None:
    """Before some tasks of a held array are released, its hold becomes one of each task."""
    for job in {each.job["id"]: each.job for each in records}.values():
        if waiting := job["details"]["waiting"]:
            holds: list[Json] = [{"held": False}, {"held": True, "indices": waiting}]
            daemon.post([("job.updated", job["id"], data) for data in holds])


def requeue(daemon: Daemon, words: list[str], *, held: bool) -> bool:
    records = [each for each in _named(daemon, words, ended=True) if each.state != "PENDING"]
    if not records:
        raise Failure(f"Job is pending execution for job {words[0]}")
    if any(record.job["on_evicted"] == "fail" for record in records):
        raise Failure(f"Requested operation is presently disabled for job {words[0]}")
    # A script that requeues itself on SIGTERM could otherwise never be cancelled.
    own = (each for each in records if each.job["id"] == os.environ.get("ALLOTD_JOB"))
    if any(each.active and each.outcome == "CANCELLED" for each in own):
        raise Failure(f"Job has been cancelled for job {words[0]}")
    # It may be in that job, whose caller wants to hear that this worked.
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    commands: list[tuple[str, Json]] = [
        ("job.requeue_requested", {}),
        ("job.updated", {"held": True}),
    ]
    return changes.send(daemon, records, *commands[: 1 + held], ended=True)


def update(daemon: Daemon, words: list[str]) -> bool:
    if words and "=" not in words[0] and len(words) > 1:
        words = [f"{words[0]}={words[1]}", *words[2:]]
    if loose := [word for word in words if "=" not in word]:
        raise Failure(f"Invalid input: {quoted(loose[0])}; write Name=value")
    settings = {name.lower(): value for name, value in (word.split("=", 1) for word in words)}
    if job := settings.pop("jobid", None) or settings.pop("job", None):
        jobs = (list(alike) for _, alike in groupby(_named(daemon, [job]), lambda r: r.job["id"]))
        updates = [(some, job_changes(daemon, some[0], settings)) for some in jobs]
        taken = [changes.send(daemon, some, ("job.updated", data)) for some, data in updates]
        return all(taken)
    if nodes := settings.pop("nodename", None) or settings.pop("node", None):
        _update_nodes(daemon, hostlists.expand(nodes), settings)
        return True
    raise unsupported("that update", "give JobId= or NodeName=")


def _named(daemon: Daemon, words: list[str], *, ended: bool = False) -> list[Record]:
    ids = lookup.read_ids(word.rpartition("=")[2] for word in words)
    jobs = list(lookup.numbered(daemon, (id.number for id in ids)))
    known = {job["number"] for job in jobs}
    named = lookup.named_among(daemon, jobs, ids, ended=ended)
    records = [each for each in named if ended or not each.outcome]
    found = {number for record in records for number in (record.number, record.array)}
    for number in sorted({id.number for id in ids} - found):
        cause = "Job has already finished" if number in known else "Invalid job id specified"
        raise Failure(f"{cause} for job {number}")
    if not records:
        raise Failure("give a job's id")
    return records


def _update_nodes(daemon: Daemon, nodes: list[str], settings: dict[str, str]) -> None:
    state, reason = settings.pop("state", "").upper(), settings.pop("reason", None)
    if settings or state not in _NODE_EVENTS:
        raise unsupported("that change to a node", f"State can be {', '.join(_NODE_EVENTS)}")
    if state in ("DRAIN", "DOWN") and not reason:
        raise Failure("You must specify a reason when DOWNING or DRAINING a node. Request denied")
    data = {"reason": reason} | ({"deadline": "0s"} if state == "DOWN" else {})
    daemon.post([(_NODE_EVENTS[state], node, data) for node in nodes])
