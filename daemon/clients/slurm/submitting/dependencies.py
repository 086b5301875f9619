"""`--dependency`, as the jobs that a job comes after."""

from allotd.daemon.clients.slurm.api import Daemon
from allotd.daemon.clients.slurm.jobs import lookup
from allotd.daemon.clients.slurm.jobs.records import is_array, records_of
from allotd.daemon.clients.slurm.messages import unsupported
from allotd.events.errors import Invalid
from allotd.events.quoting import quoted

_FIELDS = {"afterok": "after", "afterany": "after_any"}
_FIELDS |= {"afternotok": "after_failed", "after": "after_started"}


def dependencies(daemon: Daemon, text: str, name: str) -> dict[str, list[str]]:
    """Job ids, by the field of the job that takes them."""
    if "?" in text or "+" in text:
        raise unsupported(f"{'?' if '?' in text else '+'} in --dependency")
    found: dict[str, list[str]] = {}
    for condition in filter(None, text.split(",")):
        kind, *ids = (f"afterany:{condition}" if condition[0].isdigit() else condition).split(":")
        if (kind := kind.lower()) == "singleton":
            found.setdefault("after_any", []).extend(_namesakes(daemon, name))
        elif kind in ("aftercorr", "afterburstbuffer", "expand"):
            raise unsupported(f"--dependency={kind}")
        elif kind in _FIELDS and ids:
            found.setdefault(_FIELDS[kind], []).extend(_jobs(daemon, lookup.read_ids(ids), kind))
        else:
            raise Invalid(f"Job dependency problem: {quoted(condition)} is not such as afterok:12")
    return {field: list(dict.fromkeys(ids)) for field, ids in found.items()}


def _namesakes(daemon: Daemon, name: str) -> list[str]:
    return [
        job["id"] for job in daemon.jobs(details=False, user=daemon.account, name=name, active=True)
    ]


def _jobs(daemon: Daemon, ids: list[lookup.JobId], kind: str) -> list[str]:
    jobs = {job["number"]: job for job in lookup.numbered(daemon, (id.number for id in ids))}
    gangs = [next(records_of(job)) for job in jobs.values() if not is_array(job)]
    found = []
    for number, indices, _ in ids:
        members = [each for each in gangs if each.array == number]
        if members and indices is not None:
            members = [each for each in members if each.among(indices)]
        elif number not in jobs or indices is not None:
            if any(map(is_array, jobs.values())):
                raise unsupported("a dependency on one task of an array", "name the whole array")
            raise Invalid(f"Job dependency problem: there is no job {number}")
        if kind == "afternotok" and len(members) > 1:
            raise unsupported("afternotok on an array whose tasks have several nodes")
        if indices is not None and not members:
            raise Invalid(f"Job dependency problem: array {number} has no such task")
        found += [each.job["id"] for each in members] or [jobs[number]["id"]]
    return found
