"""How long a script of many short `srun`s takes, and what it adds to the log, beside Slurm."""

import contextlib
import os
import subprocess
import tempfile
from pathlib import Path

from tests.bench.figures import parser_of, show
from tests.slurm.conftest import Shell
from tests.slurm.sites import Allotd, real_slurm, until
from tests.support.agents import public_folder

SCRIPTS = Path(__file__).parents[1] / "slurm"


def seconds_of(shell, steps):
    job = shell.submit(
        "-n 1 -o steps-%j.out",
        f"date +%s.%N; for _ in $(seq {steps}); do srun true || exit; done; date +%s.%N",
    )
    until(lambda: shell.read(f"steps-{job}.out").count("\n") > 1, 3600)
    began, ended = map(float, shell.read(f"steps-{job}.out").split())
    return ended - began


def measure(stack, steps):
    public = stack.enter_context(public_folder())
    site = Allotd(Path(stack.enter_context(tempfile.TemporaryDirectory())) / "data", public, stack)
    shells = {"allotd": Shell(site, public)}
    if (folder := Path(os.environ.get("ALLOTD_SLURM", "/var/tmp/allotd-slurm"))).is_dir():
        subprocess.run([SCRIPTS / "slurm-up.sh", folder], check=True, capture_output=True)
        stack.callback(subprocess.run, [SCRIPTS / "slurm-down.sh", folder], check=False)
        shells["Slurm"] = Shell(real_slurm(folder), public)

    def records():
        return len(site.admin("log", "export").splitlines())

    before = records()
    seconds = {name: seconds_of(shell, steps) for name, shell in shells.items()}
    for name, taken in seconds.items():
        show(name, steps=steps, ms_each=1000 * taken / steps, of_allotd=taken / seconds["allotd"])
    show("allotd's log", records=records() - before)


if __name__ == "__main__":
    parser = parser_of(__doc__)
    parser.add_argument("steps", type=int, nargs="?", default=10_000)
    chosen = parser.parse_args()
    with contextlib.ExitStack() as stack:
        measure(stack, 5 if chosen.quick else chosen.steps)
