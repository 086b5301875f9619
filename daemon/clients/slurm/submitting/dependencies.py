"""`--dependency`, as the jobs that a job comes after."""

from collections.abc import Iterator

from allotd.daemon.clients.slurm.api import Daemon, Json
from allotd.daemon.clients.slurm.jobs import lookup
from allotd.daemon.clients.slurm.jobs.records import is_array, is_member
from allotd.daemon.clients.slurm.messages import unsupported
from allotd.events.errors import Invalid
from allotd.events.quoting import quoted

FIELDS = {"afterok": "after", "afterany": "after_any"}
FIELDS |= {"afternotok": "after_failed", "after": "after_started", "aftercorr": "after_each"}
_FAILED = {"FAILED", "TIMEOUT", "OUT_OF_MEMORY", "NODE_FAIL", "PREEMPTED"}
_MET = {"after": {"COMPLETED"}, "after_failed": _FAILED, "after_started": {"COMPLETED", *_FAILED}}
_MET["after_any"] = {"COMPLETED", "CANCELLED", *_FAILED}


def dependencies(daemon: Daemon, text: str, name: str) -> dict[str, list[str]]:
    """Job ids, by the field of the job that takes them."""
    if "?" in text or "+" in text:
        raise unsupported(f"{'?' if '?' in text else '+'} in --dependency")
    found: dict[str, list[str]] = {}
    for condition in filter(None, text.split(",")):
        kind, *ids = (f"afterany:{condition}" if condition[0].isdigit() else condition).split(":")
        if (kind := kind.lower()) == "singleton":
            found.setdefault("after_any", []).extend(_namesakes(daemon, name))
        elif kind in ("afterburstbuffer", "expand"):
            raise unsupported(f"--dependency={kind}")
        elif kind in FIELDS and ids:
            for field, jobs in _all_awaited(daemon, lookup.read_ids(ids), kind):
                found.setdefault(field, []).extend(jobs)
        else:
            raise Invalid(f"Job dependency problem: {quoted(condition)} is not such as afterok:12")
    return {field: list(dict.fromkeys(ids)) for field, ids in found.items()}


def without_counterparts(job: Json, index: int | None) -> Json:
    """For a job that is no array of allotd's. It waits for one task of each, or else for all."""
    arrays = job.pop("after_each", None) or ()
    awaited = [array if index is None else f"{array}[{index}]" for array in arrays]
    return job | {"after": [*job.get("after", ()), *awaited]} if awaited else job


def _namesakes(daemon: Daemon, name: str) -> list[str]:
    return [
        job["id"] for job in daemon.jobs(details=False, user=daemon.account, name=name, active=True)
    ]


def _all_awaited(
    daemon: Daemon, ids: list[lookup.JobId], kind: str
) -> Iterator[tuple[str, list[str]]]:
    """Plain jobs, of which a pipeline may name thousands, are looked up together."""
    jobs = lookup.numbered(daemon, (id.number for id in ids))
    plain = {
        job["number"]: job["id"]
        for job in jobs
        if not is_array(job) and not is_member(job["annotations"])
    }
    for id in ids:
        if id.number in plain and id.indices is None:
            yield FIELDS["afterok" if kind == "aftercorr" else kind], [plain[id.number]]
        else:
            yield _awaited(daemon, id, kind)


def _awaited(daemon: Daemon, id: lookup.JobId, kind: str) -> tuple[str, list[str]]:
    jobs, field = list(lookup.numbered(daemon, [id.number])), FIELDS[kind]
    if not jobs:
        raise Invalid(f"Job dependency problem: there is no job {id.number}")
    array, of_whole = jobs[0], "after" if kind == "aftercorr" else field
    if is_array(array) and id.indices is None and id.number == array["number"]:
        return of_whole if array["status"] == "succeeded" else field, [array["id"]]
    records = list(lookup.named_among(daemon, jobs, [id], ended=True))
    if not records:
        raise Invalid(f"Job dependency problem: array {id.number} has no such task")
    if is_array(array):
        # The daemon may have archived the array, so what is met already is left out.
        unmet = (each for each in records if each.outcome not in _MET[of_whole])
        return of_whole, [f"{array['id']}[{index}]" for each in unmet for index in each.indices]
    if kind in ("afternotok", "aftercorr") and len(records) > 1:
        raise unsupported(f"{kind} on an array whose tasks have several nodes")
    return of_whole, [each.job["id"] for each in records]
