"""`sbatch`."""

import os
import time
from pathlib import Path

from allotd.daemon.slurm.api import Daemon
from allotd.daemon.slurm.arguments import Command, layered
from allotd.daemon.slurm.jobs import lookup
from allotd.daemon.slurm.messages import Failure, tell
from allotd.daemon.slurm.submitting import scripts
from allotd.daemon.slurm.submitting.batch import Batch
from allotd.daemon.slurm.submitting.flags import JOB_FLAGS, variables_of
from allotd.daemon.slurm.submitting.request import Request, refused_as
from allotd.daemon.slurm.times import pauses
from allotd.events.slurm.options import flags

COMMAND = Command(
    "sbatch [OPTIONS] [SCRIPT [ARGUMENTS]]",
    JOB_FLAGS,
    flags(
        """a,array= e,error= export= h,help i,input= kill-on-invalid-dep= no-requeue open-mode=
        o,output= parsable requeue test-only W,wait wrap=""",
        ignored="cpu-bind= get-user-env? ignore-pbs",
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
        directives = list(scripts.options_in(script, COMMAND.table))
    else:
        script, name, directives = b"#!/bin/sh\n" + os.fsencode(wrapped) + b"\n", "wrap", []
    options = layered(directives, COMMAND.variables(variables_of("SBATCH")), found)
    daemon = Daemon()
    with refused_as("Batch job submission failed"):
        request = Request(daemon, options, name)
        batch = Batch(request, path and str(Path(path).absolute()), arguments)
        if "test-only" in options:
            tell(f"Job fits {len(request.shares)} node(s) in partition {request.partition}")
            return 0
        number = daemon.post(batch.events(daemon, script))[0]["seq"]
    if "parsable" in options or "quiet" not in options:
        print(number if "parsable" in options else f"Submitted batch job {number}", flush=True)
    return _exit_code(daemon, number) if "wait" in options else 0


def _exit_code(daemon: Daemon, number: int) -> int:
    """The highest of its tasks', once it has ended. A job that was stopped gives 1."""
    waiting = pauses()
    while any(
        not job["finished"] or job["counts"]["active"] for job in lookup.numbered(daemon, [number])
    ):
        time.sleep(next(waiting))
    ended = lookup.named(daemon, [lookup.JobId(number)], ended=True)
    return max(each.exit[0] or int(each.outcome != "COMPLETED") for each in ended)
