"""HyperQueue with one worker. It keeps no journal, so nothing is durable."""

import asyncio
import subprocess

from tests.outside import PEERS

NEEDS = PEERS / "hyperqueue/bin/python"

_SCRIPT = """
import sys, time
from hyperqueue import Job, LocalCluster
from hyperqueue.cluster import WorkerConfig

tasks, slots = map(int, sys.argv[1:])
with LocalCluster(".", WorkerConfig(cores=slots)) as cluster:
    client, job = cluster.client(), Job(default_workdir=".")
    for _ in range(tasks):
        job.program(["/bin/true"])
    began = time.monotonic()
    assert client.wait_for_jobs([client.submit(job)])
    print(time.monotonic() - began)
"""
# Its server listens on every address, so it gets a network of its own.
_ALONE = "unshare", "--map-root-user", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "-"


async def measure(folder, tasks, slots):
    command = [*_ALONE, NEEDS, "-c", _SCRIPT, str(tasks), str(slots)]
    said = await asyncio.to_thread(subprocess.check_output, command, cwd=folder)
    return {"tasks": tasks, "per_second": tasks / float(said.split()[-1])}
