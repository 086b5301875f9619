"""Runs functions in a block that Parsl's provider submits, and then cancels."""

import parsl
from parsl.executors import HighThroughputExecutor
from parsl.launchers import SrunLauncher
from parsl.providers import SlurmProvider


@parsl.python_app
def square(number):
    import os

    return number**2, os.environ["SLURM_JOB_NUM_NODES"]


provider = SlurmProvider("gpu", nodes_per_block=2, launcher=SrunLauncher(), cmd_timeout=60)
executor = HighThroughputExecutor(address="127.0.0.1", max_workers_per_node=1, provider=provider)
with parsl.load(parsl.Config([executor], usage_tracking=False)):
    print([each.result() for each in [square(number) for number in range(3)]])
