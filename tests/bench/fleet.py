"""What `topology` and `consolidate` are worth, by `allotd simulate` over made-up work."""

import csv
import json
import math
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from random import Random
from statistics import fmean

from allotd.events.config import Config
from tests.bench.figures import is_quick, show
from tests.support.processes import ALLOTD

HOUR = 3600
# A job's nodes and its GPUs on each, with how common it is.
WITH_GANGS = {(1, 1): 45, (1, 2): 12, (1, 4): 10, (1, 8): 13, (2, 8): 10, (4, 8): 7, (8, 8): 3}
SMALL_AND_WHOLE = {(1, 1): 60, (1, 2): 20, (1, 4): 12, (1, 8): 8}


def jobs(random, shapes, count, gpus, load):
    """Arrivals are Poisson. Run times are log-normal, around an hour, and at most a day."""
    drawn = random.choices([*shapes], shapes.values(), k=count)
    times = [min(random.lognormvariate(math.log(HOUR), 1), 24 * HOUR) for _ in drawn]
    work = sum(nodes * each * time for (nodes, each), time in zip(drawn, times, strict=True))
    now = 0
    for number, ((nodes, each), time) in enumerate(zip(drawn, times, strict=True)):
        now += random.expovariate(count * gpus * load / work)
        yield f"j{number}", nodes, "all", each, 8 * each, round(now), round(time)


def simulate(seed, racks, shapes, count, load, config):
    """The summaries without the config, and with it. A rack has eight nodes of eight GPUs."""
    nodes = [(f"n{n}", 8, 96, f"zone={n // 64} rack={n // 8}") for n in range(8 * racks)]
    tables = {
        "nodes.csv": [("node", "gpu", "cpu", "labels"), *nodes],
        "jobs.csv": [
            ("job", "count", "min_available", "gpu", "cpu", "submitted", "run_time"),
            *jobs(Random(seed), shapes, count, 64 * racks, load),
        ],
    }
    with tempfile.TemporaryDirectory() as folder:
        for name, rows in tables.items():
            with Path(folder, name).open("w") as file:
                csv.writer(file).writerows(rows)
        Path(folder, "config.json").write_text(json.dumps(config))
        command = [ALLOTD, "simulate", *tables, "--config", "config.json", "--json"]
        said = subprocess.run(command, cwd=folder, check=True, capture_output=True).stdout
    return json.loads(said)["scenarios"]


def over_seeds(seeds, *arguments):
    with ThreadPoolExecutor(2) as pool:
        return list(pool.map(lambda seed: simulate(seed, *arguments), range(seeds)))


def allocation(summary):
    return summary["utilisation_while_jobs_arrive"]["gpu"]


def topology(seeds, count, load):
    runs = over_seeds(seeds, 16, WITH_GANGS, count, load, {"topology": ["zone", "rack"]})
    figures = {}
    for position, name in enumerate(("without", "with")):
        own = [run[position] for run in runs]
        could = sum(each["gangs_that_fit_one_domain"] for each in own)
        figures[f"gangs_that_fit_{name}"] = could
        figures[f"in_one_rack_{name}"] = sum(each["gangs_in_one_domain"] for each in own) / could
        figures[f"gpu_percent_{name}"] = 100 * fmean(map(allocation, own))
    worst = min(allocation(ours) - allocation(base) for base, ours in runs)
    show("topology", load=load, **figures, worst_seed_points=100 * worst)


def consolidate(seeds, count, load):
    config = {"actions": [*Config().actions, "consolidate"]}
    runs = over_seeds(seeds, 4, SMALL_AND_WHOLE, count, load, config)
    waits = [[each["waits_by_gpus"]["8"]["mean"] for each in run] for run in runs]
    without, moved = (fmean(column) for column in zip(*waits, strict=True))
    used = [base["utilisation"]["gpu"] * 256 * base["duration"] / HOUR for base, _ in runs]
    show(
        "consolidate",
        load=load,
        wait_of_8_gpus_without_s=without,
        wait_of_8_gpus_with_s=moved,
        ratio=moved / without,
        worst_seed_ratio=max(ours / base for base, ours in waits if base),
        wait_of_all_without_s=fmean(base["waits"]["mean"] for base, _ in runs),
        wait_of_all_with_s=fmean(ours["waits"]["mean"] for _, ours in runs),
        moves=fmean(ours["moves"] for _, ours in runs),
        percent_of_work_lost=100 * sum(ours["wasted_gpu_hours"] for _, ours in runs) / sum(used),
    )


if __name__ == "__main__":
    seeds, count = (2, 1000) if is_quick(__doc__) else (10, 3000)
    for load in (0.85, 1.1):
        topology(seeds, count, load)
    for load in (0.7, 0.8, 0.9):
        consolidate(seeds, count, load)
