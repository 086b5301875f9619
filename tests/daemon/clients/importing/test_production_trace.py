"""Alibaba's openb trace, through the real programs from the first row to a restart."""

import asyncio
import os
import subprocess
from collections import Counter

import pytest

from tests.support.outside import TRACES
from tests.support.processes import ALLOTD, Server

FILES = [TRACES / "openb_node_list_all_node.csv", TRACES / "openb_pod_list_default.csv"]

pytestmark = pytest.mark.skipif(
    not all(file.exists() for file in FILES), reason="set ALLOTD_TRACES to Alibaba's traces"
)


async def allotd(server, *arguments):
    options = {"env": os.environ | server.environment, "capture_output": True, "text": True}
    return await asyncio.to_thread(subprocess.run, [ALLOTD, *arguments], check=True, **options)


async def reads(server):
    cluster = await server.settle(timeout=120)
    kinds = ("nodes", "jobs", "allocations", "queues")
    at = cluster["seq"]  # A queue's past use fades as time passes.
    return {"cluster": cluster} | {kind: await server.items(f"/v1/{kind}", at=at) for kind in kinds}


def overfull(nodes, allocations):
    """Summed from the allocations, so that a fault in the nodes' own totals can't hide one."""
    free = Counter()
    for node in nodes:
        free.update({(node["id"], name): round(n * 1000) for name, n in node["capacity"].items()})
        free.update({(node["id"], gpu): 1000 for gpu in range(node["capacity"].get("gpu", 0))})
    for each in allocations:
        held = {name: round(n * 1000) for name, n in each["resources"].items()}
        devices = each["devices"] or ()
        assert bool(devices) == bool(held.get("gpu"))
        held |= {device: held["gpu"] // len(devices) for device in devices}
        free.subtract({(each["node"], what): amount for what, amount in held.items()})
    return [place for place, left in free.items() if left < 0]


async def test_it_is_placed_within_capacity_and_survives_a_kill(tmp_path):
    async with Server(tmp_path / "data") as server:
        done = await allotd(server, "import", *FILES)
        assert done.stdout == "Imported 1,523 nodes and 8,152 jobs.\n"
        assert "100%" in done.stderr
        before = await reads(server)
        assert (len(before["nodes"]), before["cluster"]["capacity"]["gpu"]) == (1523, 6212)
        assert {job["id"] for job in before["jobs"]} == {f"openb-pod-{n:04}" for n in range(8152)}
        assert len({each["job"] for each in before["allocations"]}) >= 7000
        assert overfull(before["nodes"], before["allocations"]) == []

        await server.kill()
        await server.start()
        assert await reads(server) == before
        again = await allotd(server, "import", *FILES)
        assert again.stdout == "Imported nothing.\nPassed over 9,675: already imported\n"
