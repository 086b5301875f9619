"""Short tasks through a real agent, beside HyperQueue and Slurm, and the memory of a running task.

python -m tests.bench.running [--quick]
"""

import asyncio
import contextlib
import time
from functools import partial
from statistics import median

import psutil
import uvloop

from tests.bench.figures import MIB, is_quick, show
from tests.bench.peers import hyperqueue, rate_of, slurm
from tests.slurm.sites import BECOME_NOBODY, IS_ROOT, installed_for_all
from tests.support.agents import AgentProcess, public_folder
from tests.support.builders import event
from tests.support.processes import Server
from tests.support.waits import until

SLOTS = 16


@contextlib.asynccontextmanager
async def machine(slots, program=None):
    """With a `program` that all can run, the agent and its tasks are both nobody."""
    flags = "--cpu", str(slots)
    as_nobody = {"program": (*BECOME_NOBODY, program)} if program else {}
    with public_folder() as folder:
        async with (
            Server(folder / "data") as server,
            AgentProcess(server, folder, "n1", *flags, **as_nobody) as agent,
        ):
            yield server, psutil.Process(agent.process.pid)


def array(count, *command, id="sweep"):
    tasks = [{"count": count, "resources": {"cpu": 1}, "command": command}]
    return event("job.submitted", id, {"tasks": tasks, "min_available": 1})


def cpu_seconds():
    """Of the whole machine, since nobody waits for a supervisor and so nobody is told its time."""
    times = psutil.cpu_times()
    return times.user + times.system


def jobs(count, *command):
    return [array(1, *command, id=f"j{n}") for n in range(count)]


async def run(tasks, program=None, *, as_jobs=False):
    async with machine(SLOTS, program) as (server, agent):

        def spent():
            return cpu_seconds(), server.cpu_seconds(), sum(agent.cpu_times()[:2])

        began, before = time.perf_counter(), spent()
        submitted = jobs(tasks, "/bin/true") if as_jobs else [array(tasks, "/bin/true")]
        await server.post(*submitted)
        while (counts := (await server.get("/v1/cluster"))["jobs"]).get("succeeded") != len(
            submitted
        ):
            assert not counts.get("failed")
            await asyncio.sleep(0.05)
        rate = tasks / (time.perf_counter() - began)
        costs = (1000 * (now - then) / tasks for now, then in zip(spent(), before, strict=True))
        names = "cpu_ms_each", "of_that_the_daemon", "of_that_the_agent"
        figures = dict(zip(names, costs, strict=True))
        show("allotd", jobs=len(submitted), tasks=tasks, per_second=rate, **figures)
        return rate


async def memory(tasks):
    """What allotd's processes on the node gain, with shared pages divided among their users."""

    def held():
        own = (p for p in (agent, *agent.children(recursive=True)) if p.name() != "sleep")
        return sum(each.memory_full_info().pss for each in own)

    async def all_run():
        return (await server.get("/v1/cluster"))["allocations"].get("running") == tasks

    async def none_runs():
        return not await server.items("/v1/allocations", active="true")

    async with machine(tasks) as (server, agent):
        await asyncio.sleep(2)  # The launcher is to be warm.
        idle = held()
        await server.post(array(tasks, "sleep", "600"))
        await until(all_run)
        show("memory", tasks=tasks, mib_each=(held() - idle) / tasks / MIB)
        await server.post(event("job.cancelled", "sweep"))
        await until(none_runs)


async def main(quick):
    tasks, rounds = (200, 1) if quick else (3000, 5)
    with public_folder() as public:
        # HyperQueue's worker runs tasks as itself, and so does an agent that is not root.
        program = installed_for_all(public) if IS_ROOT else None
        ways = {
            "an array": partial(run, tasks, program),
            "a job for each task": partial(run, tasks, program, as_jobs=True),
            **({"an array, as another user": partial(run, tasks)} if IS_ROOT else {}),
            "HyperQueue": partial(rate_of, hyperqueue, tasks, SLOTS),
        }
        turns = [{name: await way() for name, way in ways.items()} for _ in range(rounds)]
    for name in list(ways)[:-1]:
        if ratios := [each[name] / each["HyperQueue"] for each in turns if each["HyperQueue"]]:
            spread = {"least": min(ratios), "median": median(ratios), "most": max(ratios)}
            show(f"times HyperQueue: {name}", **spread)
    rate = median(each["an array"] for each in turns)
    if theirs := await rate_of(slurm, tasks // 10, SLOTS):
        show("times Slurm", median=rate / theirs)
    await memory(20 if quick else 200)


if __name__ == "__main__":
    uvloop.run(main(is_quick(__doc__)))
