"""The events that submit a batch script: one job, an array, or a job for each task of an array."""

import json
import os
from collections.abc import Mapping

from allotd.daemon.clients.slurm.api import Daemon, Event, Json
from allotd.daemon.clients.slurm.jobs.records import BATCH
from allotd.daemon.clients.slurm.messages import unsupported
from allotd.daemon.clients.slurm.submitting import environment, patterns, process_limits, scripts
from allotd.daemon.clients.slurm.submitting.dependencies import without_counterparts
from allotd.daemon.clients.slurm.submitting.request import Request
from allotd.events import limits
from allotd.events.errors import Invalid
from allotd.events.indices import Indices
from allotd.events.slurm import values


class Batch:
    def __init__(self, request: Request, command: str, arguments: list[str]) -> None:
        self._request, self._options = request, request.options
        self._command, self._arguments = command, arguments
        most = limits.JOB_TASKS if len(request.shares) == 1 else limits.BATCH_EVENTS
        array = self._options.get("array", lambda text: values.array(text, most))
        self._indices, self._at_once = array or (Indices(), 0)
        self._environment = self._script = ""
        self._appends = self._options.get("open-mode", values.appends)
        if "%" in self._options.values.get("input", ""):
            raise unsupported("a pattern in --input")
        if self._options.values.get("kill-on-invalid-dep", "yes").lower() != "yes":
            raise unsupported("--kill-on-invalid-dep=no", "such a job is always cancelled")

    def events(self, daemon: Daemon, script: bytes) -> list[Event]:
        variables = json.dumps(self._variables(daemon.credentials.token)).encode()
        if len(variables) > limits.SMALL_ATTACHMENT_BYTES:
            raise Invalid(f"the environment is over {limits.SMALL_ATTACHMENT_BYTES:,} bytes")
        self._environment = daemon.upload(variables)
        self._script = daemon.upload(scripts.with_prologue(script))
        id, indices = self._request.new_id(), self._indices
        if not indices:
            jobs = {id: without_counterparts(self._job({}, {}, {}), None)}
        elif len(self._request.shares) == 1:
            jobs = {id: self._array()}
        else:
            jobs = {f"{id}_{index}": self._member(at) for at, index in enumerate(indices)}
            ids = list(jobs)
            for earlier, later in zip(ids, ids[self._at_once or len(ids) :], strict=False):
                jobs[later]["after_any"] = [*jobs[later].get("after_any", ()), earlier]
        return [("job.submitted", id, job) for id, job in jobs.items()]

    def outline(self) -> Json:
        """The job, or one of an array's, with nothing to run and so with no attachment."""
        return without_counterparts(self._request.job(BATCH, {}, {}, {}), None)

    def _array(self) -> Json:
        fields = {"A": patterns.agents("number"), "a": patterns.agents("index")}
        job = self._job({"indices": str(self._indices)}, fields, {})
        limit = {"max_running": min(self._at_once, len(self._indices))} if self._at_once else {}
        return job | {"on_failure": "continue", **limit}

    def _member(self, position: int) -> Json:
        """A gang can't be a task of an array. The members' numbers follow the first one's."""
        index = self._indices[position]
        fields = {"A": patterns.agents(f"number-{position}"), "a": index}
        env = {"ALLOTD_SLURM_POSITION": str(position), "ALLOTD_SLURM_INDEX": str(index)}
        notes = {"position": position, "index": index, "members": len(self._indices)}
        job = self._job({"env": env}, fields, {name: str(n) for name, n in notes.items()})
        return without_counterparts(job, index)

    def _job(self, task: Json, fields: Mapping[str, patterns.Value], notes: dict[str, str]) -> Json:
        request, given = self._request, self._options.values
        default = "slurm-%A_%a.out" if self._indices else "slurm-%j.out"
        files = {"output": given.get("output") or default, "error": given.get("error")}
        first = {
            **{"script": self._script, "command": self._arguments, "overwrite": not self._appends},
            **{
                field: patterns.for_agent(pattern, request.folder, request.name, fields)
                for field, pattern in files.items()
                if pattern
            },
            **task,
        }
        notes = notes | {"command": self._command}
        job = request.job(BATCH, first, {"environment": self._environment}, notes)
        once = "no-requeue" in self._options
        return job | ({"on_lost": "fail", "on_evicted": "fail"} if once else {})

    def _variables(self, token: str) -> dict[str, str]:
        given, indices = self._options.values, self._indices
        export = given.get("export", "")
        found = environment.outside_any_job(environment.exported(export, token))
        found |= self._request.variables()
        found |= {f"SLURM_{name}": "0" for name in ("PROCID", "LOCALID", "NODEID", "GTIDS")}
        found |= {"ENVIRONMENT": "BATCH", "PWD": str(self._request.folder)}
        found |= {"SLURM_EXPORT_ENV": export} if export else {}
        if indices:
            first, last = indices.ranges[0], indices.ranges[-1]
            counts = {"COUNT": len(indices), "MIN": first[0], "MAX": last[-1]}
            counts["STEP"] = first.step if len(indices.ranges) == 1 else 1
            found |= {f"SLURM_ARRAY_TASK_{name}": str(n) for name, n in counts.items()}
        if path := environment.login(self._options):
            found["ALLOTD_SLURM_LOGIN"] = path
        return found | {
            "ALLOTD_SLURM_UMASK": f"{process_limits.umask():04o}",
            "ALLOTD_SLURM_LIMITS": process_limits.for_bash(
                process_limits.propagated(self._options)
            ),
            "ALLOTD_SLURM_INPUT": str(self._request.folder / (given.get("input") or os.devnull)),
        }
