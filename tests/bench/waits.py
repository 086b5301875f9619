"""Waits and forecasts on each site's log in the traces' folder, against EASY backfilling.

python -m tests.bench.waits [--quick]
"""

import csv
import json
import resource
import subprocess
import tempfile
from itertools import islice
from pathlib import Path

from tests.bench.figures import is_quick, show
from tests.bench.peers import easy
from tests.support.outside import TRACES
from tests.support.processes import ALLOTD


def simulate(log, folder):
    """The summary, each job's start, and the CPU seconds."""
    before = resource.getrusage(resource.RUSAGE_CHILDREN).ru_utime
    outputs = "--jobs", folder / "jobs.csv", "--report", folder / "report.html"
    printed = subprocess.check_output([ALLOTD, "simulate", log, "--json", *outputs])
    with (folder / "jobs.csv").open() as file:
        starts = {int(row["job"]): float(row["started"]) for row in csv.DictReader(file)}
    seconds = resource.getrusage(resource.RUSAGE_CHILDREN).ru_utime - before
    return json.loads(printed)["scenarios"][0], starts, seconds


def main(quick):
    if not (logs := sorted(TRACES.glob("*.swf"))):
        show("waits", skipped="set ALLOTD_TRACES to a folder with .swf files")
    for whole in logs:
        with tempfile.TemporaryDirectory() as folder, whole.open() as lines:
            log = Path(folder, whole.name)
            log.write_text("".join(islice(lines, 1000 if quick else None)))
            jobs, size = easy.read(log)
            summary, starts, seconds = simulate(log, Path(folder))
        ours = easy.figures(jobs, size, {id: t + jobs[0].submitted for id, t in starts.items()})
        theirs = easy.figures(jobs, size, easy.schedule(jobs, size))
        for name, figure in ours.items():
            ratio = figure / (theirs[name] or 1)
            show(f"{whole.stem} {name}", allotd=figure, easy=theirs[name], ratio=ratio)
        forecasts = {name: value for name, value in summary.items() if name.startswith("forecasts")}
        show(whole.stem, median_wait=summary["waits"]["median"], **forecasts, cpu_seconds=seconds)


if __name__ == "__main__":
    main(is_quick(__doc__))
