"""How fast `allotd simulate` is, from reading the files to the report.

    python -m tests.bench.simulate [--quick]

A made-up trace at two sizes shows how time grows. The Alibaba traces are run where they are found.
"""

import json
import random
import resource
import subprocess
import tempfile
import time
from pathlib import Path

from tests.bench.figures import is_quick, show
from tests.support.outside import TRACES
from tests.support.processes import ALLOTD

REAL = {
    "DLRM": ["disaggregated_DLRM_trace.csv"],
    "openb": ["openb_pod_list_default.csv", "openb_node_list_all_node.csv"],
}


def write_trace(file, jobs):
    """Gangs of both priorities. About 200 run at once, however many there are."""
    chance, arrival = random.Random(0), 0
    rows = ["job_name,cpu_request,gpu_request,worker_num,submit_time,duration,job_type"]
    for n in range(jobs):
        arrival += chance.randrange(36)
        gpus, workers = chance.choice([1, 1, 2, 4]), chance.choice([1, 1, 1, 2, 4])
        seconds, kind = round(chance.expovariate(1 / 3600)), chance.choice(["HP", "Spot"])
        rows.append(f"j{n},{8 * gpus},{gpus},{workers},{arrival},{seconds},{kind}")
    file.write_text("\n".join(rows))
    return file


def simulate(folder, files):
    began = time.perf_counter()
    command = [ALLOTD, "simulate", *files, "--json", "--report", folder / "report.html"]
    output = subprocess.run(command, check=True, capture_output=True).stdout
    seconds = time.perf_counter() - began
    (summary,) = json.loads(output)["scenarios"]
    return {
        "jobs": summary["jobs"],
        "nodes": summary["nodes"],
        "seconds": round(seconds, 2),
        "jobs_per_second": round(summary["jobs"] / seconds),
        "simulated_over_real_time": round(summary["duration"] / seconds),
        "peak_mib_so_far": resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss // 1024,
    }


def main(quick):
    with tempfile.TemporaryDirectory() as name:
        folder, first = Path(name), None
        for jobs in (500, 2000) if quick else (5000, 20_000):
            result = simulate(folder, [write_trace(folder / "jobs.csv", jobs)])
            first = first or result
            ratio = round(first["jobs_per_second"] / result["jobs_per_second"], 2)
            show("simulate made-up", **result, time_per_job_ratio=ratio)
        for trace, files in () if quick else REAL.items():
            if not (TRACES / files[0]).exists():
                show(f"simulate {trace}", skipped=f"set ALLOTD_TRACES to the folder of {files[0]}")
                continue
            result = simulate(folder, [TRACES / file for file in files])
            show(f"simulate {trace}", **result)


if __name__ == "__main__":
    main(is_quick(__doc__))
