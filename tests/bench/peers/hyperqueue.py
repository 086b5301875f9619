"""HyperQueue with one worker. It keeps no journal, so nothing is durable."""

import asyncio
import subprocess

from tests.support.outside import PEERS

NEEDS = PEERS / "hyperqueue/bin/python"

_SCRIPT = """
import os, sys, time
from hyperqueue import Job, LocalCluster
from hyperqueue.cluster import WorkerConfig

tasks, slots = map(int, sys.argv[1:])
with LocalCluster(".", WorkerConfig(cores=slots)) as cluster:
    client, job = cluster.client(), Job(default_workdir=".")
    # The client asks only once a second whether a job is done, so a last task notes the time.
    job.program(["touch", "done"], deps=[job.program(["/bin/true"]) for _ in range(tasks)])
    began = time.time()
    assert client.wait_for_jobs([client.submit(job)])
    print(os.path.getmtime("done") - began)
"""
# Its server listens on every address, so it gets a network of its own.
_ALONE = "unshare", "--map-root-user", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "-"


async def measure(folder, tasks, slots):
    command = [*_ALONE, NEEDS, "-c", _SCRIPT, str(tasks), str(slots)]
    done = await asyncio.to_thread(subprocess.run, command, cwd=folder, capture_output=True)
    assert done.returncode == 0, done.stderr.decode()
    return {"tasks": tasks, "per_second": tasks / float(done.stdout.split()[-1])}
