"""Starts the event loop in which a step runs."""

import asyncio
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, cast

from msgspec.structs import replace

from allotd.daemon.clients.slurm.api import Daemon
from allotd.daemon.clients.slurm.messages import tell
from allotd.daemon.clients.slurm.steps.accounts import Account
from allotd.daemon.clients.slurm.steps.holding import LINGER_SECONDS, holding
from allotd.daemon.clients.slurm.steps.images import image_for
from allotd.daemon.clients.slurm.steps.mpi import process_mapping
from allotd.daemon.clients.slurm.steps.running import Running
from allotd.daemon.clients.slurm.steps.tasks import Step
from allotd.daemon.clients.slurm.streaming import client_of
from allotd.daemon.clients.slurm.submitting import process_limits
from allotd.daemon.clients.slurm.submitting.environment import NO_OPEN_MPI
from allotd.events.slurm.options import Options
from allotd.projections.views.streams import Open, Rank

_IN_A_TASK_SECONDS = 3600
"""A batch job's step waits this long for a daemon that is away."""
_MPI_LAUNCHER = re.compile(r"\b(mpirun|mpiexec|orterun|orted|prterun|prted|horovodrun)\b")


def launch(
    daemon: Daemon,
    step: Step,
    options: Options,
    command: list[str],
    exported: Mapping[str, str],
    *,
    holds: bool,
) -> int:
    """With `holds`, the job is this step's own, and ends with it."""
    folder = str(Path(options.values.get("chdir") or ".").absolute())
    in_task = "ALLOTD_ALLOCATION" in os.environ and not holds
    # A task is already in the folder that its job came from, or in another if its node lacks that.
    is_jobs = folder == exported.get("SLURM_SUBMIT_DIR") and not in_task
    image, workdir = image_for(options), None if is_jobs else folder
    request = Open(
        tuple(command),
        workdir=options.values.get("container-workdir") if image else workdir,
        number=step.number,
        umask=process_limits.umask(),
        limits=cast(Any, process_limits.propagated(options)),
        container=image,
        linger=_IN_A_TASK_SECONDS if in_task else LINGER_SECONDS,
    )

    exported = {name: value for name, value in exported.items() if not _is_of_pmi(name, value)}
    if has_pmi := options.values.get("mpi") != "none":
        is_launcher = any(map(_MPI_LAUNCHER.search, command))
        if step.layout.tasks > 1 and not is_launcher:
            exported |= dict.fromkeys(("OMPI_MCA_pmix", "OMPI_MCA_pml"), NO_OPEN_MPI)
    tasks = list(step.tasks(options, exported))
    known = process_mapping([task.node_number for task in sorted(tasks)])
    program = Rank(0, len(tasks), f"{step.job.number}.{step.number}", known) if has_pmi else None

    async def run() -> int:
        async with client_of(daemon) as client:
            running = Running(client, options, replace(request, rank=program), tasks)
            account = Account(client, step, options, command[0])

            async def work() -> int:
                return max(end.code or 0 for end in await account.of(running.run()))

            if not holds:
                return await work()
            revoked = f"Job allocation {step.job.number} has been revoked"
            return await holding(client, step.job, work, lambda: tell(revoked))

    return asyncio.run(run())


def _is_of_pmi(name: str, value: str) -> bool:
    """A step may be started from a task of another."""
    return name in ("PMI_FD", "PMI_RANK", "PMI_SIZE") or value == NO_OPEN_MPI
