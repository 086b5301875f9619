"""Logs for the tests of history, usage and simulation, with times in hours from midnight."""

from hashlib import sha256

from allotd.events import codec
from allotd.events.data import DAEMON, Decision
from allotd.events.record import Archived, Record
from allotd.events.vocabulary import TYPES

MIDNIGHT = 1_700_006_400.0
HOUR = 3600


def at(hour, type, subject, principal="admin", **data):
    """`at(1.5, "allocation.ended", "a", outcome="failed")`. It gets its `seq` from `logged`."""
    return MIDNIGHT + hour * HOUR, subject, codec.convert(data, TYPES[type]), principal


def registered(hour, node, **capacity):
    return at(hour, "node.registered", node, capacity=capacity or {"cpu": 64})


def submitted(hour, job, resources=None, count=1, **spec):
    tasks = [{"resources": resources or {"cpu": 1}, "count": count}]
    return at(hour, "job.submitted", job, tasks=tasks, **spec)


def placed(hour, job, nodes, **resources):
    """`nodes` maps each allocation to its node."""
    allocations = [
        {"id": id, "task": "0", "index": index, "node": node, "resources": resources}
        for index, (id, node) in enumerate(nodes.items())
    ]
    return at(hour, "job.placed", job, allocations=allocations)


def reported(hour, allocation, node, job=None, **resources):
    return at(hour, "allocation.reported", allocation, node=node, job=job, resources=resources)


def ended(hour, allocation, outcome="succeeded"):
    return at(hour, "allocation.ended", allocation, outcome=outcome)


def archived(hour, job, *allocations):
    finished = "2023-11-15T00:00:00Z"
    return [
        *(
            at(hour, "allocation.archived", id, status="succeeded", resources={}, job=job)
            for id in allocations
        ),
        at(
            hour,
            "job.archived",
            job,
            status="succeeded",
            finished=finished,
            allocations=allocations,
        ),
    ]


def logged(events):
    """Records in this order of arrival, noted as the writer notes what mentions archived work."""
    records, gone, recorded = [], set(), 0
    for seq, (time, subject, data, by) in enumerate(events, 1):
        job = getattr(data, "job", None)
        jobs = {job: "succeeded"} if ("job", job) in gone else {}
        own = data.ABOUT == "allocation" and ("allocation", subject) in gone
        note = Archived(own, jobs) if own or jobs else None
        by, recorded = DAEMON if isinstance(data, Decision) else by, max(recorded, time)
        id = sha256(codec.encode([data.TYPE, subject, time, data])).hexdigest()[:12]
        records.append(Record(seq, id, by, subject, time, recorded, by, data, note))
        if data.TYPE.endswith(".archived"):
            gone.add((data.ABOUT, subject))
    return records
