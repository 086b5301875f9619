"""A lab's work: a keystroke's echo, a stream's rate, a large array, and PyTorch in slices.

python -m tests.bench.lab [--quick]
"""

import asyncio
import os
import tempfile
from pathlib import Path
from statistics import median

from allotd.api.client import Client
from allotd.projections.views.streams import Closed, Open, Resize
from tests.bench.figures import MIB, is_quick, show, spread
from tests.bench.load import timed, writes_during
from tests.support.agents import AgentProcess, allotd, environment, public_folder, reaches
from tests.support.builders import eager, event, node, shell_job
from tests.support.outside import CLIENTS
from tests.support.processes import Server
from tests.support.waits import until

TRAINING = """
import os, signal, time, torch, torch.distributed as dist

warned = []
signal.signal(signal.SIGUSR1, lambda *_: warned.append(1))
dist.init_process_group("gloo")
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(8, 1))
optimiser, first = torch.optim.SGD(model.parameters(), 0.01), 0
if os.path.exists("checkpoint"):
    first, weights = torch.load("checkpoint")
    model.load_state_dict(weights)
print("from", first)
for step in range(first, 600):
    x = torch.randn(32, 8)
    optimiser.zero_grad()
    (model(x) - x.sum(1, keepdim=True)).square().mean().backward()
    optimiser.step()
    dist.all_reduce(save := torch.tensor(float(len(warned))))
    warned.clear()
    if save and dist.get_rank() == 0:
        torch.save((step + 1, model.state_dict()), "checkpoint")
        print("saved", step + 1)
    time.sleep(0.05)
print("error", float((model.module.weight.detach() - 1).abs().max()))
"""


async def echo(server, client, task, rounds):
    async def keystroke():
        await stream.write(b"x")
        await stream.read()

    async with await client.enter(task, Open(("cat",), terminal=Resize(24, 80))) as stream:
        seconds = [await timed(keystroke()) for _ in range(rounds)]
    reads = [await timed(server.get("/v1/whoami")) for _ in range(rounds)]
    show("echo", **spread(seconds), ratio_to_a_read=median(seconds) / median(reads))


async def throughput(server, client, task, size):
    async def drain():
        received = 0
        while not isinstance(item := await stream.read(), Closed):
            received += len(item[1])
        assert (received, item.code) == (size, 0)

    idle = await writes_during(server, asyncio.sleep(1))
    async with await client.enter(task, Open(("head", "-c", str(size), "/dev/zero"))) as stream:
        before = server.memory()
        await asyncio.sleep(3)
        show("stalled_reader", daemon_growth_mib=(server.memory() - before) / MIB)
        draining = asyncio.ensure_future(timed(drain()))
        waits = await writes_during(server, draining)
    show("stream", mb_per_second=size / 1e6 / draining.result())
    show("a write, during a stream", **spread(waits), ratio=median(waits) / median(idle))


async def array(server):
    def submit(name, indices):
        task = {"indices": indices, "selector": {"no": "node"}}
        return timed(server.post(shell_job(name, "true", task=task, on_failure="continue")))

    one, many = await submit("one", "0"), await submit("many", "0-99999")
    show("array of 100,000", ms=1000 * many, ratio_to_one_task=many / one)


async def training(server, python):
    """It meets its time limit, is evicted in the next slice, and still ends."""
    env = environment(server, OMP_NUM_THREADS="1")
    with public_folder() as folder:
        slices = ("--time-limit", "25s", "--on-timeout", "requeue", "--warning", "USR1@4s")
        command = ("--nodes", "2", "--cpu", "4", "--grace", "6s", python, "-c", TRAINING)
        await allotd("run", "-d", "--name", "train", *slices, *command, env=env, cwd=folder)

        async def output():
            return (await allotd("logs", "train", "--index", "0", env=env))[1]

        async def in_second_slice():
            return (await output()).count("from") == 2

        await until(in_second_slice, 120)
        await allotd("run", "--priority", "1", "--cpu", "4", "true", env=env)
        code, _, errors = await allotd("wait", "train", env=env)
        assert code == 0, errors
        tasks = await server.items("/v1/allocations", job="train")
        causes = sorted({each["cause"] or "ended" for each in tasks})
        show("PyTorch over two agents", causes=causes, rank_0=(await output()).splitlines())


async def main(quick):
    with tempfile.TemporaryDirectory() as folder:
        async with (
            Server(Path(folder, "data")) as server,
            Client(server.url, server.token) as client,
            AgentProcess(server, folder, "a", "--cpu", "4"),
            AgentProcess(server, folder, "b", "--cpu", "4"),
        ):
            await server.post(eager(), node("n0"), shell_job("j", "sleep 600"))
            (task,) = await reaches(server, "j", "running")
            await echo(server, client, task["id"], 100 if quick else 1000)
            await throughput(server, client, task["id"], 10**8 if quick else 2 * 10**9)
            await array(server)
            await server.post(event("job.cancelled", "j"))
            if os.access(python := CLIENTS / "bin/python", os.X_OK):
                await training(server, python)
            else:
                show("PyTorch over two agents", skipped="`make clients` installs PyTorch")


if __name__ == "__main__":
    asyncio.run(main(is_quick(__doc__)))
