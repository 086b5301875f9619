"""The packing experiment, on the real state and scheduler, and invented workloads for it."""

import math
import random

from allotd.events.commands import JobSubmitted, Task
from allotd.events.config import CLUSTER, Config
from allotd.events.envelope import Event
from allotd.events.facts import NodeRegistered
from allotd.events.quantities import Resources
from allotd.events.times import Duration
from tests.support.rig import Rig

OVERLOAD = 1.3


class Packer(Rig):
    """A cluster that only allocates, and where no task ends."""

    def __init__(self, nodes, policy="lookahead"):
        super().__init__(checked=False)
        config = Config(actions=("allocate",), placement=policy, reserve_after=Duration(math.inf))
        self.submit([Event(CLUSTER, config), *(Event(*each) for each in nodes.items())])

    def offer(self, jobs, batch=1):
        """Submit so many at a time, or all with 0, and let the scheduler finish in between."""
        batch = batch or len(jobs)
        for start in range(0, len(jobs), batch):
            numbered = enumerate(jobs[start : start + batch], len(self.state.jobs))
            self.submit([Event(f"job-{number}", job) for number, job in numbered])
            self.settle()

    @property
    def percent_allocated(self):
        allocated = sum(node.allocated.get("gpu", 0) for node in self.state.nodes.values())
        return 100 * allocated / self.state.capacity["gpu"]


def machine(labels=None, **capacity):
    return NodeRegistered(Resources.of(capacity), labels)


def asking(selector=None, count=1, **resources):
    wanted = Resources.of({name: amount for name, amount in resources.items() if amount})
    return JobSubmitted((Task(wanted, count=count, selector=selector),))


def gpu_of(nodes):
    return sum(node.capacity.gpu for node in nodes.values())


def offered(jobs, capacity, seed):
    """The jobs shuffled, then cut or extended by random copies to 130% of the GPU capacity."""
    draw = random.Random(seed)
    order, demand = [], 0
    shuffled = iter(draw.sample(jobs, len(jobs)))
    while True:
        job = next(shuffled, None) or draw.choice(jobs)
        demand += sum(task.resources.gpu * task.count for task in job.tasks)
        if demand > OVERLOAD * capacity:
            return order
        order.append(job)


def _fleet(*kinds):
    machines = [node for count, node in kinds for _ in range(count)]
    random.Random(0).shuffle(machines)
    return {f"n{number}": node for number, node in enumerate(machines)}


def _all_different(draw):
    """Hardly two tasks are alike."""
    nodes = _fleet(
        (150, machine(gpu=8, cpu=96, memory="512Gi")),
        (100, machine(gpu=4, cpu=32, memory="384Gi")),
        (100, machine(gpu=2, cpu=64, memory="128Gi")),
    )
    jobs = []
    for _ in range(3000):
        gpu = draw.choices([0, draw.randint(50, 950) / 1000, 1, 2, 4], [10, 50, 32, 5, 3])[0]
        cpu, memory = ((gpu or 0.6) * mean * draw.lognormvariate(0, 0.5) for mean in (9, 50_000))
        jobs.append(asking(gpu=gpu, cpu=round(cpu, 2), memory=f"{memory:.0f}Mi"))
    return nodes, jobs


def _training(draw):
    """Whole GPUs only, in two zones, with memory the tighter resource."""
    nodes = _fleet(
        (120, machine({"zone": "a"}, gpu=8, cpu=128, memory="1Ti")),
        (120, machine({"zone": "b"}, gpu=8, cpu=128, memory="512Gi")),
        (60, machine({"zone": "b"}, gpu=4, cpu=48, memory="256Gi")),
    )
    jobs = []
    for gpu in draw.choices([0, 1, 2, 4, 8], [15, 35, 20, 20, 10], k=1000):
        cpu, memory = ((gpu or 1) * draw.choice(each) for each in ([4, 8, 16], [24, 48, 96, 160]))
        selector = {"zone": "a"} if draw.random() < 0.25 else None
        jobs.append(asking(selector, gpu=gpu, cpu=cpu, memory=f"{memory}Gi"))
    return nodes, jobs


def _serving(draw):
    """Round shares, where local disk and network cards run out before CPU and memory do."""
    nodes = _fleet(
        (100, machine(gpu=8, cpu=192, memory="1Ti", disk="2000Gi", rdma=8)),
        (150, machine(gpu=4, cpu=96, memory="512Gi", disk="2000Gi", rdma=2)),
    )
    jobs = []
    for gpu in draw.choices([0, 0.2, 0.25, 0.3, 0.5, 0.7, 1], [10, 10, 15, 10, 20, 15, 20], k=3000):
        disk, rdma = draw.choice([20, 50, 100, 400]), draw.choice([0, 0, 0.25, 1])
        jobs.append(asking(gpu=gpu, cpu=4, memory="16Gi", disk=f"{disk}Gi", rdma=rdma))
    return nodes, jobs


INVENTED = {"all-different": _all_different, "training": _training, "serving": _serving}
