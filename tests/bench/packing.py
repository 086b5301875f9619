"""How much of a cluster's GPU each placement policy allocates, and what choosing costs it.

python -m tests.bench.packing [--quick] [--seeds N] [--batch N ...] [--policy NAME ...] [LIST ...]

The experiment is that of "Beware of Fragmentation" (USENIX ATC 2023); see docs/packing.md.
"""

import argparse
import json
import random
from pathlib import Path
from statistics import mean

from allotd.daemon.scheduling.policies import POLICIES
from allotd.events.parser.traces import read_trace
from tests.packing import INVENTED, Packer, gpu_of, offered

TRACES = Path(__file__).parents[3] / "shared" / "traces"
PUBLISHED_FGD = {
    "default": 95.39,
    "gpushare100": 86.90,
    "gpuspec33": 94.55,
    "multigpu50": 97.18,
    "cpu250": 93.41,
}


def workload(name, traces):
    if name in INVENTED:
        return INVENTED[name](random.Random(name))
    files = ("openb_node_list_gpu_node.csv", f"openb_pod_list_{name}.csv")
    trace = read_trace(traces / file for file in files)
    return trace.nodes, [job.spec for job in sorted(trace.jobs, key=lambda job: job.id)]


def percent_allocated(policy, nodes, jobs, seed, batch):
    packer = Packer(nodes, policy)
    packer.offer(offered(jobs, gpu_of(nodes), seed), batch)
    return packer.percent_allocated


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("lists", nargs="*", default=[*PUBLISHED_FGD, *INVENTED])
    parser.add_argument("--policy", nargs="+", choices=POLICIES, default=list(POLICIES))
    parser.add_argument("--batch", nargs="+", type=int, default=[1], help="0 is all at once")
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--traces", type=Path, default=TRACES, help="the folder of openb_*.csv")
    parser.add_argument("--quick", action="store_true")
    options = parser.parse_args()
    seeds = range(1 if options.quick else options.seeds)
    for name in options.lists:
        if name not in INVENTED and not options.traces.is_dir():
            print(json.dumps({"list": name, "skipped": f"no traces in {options.traces}"}))
            continue
        nodes, jobs = workload(name, options.traces)
        for policy in options.policy:
            for batch in [500] if options.quick else options.batch:
                results = [percent_allocated(policy, nodes, jobs, seed, batch) for seed in seeds]
                figures = {"mean": mean(results), "least": min(results), "most": max(results)}
                measured = {"list": name, "policy": policy, "batch": batch, "seeds": len(seeds)}
                measured |= {key: round(figure, 2) for key, figure in figures.items()}
                print(json.dumps({**measured, "fgd": PUBLISHED_FGD.get(name)}), flush=True)


if __name__ == "__main__":
    main()
