"""How long Slurm's commands take to start and finish, and squeue's memory for a long queue."""

import asyncio
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import median

import uvloop

from allotd.daemon.slurm.linking import link
from tests.bench.figures import MIB, is_quick, show
from tests.support.agents import environment
from tests.support.builders import job, node
from tests.support.processes import ALLOTD, Server


def run(command, env):
    """Its seconds, peak bytes and lines. A small parent starts it, as a peak is inherited."""
    script = "; ".join(
        (
            "import resource, subprocess, sys, time",
            "began = time.perf_counter()",
            "subprocess.run(sys.argv[1:], check=True)",
            "peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss",
            "print(time.perf_counter() - began, peak)",
        )
    )
    *lines, last = subprocess.check_output(
        [sys.executable, "-c", script, *command], env=env
    ).splitlines()
    seconds, kibibytes = last.split()
    return float(seconds), int(kibibytes) * 1024, len(lines)


async def measure(folder, rounds, sizes):
    link(folder / "bin")
    async with Server(folder / "data") as server:
        env = environment(server, PYTHONDONTWRITEBYTECODE="")
        await server.post(node("n1", cpu=1))
        commands = {
            "allotd --help": [ALLOTD, "--help"],
            "allotd jobs": [ALLOTD, "jobs"],
            "sbatch": [folder / "bin/sbatch", "--hold", "--wrap", "true"],
            "squeue": [folder / "bin/squeue"],
        }
        seconds = {name: [] for name in commands}
        for _ in range(rounds):
            for name, command in commands.items():
                seconds[name].append((await asyncio.to_thread(run, command, env))[0])
        for name, taken in seconds.items():
            ratio = median(taken) / median(seconds["squeue"])
            show(name, median_ms=1000 * median(taken), of_squeue=ratio)
        jobs = rounds
        for size in sizes:
            while jobs < size:
                numbers = range(jobs, jobs := min(jobs + 1000, size))
                await server.post(*(job(f"j{n}", {"cpu": 1}) for n in numbers))
            taken, peak, lines = await asyncio.to_thread(run, [*commands["squeue"], "-h"], env)
            assert lines == size
            show("squeue of a long queue", jobs=size, seconds=taken, peak_mib=peak / MIB)


if __name__ == "__main__":
    rounds, sizes = (3, [1000]) if is_quick(__doc__) else (25, [20_000, 100_000])
    with tempfile.TemporaryDirectory() as folder:
        uvloop.run(measure(Path(folder), rounds, sizes))
