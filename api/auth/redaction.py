"""Tasks' `env` often holds secrets, so only some callers see it."""

import msgspec
from msgspec import Raw
from msgspec.structs import replace

from allotd.api.auth.callers import Caller
from allotd.events.commands import JobSubmitted, JobUpdated
from allotd.events.record import decode_line, decode_record
from allotd.projections.state.identities import Identities
from allotd.projections.views import JobView

_decode_object = msgspec.json.Decoder(dict[str, Raw]).decode
_decode_objects = msgspec.json.Decoder(list[dict[str, Raw]]).decode


def job_for(caller: Caller, job: JobView) -> JobView:
    if caller.reads_whole(job.identity) or all(task.env is None for task in job.tasks):
        return job
    return replace(job, tasks=tuple(replace(task, env=None) for task in job.tasks))


def line_for(caller: Caller, identities: Identities, line: bytes) -> bytes:
    # The log keeps `data` as it was sent, so the key may be spelled with escapes.
    if b'"env"' not in line and b"\\u" not in line:
        return line
    record = decode_line(line)
    if record.type not in (JobSubmitted.TYPE, JobUpdated.TYPE):
        return line
    whole = decode_record(line)
    user = getattr(whole.data, "user", None) or whole.as_user
    if not whole.data.tasks or caller.reads_whole(identities.of(whole.principal, whole.seq, user)):
        return line
    data = _decode_object(record.data)
    tasks = _decode_objects(data["tasks"])
    for task in tasks:
        task.pop("env", None)
    return msgspec.json.encode({**_decode_object(line), "data": {**data, "tasks": tasks}})
