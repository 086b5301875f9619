"""Run benchmarks, each in a process of its own. With no topic, those of speed and sharing."""

import argparse
import subprocess
import sys

TOPICS = (
    "speed running sharing stalls packing agent lab slurm steps importing history upgrade "
    "accounting simulate waits people kubernetes fleet dashboard postgres soak"
)

parser = argparse.ArgumentParser(prog="python -m tests.bench", description=__doc__)
parser.add_argument("topics", nargs="*", help=f"`all`, or any of: {TOPICS}")
parser.add_argument("--quick", action="store_true", help="small sizes, to see that they run")
options = parser.parse_args()
chosen = TOPICS.split() if options.topics == ["all"] else options.topics or ["speed", "sharing"]
if unknown := set(chosen) - set(TOPICS.split()):
    parser.error(f"there is no benchmark of {', '.join(sorted(unknown))}")
for topic in chosen:
    flags = ["--quick"] * options.quick
    subprocess.run([sys.executable, "-m", f"tests.bench.{topic}", *flags], check=True)
