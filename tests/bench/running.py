"""Short tasks through a real agent, beside HyperQueue and Slurm, and the memory of a running task.

python -m tests.bench.running [--quick]
"""

import asyncio
import contextlib
import tempfile
import time
from pathlib import Path
from statistics import median

import psutil
import uvloop

from tests.bench.figures import MIB, is_quick, show
from tests.bench.peers import hyperqueue, rate_of, slurm
from tests.support.agents import AgentProcess
from tests.support.builders import event, path
from tests.support.processes import Server
from tests.support.waits import until

SLOTS = 16


@contextlib.asynccontextmanager
async def machine(slots):
    with tempfile.TemporaryDirectory() as folder:
        async with (
            Server(Path(folder, "data")) as server,
            AgentProcess(server, folder, "n1", "--cpu", str(slots)) as agent,
        ):
            yield server, psutil.Process(agent.process.pid)


def array(count, *command):
    tasks = [{"count": count, "resources": {"cpu": 1}, "command": command}]
    return event("job.submitted", "sweep", {"tasks": tasks, "min_available": 1})


def cpu_seconds():
    """Of the whole machine, since nobody waits for a supervisor and so nobody is told its time."""
    times = psutil.cpu_times()
    return times.user + times.system


async def run(tasks):
    async with machine(SLOTS) as (server, agent):

        def spent():
            return cpu_seconds(), server.cpu_seconds(), sum(agent.cpu_times()[:2])

        began, before = time.perf_counter(), spent()
        await server.post(array(tasks, "/bin/true"))
        while (status := (await server.get(path("jobs", "sweep")))["status"]) != "succeeded":
            assert status != "failed"
            await asyncio.sleep(0.05)
        rate = tasks / (time.perf_counter() - began)
        costs = (1000 * (now - then) / tasks for now, then in zip(spent(), before, strict=True))
        names = "cpu_ms_each", "of_that_the_daemon", "of_that_the_agent"
        show("allotd", tasks=tasks, per_second=rate, **dict(zip(names, costs, strict=True)))
        return rate


async def memory(tasks):
    """What allotd's processes on the node gain, with shared pages divided among their users."""

    def held():
        own = (p for p in (agent, *agent.children(recursive=True)) if p.name() != "sleep")
        return sum(each.memory_full_info().pss for each in own)

    async def all_run():
        return (await server.get("/v1/cluster"))["allocations"].get("running") == tasks

    async with machine(tasks) as (server, agent):
        await asyncio.sleep(2)  # The launcher is to be warm.
        idle = held()
        await server.post(array(tasks, "sleep", "600"))
        await until(all_run)
        show("memory", tasks=tasks, mib_each=(held() - idle) / tasks / MIB)


async def main(quick):
    tasks, rounds = (200, 1) if quick else (3000, 5)
    pairs = [(await run(tasks), await rate_of(hyperqueue, tasks, SLOTS)) for _ in range(rounds)]
    rate = median(ours for ours, _ in pairs)
    if ratios := [ours / theirs for ours, theirs in pairs if theirs]:
        show("times HyperQueue", least=min(ratios), median=median(ratios), most=max(ratios))
    if theirs := await rate_of(slurm, tasks // 10, SLOTS):
        show("times Slurm", median=rate / theirs)
    await memory(20 if quick else 200)


if __name__ == "__main__":
    uvloop.run(main(is_quick(__doc__)))
