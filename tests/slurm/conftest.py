"""With ALLOTD_REAL_SLURM set to the folder of `slurm-up.sh`, the cases run against that Slurm."""

import contextlib
import os
import shlex
import subprocess
from pathlib import Path

import pytest

from tests.slurm.sites import Allotd, real_slurm, until
from tests.support.agents import public_folder

REAL_SLURM = os.environ.get("ALLOTD_REAL_SLURM")


class Shell:
    """A user at the site's login node, in a folder that the nodes share."""

    def __init__(self, site, folder):
        self.site, self.folder = site, folder
        self.env = site.env | {"HOME": str(folder)}
        self._started = []

    def start(self, line, env=(), **options):
        """`line` is split into words, and no shell reads it."""
        words = shlex.split(line) if isinstance(line, str) else list(map(str, line))
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        process = subprocess.Popen(
            [*self.site.enter, "env", *words],
            **{**pipes, "env": self.env | dict(env), "cwd": self.folder, "text": True, **options},
        )
        self._started.append(process)
        return process

    def attempt(self, line, input="", **options):
        process = self.start(line, **options)
        out, errors = process.communicate(input, timeout=170)
        return process.returncode, out, errors

    def __call__(self, line, **options):
        """The output of a command that must succeed."""
        code, out, errors = self.attempt(line, **options)
        assert code == 0, (line, code, out, errors)
        return out

    def lines(self, line, **options):
        return self(line, **options).splitlines()

    def submit(self, flags, body, **options):
        script = f"#!/bin/bash\n{body}\n"
        return self(f"sbatch --parsable {flags}", input=script, **options).strip()

    def batch(self, flags, body, **options):
        """The lines that a job writes, once it has succeeded."""
        job = self.submit(f"-o batch-%j.out {flags}", body, **options)
        state, written = self.ended(job), self.read(f"batch-{job}.out")
        assert state == "COMPLETED", written
        return written.splitlines()

    def read(self, name):
        path = self.folder / name
        return path.read_text() if path.exists() else ""

    def write(self, name, text):
        (self.folder / name).write_text(text)
        (self.folder / name).chmod(0o755)

    def await_text(self, name, text=""):
        return until(lambda: text in (found := self.read(name)) and found)

    def await_queue(self, job, form, expected):
        """Until squeue gives these lines for it, in any order."""
        command = ["squeue", "-h", "-j", job, "-o", form]
        self._await(lambda: sorted(self.lines(command)), sorted(expected))

    def await_account(self, job, fields, expected, flags="-X"):
        command = f"sacct -nP {flags} -j {job} -o {fields}"
        self._await(lambda: sorted(self.lines(command)), sorted(expected))

    def ended(self, job):
        """Its state, or those of its tasks."""
        until(lambda: not self(f"squeue -h -j {job}"), 150)

        def states():
            found = self(f"sacct -nPX -j {job} -o State").split("\n")[:-1]
            return not {"PENDING", "RUNNING"} & set(found) and [each.split()[0] for each in found]

        return " ".join(until(states))

    def close(self):
        for process in self._started:
            process.kill()
            process.wait()
        self(f"scancel -u {self.site.user}")
        until(lambda: not self("squeue -h"))

    def _await(self, look, expected):
        with contextlib.suppress(AssertionError):
            until(lambda: look() == expected, 60)
            return
        assert look() == expected


@pytest.fixture(scope="session")
def site(tmp_path_factory):
    if REAL_SLURM:
        yield real_slurm(Path(REAL_SLURM))
        return
    with public_folder() as public, contextlib.ExitStack() as stack:
        yield Allotd(tmp_path_factory.mktemp("site") / "data", public, stack)


@pytest.fixture
def sh(site, public):
    with contextlib.closing(Shell(site, public)) as shell:
        yield shell


@pytest.fixture
def allotd(site):
    if REAL_SLURM:
        pytest.skip("it is about allotd")
    return site
