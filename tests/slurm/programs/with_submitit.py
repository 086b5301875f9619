"""Takes the name of a case, and prints its result."""

import subprocess
import sys
import time
from pathlib import Path

import submitit


def where():
    job = submitit.JobEnvironment()
    return job.global_rank, job.local_rank, job.node, job.num_tasks, job.hostnames


class Training(submitit.helpers.Checkpointable):
    """It works until it is told to save, and finishes once it has been started from that."""

    starts = 0

    def __call__(self):
        self.starts += 1
        if self.starts == 1:
            Path("started").touch()
            time.sleep(600)
        return self.starts, submitit.JobEnvironment().job_id


executor = submitit.AutoExecutor(folder="logs")
assert executor.cluster == "slurm"
match sys.argv[1]:
    case "map":
        executor.update_parameters(slurm_array_parallelism=2, timeout_min=10)
        jobs = executor.map_array(lambda a, b: a // b, [6, 8, 1, 9], [2, 2, 0, 1])
        print(["failed" if job.exception() else job.result() for job in jobs])
    case "nodes":
        executor.update_parameters(nodes=2, tasks_per_node=2, gpus_per_node=2, timeout_min=10)
        print(executor.submit(where).results())
    case "time limit":
        executor.update_parameters(timeout_min=1, slurm_signal_delay_s=30)
        job = executor.submit(Training())
        print(job.result() == (2, job.job_id))
    case "eviction":
        executor.update_parameters(timeout_min=600, slurm_nodelist="c1")
        job = executor.submit(Training())
        while not Path("started").exists():
            time.sleep(0.1)
        subprocess.run(["srun", "-w", "c1", "--exclusive", "--priority", "9", "true"], check=True)
        print(job.result() == (2, job.job_id))
