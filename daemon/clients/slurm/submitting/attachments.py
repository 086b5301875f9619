"""A job's script and exported variables, for its owner, until the job is archived."""

import json

from allotd.daemon.clients.slurm.api import Daemon
from allotd.daemon.clients.slurm.jobs.records import Record
from allotd.daemon.clients.slurm.messages import Failure
from allotd.daemon.clients.slurm.submitting.scripts import without_prologue
from allotd.events.errors import NotFound


def script_of(daemon: Daemon, record: Record) -> bytes:
    return without_prologue(_download(daemon, record, record.job["tasks"][0].get("script")))


def variables_of(daemon: Daemon, record: Record) -> bytes:
    found = json.loads(_download(daemon, record, record.job["tasks"][0].get("environment")) or "{}")
    lines = (f"{name}={value}\n" for name, value in found.items() if not name.startswith("ALLOTD_"))
    return "".join(lines).encode()


def _download(daemon: Daemon, record: Record, digest: str | None) -> bytes:
    if not daemon.may_change(record.job):
        raise Failure(f"Access/permission denied for job {record.id}")
    try:
        return daemon.download(digest) if digest else b""
    except NotFound:
        return b""
