"""How much of a cluster's GPU each placement policy allocates.

python -m tests.bench.packing [--quick] [--seeds N] [--batch N] [--policy NAME ...] [LIST ...]

The experiment is that of "Beware of Fragmentation" (USENIX ATC 2023); see docs/packing.md.
"""

import random
from statistics import mean

from allotd.daemon.scheduling.policies import POLICIES
from allotd.events.parser.traces import read_trace
from tests.bench.figures import parser_of, show
from tests.support.outside import TRACES
from tests.support.packing import INVENTED, Packer, gpu_of, offered

PUBLISHED_FGD = {
    "default": 95.39,
    "gpushare100": 86.90,
    "gpuspec33": 94.55,
    "multigpu50": 97.18,
    "cpu250": 93.41,
}
LISTS = [*PUBLISHED_FGD, *INVENTED]


def workload(name):
    if name in INVENTED:
        return INVENTED[name](random.Random(name))
    files = ("openb_node_list_gpu_node.csv", f"openb_pod_list_{name}.csv")
    trace = read_trace(TRACES / file for file in files)
    return trace.nodes, [job.spec for job in sorted(trace.jobs, key=lambda job: job.id)]


def percent_allocated(policy, nodes, jobs, seed, batch):
    packer = Packer(nodes, policy)
    packer.offer(offered(jobs, gpu_of(nodes), seed), batch)
    return packer.percent_allocated


def options():
    parser = parser_of(__doc__, quick="one seed of two lists")
    parser.add_argument("lists", nargs="*", help=f"any of: {' '.join(LISTS)}")
    parser.add_argument("--policy", nargs="+", choices=POLICIES, default=list(POLICIES))
    parser.add_argument("--batch", type=int, default=1, help="jobs offered at once; 0 is all")
    parser.add_argument("--seeds", type=int, default=10)
    chosen = parser.parse_args()
    if unknown := set(chosen.lists) - set(LISTS):
        parser.error(f"there is no list called {', '.join(sorted(unknown))}")
    if chosen.seeds < 1 or chosen.batch < 0:
        parser.error("--seeds must be at least 1, and --batch at least 0")
    if chosen.quick:
        chosen.lists, chosen.seeds = chosen.lists or ["default", "training"], 1
    return chosen


def main():
    chosen = options()
    seeds = range(chosen.seeds)
    for name in chosen.lists or LISTS:
        if name in PUBLISHED_FGD and not TRACES.is_dir():
            show("packing", list=name, skipped=f"no traces in {TRACES}; set ALLOTD_TRACES")
            continue
        nodes, jobs = workload(name)
        for policy in chosen.policy:
            results = [percent_allocated(policy, nodes, jobs, seed, chosen.batch) for seed in seeds]
            show(
                "packing",
                list=name,
                policy=policy,
                batch=chosen.batch,
                seeds=chosen.seeds,
                mean_percent=mean(results),
                least=min(results),
                most=max(results),
                published_fgd=PUBLISHED_FGD.get(name),
            )


if __name__ == "__main__":
    main()
