"""`sbatch`."""

import math
import os
import time
from itertools import islice
from pathlib import Path

from allotd.daemon.clients.slurm import times
from allotd.daemon.clients.slurm.api import Daemon, Event
from allotd.daemon.clients.slurm.arguments import Command, Found, layered
from allotd.daemon.clients.slurm.jobs import lookup
from allotd.daemon.clients.slurm.messages import Failure, tell
from allotd.daemon.clients.slurm.submitting import scripts
from allotd.daemon.clients.slurm.submitting.batch import Batch
from allotd.daemon.clients.slurm.submitting.flags import JOB_FLAGS, variables_of
from allotd.daemon.clients.slurm.submitting.request import Request, refused_as
from allotd.daemon.clients.slurm.times import pauses
from allotd.events.slurm.options import Options, flags

COMMAND = Command(
    "sbatch [OPTIONS] [SCRIPT [ARGUMENTS]]",
    JOB_FLAGS,
    flags(
        """a,array= e,error= export= h,help i,input= kill-on-invalid-dep= no-requeue open-mode=
        get-user-env? o,output= parsable requeue test-only W,wait wrap=""",
        ignored="cpu-bind= ignore-pbs",
        refused="batch= export-file=",
    ),
)


def run(words: list[str]) -> int:
    found, others = COMMAND.read(words)
    wrapped = layered(found).values.get("wrap")
    path, *arguments = others or [""]
    if wrapped is not None and others:
        raise Failure("Script arguments not permitted with --wrap option")
    if wrapped is None:
        script, name = scripts.read_script(path), Path(path).name or "sbatch"
    else:
        script, name = b"#!/bin/sh\n" + os.fsencode(wrapped) + b"\n", "wrap"
    options = options_for(script if wrapped is None else b"", found)
    daemon = Daemon()
    with refused_as("Batch job submission failed"):
        request = Request(daemon, options, name)
        batch = Batch(request, path and str(Path(path).absolute()), arguments)
        if "test-only" in options:
            tell(_rehearse(daemon, request, batch))
            return 0
        events = batch.events(daemon, script)
        number = daemon.submit(events)
    for warning in output_warnings(events):
        tell(f"warning: {warning}")
    if "parsable" in options or "quiet" not in options:
        print(number if "parsable" in options else f"Submitted batch job {number}", flush=True)
    return _exit_code(daemon, number) if "wait" in options else 0


def _rehearse(daemon: Daemon, request: Request, batch: Batch) -> str:
    """Slurm's own line, less the id and the nodes, which a forecast does not give."""
    answer = daemon.rehearse(job := batch.outline())
    if (likely := times.from_api(answer["likely"])) is None:
        raise Failure(f"allocation failure: {answer['no_forecast']}. {answer['message']}")
    cpus = sum(group["resources"].get("cpu", 0) * group.get("count", 1) for group in job["tasks"])
    return (
        f"Job to start at {times.stamp(likely)} using {math.ceil(cpus)} processors "
        f"on {len(request.shares)} node(s) in partition {request.partition}"
    )


def options_for(script: bytes, given: Found = ()) -> Options:
    directives = scripts.options_in(script, COMMAND.table)
    return layered(directives, COMMAND.variables(variables_of("SBATCH")), given)


def output_warnings(events: list[Event]) -> list[str]:
    """A job that can't open its output has nowhere to say so. Its node may differ from here."""
    task = events[0][2]["tasks"][0]
    files = {Path(task[field]) for field in ("output", "error") if field in task}
    return [
        f"you can't write in {file.parent} here. If its node can't either, the job fails"
        for file in sorted(files)
        if "%" not in str(file.parent)
        and not (os.access(file, os.W_OK) or os.access(file.parent, os.W_OK | os.X_OK))
    ]


def _exit_code(daemon: Daemon, number: int) -> int:
    """The highest of its tasks', once it has ended. A job that was stopped gives 1."""
    waiting = pauses()
    while any(
        not job["finished"] or job["counts"]["active"] for job in lookup.numbered(daemon, [number])
    ):
        time.sleep(next(waiting))
    ended = list(lookup.named(daemon, [lookup.JobId(number)], ended=True))
    failed = (task for each in ended for task in each.tasks if task["status"] == "failed")
    for cause in islice(dict.fromkeys(filter(None, (task["message"] for task in failed))), 10):
        tell(f"error: {cause}")
    return max(each.exit[0] or int(each.outcome != "COMPLETED") for each in ended)
