"""Starts the event loop in which a step runs."""

import asyncio
import os
from collections.abc import Mapping
from pathlib import Path

from allotd.daemon.clients.slurm.api import Daemon
from allotd.daemon.clients.slurm.messages import tell
from allotd.daemon.clients.slurm.steps.holding import LINGER_SECONDS, holding
from allotd.daemon.clients.slurm.steps.links import client_of
from allotd.daemon.clients.slurm.steps.running import Running
from allotd.daemon.clients.slurm.steps.tasks import Step
from allotd.events.slurm.options import Options
from allotd.projections.views.streams import Open

_IN_A_TASK_SECONDS = 3600
"""A batch job's step waits this long for a daemon that is away."""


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
    request = Open(
        tuple(command),
        workdir=None if is_jobs else folder,
        linger=_IN_A_TASK_SECONDS if in_task else LINGER_SECONDS,
    )

    async def run() -> int:
        async with client_of(daemon) as client:
            running = Running(client, options, request, list(step.tasks(options, exported)))
            if not holds:
                return await running.run()
            revoked = f"Job allocation {step.job.number} has been revoked"
            return await holding(client, step.job, running.run, lambda: tell(revoked))

    return asyncio.run(run())
