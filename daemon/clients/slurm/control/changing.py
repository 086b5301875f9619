"""`scontrol hold`, `release`, `requeue` and `update`."""

import math
import signal

from allotd.daemon.clients.slurm.api import Daemon, Json
from allotd.daemon.clients.slurm.jobs import changes, lookup
from allotd.daemon.clients.slurm.jobs.records import Record
from allotd.daemon.clients.slurm.messages import Failure, unsupported
from allotd.events import hostlists
from allotd.events.quoting import quoted
from allotd.events.slurm import values

_NODE_EVENTS = {"DRAIN": "node.cordoned", "DOWN": "node.drained"}
_NODE_EVENTS |= dict.fromkeys(("RESUME", "UNDRAIN", "IDLE"), "node.uncordoned")


def set_held(daemon: Daemon, words: list[str], *, held: bool) -> bool:
    """Like the others here, it returns whether every job took the change."""
    return changes.send(daemon, _unfinished(daemon, words), "job.updated", {"held": held})


def requeue(daemon: Daemon, words: list[str], *, held: bool) -> bool:
    records = [record for record in _unfinished(daemon, words) if record.active]
    if not records:
        raise Failure(f"Job is pending execution for job {words[0]}")
    if any(record.job["on_evicted"] == "fail" for record in records):
        raise Failure(f"Requested operation is presently disabled for job {words[0]}")
    # It may be in that job, whose caller wants to hear that this worked.
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    if held and not changes.send(daemon, records, "job.updated", {"held": True}):
        return False
    # One that is being evicted is on its way back already.
    running = (record for record in records if record.state == "RUNNING")
    return changes.send(daemon, running, "job.requeue_requested", {})


def update(daemon: Daemon, words: list[str]) -> bool:
    if words and "=" not in words[0] and len(words) > 1:
        words = [f"{words[0]}={words[1]}", *words[2:]]
    if loose := [word for word in words if "=" not in word]:
        raise Failure(f"Invalid input: {quoted(loose[0])}; write Name=value")
    settings = {name.lower(): value for name, value in (word.split("=", 1) for word in words)}
    if job := settings.pop("jobid", None) or settings.pop("job", None):
        records = _unfinished(daemon, [job])
        return changes.send(daemon, records, "job.updated", _job_changes(settings, records[0]))
    if nodes := settings.pop("nodename", None) or settings.pop("node", None):
        _update_nodes(daemon, hostlists.expand(nodes), settings)
        return True
    raise unsupported("that update", "give JobId= or NodeName=")


def _unfinished(daemon: Daemon, words: list[str]) -> list[Record]:
    ids = lookup.read_ids(word.rpartition("=")[2] for word in words)
    jobs = list(lookup.numbered(daemon, (id.number for id in ids)))
    known = {job["number"] for job in jobs}
    named = lookup.named_among(daemon, jobs, ids, ended=False)
    records = [each for each in named if not each.outcome]
    found = {number for record in records for number in (record.number, record.array)}
    for number in sorted({id.number for id in ids} - found):
        cause = "Job has already finished" if number in known else "Invalid job id specified"
        raise Failure(f"{cause} for job {number}")
    if not records:
        raise Failure("give a job's id")
    return records


def _job_changes(settings: dict[str, str], record: Record) -> Json:
    found: Json = {}
    for name, value in settings.items():
        if name.rstrip("+-") == "timelimit":
            found["time_limit"] = _time_limit(name[9:] + value, record.time_limit)
        elif name in ("priority", "nice"):
            found[name] = values.count(value) if name == "priority" else values.nice(value)
        else:
            raise unsupported(f"changing a job's {name}", "TimeLimit, Priority and Nice can be")
    return found


def _time_limit(text: str, present: float) -> float | str:
    if text[:1] not in ("+", "-") or text == "-1":
        return values.time_limit(text)
    changed = present + values.seconds(text[1:]) * (1 if text[0] == "+" else -1)
    return "never" if math.isinf(changed) else changed


def _update_nodes(daemon: Daemon, nodes: list[str], settings: dict[str, str]) -> None:
    state, reason = settings.pop("state", "").upper(), settings.pop("reason", None)
    if settings or state not in _NODE_EVENTS:
        raise unsupported("that change to a node", f"State can be {', '.join(_NODE_EVENTS)}")
    if state in ("DRAIN", "DOWN") and not reason:
        raise Failure("You must specify a reason when DOWNING or DRAINING a node. Request denied")
    data = {"reason": reason} | ({"deadline": "0s"} if state == "DOWN" else {})
    daemon.post([(_NODE_EVENTS[state], node, data) for node in nodes])
