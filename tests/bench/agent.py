"""The agent and the command line: time to start a task, idle cost, and many polls at once.

python -m tests.bench.agent [--quick]
"""

import asyncio
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

import psutil

from allotd.api.client import Client
from tests.bench.figures import MIB, is_quick, show, spread
from tests.bench.load import allow_many_connections
from tests.support.agents import AgentProcess, reaches
from tests.support.builders import node, report
from tests.support.processes import ALLOTD, Server
from tests.support.waits import until


def help_time(rounds):
    def seconds(*command):
        began = time.perf_counter()
        subprocess.run(command, stdout=subprocess.DEVNULL, check=True)
        return time.perf_counter() - began

    ours = [seconds(ALLOTD, "--help") for _ in range(rounds)]
    bare = [seconds(sys.executable, "-c", "") for _ in range(rounds)]
    show("help", **spread(ours), target_ms=300, ratio_to_bare_python=median(ours) / median(bare))


async def start_time(server, client, rounds):
    """The task reads the clock itself, so this ends when its program is running."""
    seconds = []
    for number in range(rounds):
        await asyncio.sleep(0.5)  # The cluster is to be idle.
        task = {"resources": {"cpu": 1}, "command": ["date", "+%s.%N"]}
        began = time.time()
        await client.submit(f"j{number}", {"tasks": [task]})
        await asyncio.sleep(0.2)  # Asking sooner would slow down what is measured.
        [allocation] = await reaches(server, f"j{number}", "succeeded")
        seconds.append(float((await client.output(allocation["id"])).data) - began)
    show("submit_to_process", **spread(seconds), target_ms=100)


async def idle_cost(agent, seconds):
    """With its launcher, and with pages that the two share counted twice."""
    main = psutil.Process(agent.process.pid)
    processes = [main, *main.children()]

    def cpu_seconds():
        return sum(sum(process.cpu_times()[:2]) for process in processes)

    before = cpu_seconds()
    await asyncio.sleep(seconds)
    show(
        "idle_agent",
        seconds=seconds,
        core_percent=(cpu_seconds() - before) / seconds * 100,
        agent_mib=main.memory_info().rss / MIB,
        with_launcher_mib=sum(process.memory_info().rss for process in processes) / MIB,
        target_core_percent=1,
        target_mib=80,
    )


async def wake_time(server, client, idle, rounds):
    """From an event to the return of the one poll that it concerns, beside `idle` others."""

    async def poll_for_ever(name):
        version = ""
        while True:
            version = (await client.assignments(name, version, wait=60)).version
            polling.add(name)

    async def wake(number):
        version = (await client.assignments("target")).version
        poll = asyncio.create_task(client.assignments("target", version))
        await asyncio.sleep(0.05)
        began = time.perf_counter()
        await server.post(report(f"target/{idle}-{number}", "target", {"cpu": 1}))
        await poll
        return time.perf_counter() - began

    polling, names = set(), [f"idle{number}" for number in range(idle)]
    await server.post(node("target", cpu=1000), *(node(name, cpu=1) for name in names))
    polls = [asyncio.create_task(poll_for_ever(name)) for name in names]
    await until(lambda: len(polling) == idle, timeout=120)
    await asyncio.sleep(1)
    seconds = [await wake(number) for number in range(rounds)]
    for poll in polls:
        poll.cancel()
    await asyncio.gather(*polls, return_exceptions=True)
    return seconds


async def main(quick):
    rounds, idle_seconds, polls = (7, 10, 200) if quick else (50, 60, 5000)
    allow_many_connections()
    help_time(rounds)
    with tempfile.TemporaryDirectory() as folder:
        async with (
            Server(Path(folder, "data")) as server,
            Client(server.url, server.token) as client,
        ):
            # Enough cores that other processes on this machine never make a task wait.
            flags = ("--cpu", "1000", "--engine", "none")
            async with AgentProcess(server, folder, "n1", *flags, quiet=False) as agent:
                await start_time(server, client, rounds)
                await idle_cost(agent, idle_seconds)
            alone, crowded = [await wake_time(server, client, idle, rounds) for idle in (0, polls)]
            ratio = median(crowded) / median(alone)
            show("poll_wake", other_polls=polls, **spread(crowded), ratio_to_no_other_polls=ratio)


if __name__ == "__main__":
    asyncio.run(main(is_quick(__doc__)))
