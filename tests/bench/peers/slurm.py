"""Slurm with accounting, set to schedule each second and on each submission. It needs root."""

import asyncio
import subprocess
import time
from pathlib import Path

from tests.support.outside import SLURM

NEEDS = SLURM / "root/usr/sbin/slurmctld-wlm"

_SCRIPTS = Path(__file__).parents[2] / "slurm"


def run_array(folder, tasks, slots):
    def run(*command):
        return subprocess.check_output(command, cwd=folder)

    programs = SLURM / "slurm/bin"
    run(_SCRIPTS / "slurm-up.sh", SLURM)
    try:
        began = time.monotonic()
        array = f"--array=1-{tasks}%{slots}", "--partition=all", "--mem=10", "--output=/dev/null"
        run(programs / "sbatch", *array, "--wrap=/bin/true")
        # `sbatch --wait` asks too seldom.
        while run(programs / "squeue", "--noheader"):
            assert time.monotonic() < began + 600
            time.sleep(0.25)
        return time.monotonic() - began
    finally:
        run(_SCRIPTS / "slurm-down.sh", SLURM)


async def measure(folder, tasks, slots):
    seconds = await asyncio.to_thread(run_array, folder, tasks, slots)
    return {"tasks": tasks, "per_second": tasks / seconds}
