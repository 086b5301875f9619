"""Scales up and down, and prints how many jobs there are each time."""

import subprocess
import time

from dask_jobqueue import SLURMCluster
from distributed import Client


def await_jobs(count):
    while len(subprocess.check_output(["squeue", "-h"]).splitlines()) != count:
        time.sleep(0.2)
    print(count)


if __name__ == "__main__":
    scheduler = {"host": "127.0.0.1", "dashboard_address": None}
    options = {"cores": 2, "processes": 1, "memory": "2GB", "scheduler_options": scheduler}
    with (
        SLURMCluster(queue="gpu", log_directory="logs", **options) as cluster,
        Client(cluster) as client,
    ):
        cluster.scale(jobs=3)
        client.wait_for_workers(3)
        await_jobs(3)
        print(sum(client.gather(client.map(lambda n: n * n, range(100)))))
        cluster.scale(jobs=1)
        await_jobs(1)
    await_jobs(0)
