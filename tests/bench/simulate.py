"""How fast `allotd simulate` is, from reading the files to the report.

    python -m tests.bench.simulate [--quick]

A made-up trace at two sizes shows how time grows. The Alibaba traces are run where they are found.
"""

import argparse
import json
import random
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from tests.processes import ALLOTD

TRACES = Path(__file__).parents[3] / "shared" / "traces"
TARGET_SECONDS = 60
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


def simulate(name, folder, files):
    began = time.perf_counter()
    command = [ALLOTD, "simulate", *files, "--json", "--report", folder / "report.html"]
    output = subprocess.run(command, check=True, capture_output=True).stdout
    seconds = time.perf_counter() - began
    (summary,) = json.loads(output)["scenarios"]
    return {
        "measurement": f"simulate {name}",
        "jobs": summary["jobs"],
        "nodes": summary["nodes"],
        "seconds": round(seconds, 2),
        "jobs_per_second": round(summary["jobs"] / seconds),
        "simulated_over_real_time": round(summary["duration"] / seconds),
        "peak_mib_so_far": resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss // 1024,
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true")
    quick = parser.parse_args().quick
    with tempfile.TemporaryDirectory() as name:
        folder, first = Path(name), None
        for jobs in (500, 2000) if quick else (5000, 20_000):
            result = simulate("made-up", folder, [write_trace(folder / "jobs.csv", jobs)])
            first = first or result
            ratio = round(first["jobs_per_second"] / result["jobs_per_second"], 2)
            print(json.dumps({**result, "time_per_job_ratio": ratio}), flush=True)
        for trace, files in () if quick else REAL.items():
            if not (TRACES / files[0]).exists():
                print(f"skipped {trace}: {files[0]} is not in {TRACES}", file=sys.stderr)
                continue
            result = simulate(trace, folder, [TRACES / file for file in files])
            ratio = round(result["seconds"] / TARGET_SECONDS, 2)
            print(json.dumps({**result, "over_target": ratio}), flush=True)


if __name__ == "__main__":
    main()
