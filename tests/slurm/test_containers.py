"""Pyxis' options on two nodes, with a real podman."""

import contextlib
import os
import subprocess

import pytest

from tests.slurm.conftest import REAL_SLURM
from tests.slurm.sites import NODES, Allotd, until
from tests.support import podman
from tests.support.agents import public_folder

IMAGE = "--container-image=localhost#busybox"

pytestmark = pytest.mark.skipif(bool(REAL_SLURM), reason="Pyxis is no part of Slurm")


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """Its `open` may be mounted. c1 has no engine."""
    with contextlib.ExitStack() as stack:
        public, storage = (stack.enter_context(public_folder()) for _ in range(2))
        patch = stack.enter_context(pytest.MonkeyPatch.context())
        for name, value in podman.set_up(storage, "ENV", "OF_IMAGE=image").items():
            patch.setenv(name, value)
        (public / "open").mkdir()
        (public / "open").chmod(0o777)
        engine = ["--allow-mount", f"{public}/open"]
        nodes = {name: flags + engine * (name != "c1") for name, flags in NODES.items()}
        made = Allotd(tmp_path_factory.mktemp("site") / "data", public, stack, nodes)
        made.open = public / "open"
        yield made


def containers():
    return subprocess.check_output(["podman", "ps", "--all", "--quiet"], env=os.environ).split()


def test_each_task_runs_in_the_image_with_its_mounts_and_variables(sh):
    (sh.site.open / "in").write_text("data")
    flags = f"{IMAGE} --container-mounts={sh.site.open}:/work,{sh.site.open}/in:/kept:ro"
    inside = "echo $SLURM_PROCID $SLURMD_NODENAME $PWD $(cat /kept) $MINE > $SLURM_PROCID"
    inside += "; [ ! -e /usr/bin/python3 ] && ! (echo > /kept) 2>/dev/null"
    body = f"umask 077; srun {flags} --container-workdir=/work sh -c '{inside}'"
    sh.batch("-p gpu -N 2 --ntasks-per-node 2", body, env={"MINE": "exported"})
    written = [(sh.site.open / str(rank)).read_text() for rank in range(4)]
    assert written == [f"{rank} g{1 + rank // 2} /work data exported\n" for rank in range(4)]
    assert (sh.site.open / "3").stat().st_mode & 0o777 == 0o600
    assert not containers()


def test_the_images_variables_stand_unless_they_are_named(sh):
    line, env = f"srun -p gpu {IMAGE} {{}} sh -c 'echo $OF_IMAGE'", {"OF_IMAGE": "host"}
    assert sh(line.format(""), env=env) == "image\n"
    assert sh(line.format("--container-env=OF_IMAGE"), env=env) == "host\n"


def test_it_passes_on_input_and_its_exit_code_and_is_known_by_its_name(sh):
    first = f"echo in | srun {IMAGE} --container-name=c sh -c 'cat; exit 3' 2>/dev/null; echo $?"
    assert sh.batch("-p gpu", f"{first}; srun --container-name=c sh -c 'echo /bin/b*'") == [
        *("in", "3", "/bin/busybox")
    ]


def test_ranks_in_containers_reach_their_pmi_server(sh):
    ask = "echo cmd=barrier_in >&$PMI_FD; read answer <&$PMI_FD; echo $PMI_RANK $answer"
    lines = sh.lines(f"srun -p gpu -N 2 {IMAGE} sh -c '{ask}'")
    assert sorted(lines) == ["0 cmd=barrier_out", "1 cmd=barrier_out"]


def test_a_signal_arrives_once_and_a_cancelled_job_leaves_no_container(sh):
    inside = 'trap "echo got" USR1; echo up; while :; do sleep 600 & wait; done'
    job = sh.submit("-p gpu -N 2 -o out", f"srun {IMAGE} sh -c '{inside}'")
    sh.await_text("out", "up\nup\n")
    sh(f"scancel -s USR1 {job}")
    sh.await_text("out", "got\ngot\n")
    sh(f"scancel {job}")
    assert (sh.ended(job), sh.read("out").count("got")) == ("CANCELLED", 2)
    until(lambda: not containers())


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (f"-p gpu {IMAGE} --container-mounts=/etc:/in", "/etc may not be mounted"),
        (f"-w c1 {IMAGE}", "neither podman nor docker"),
        ("-p gpu --container-image=/data/train.sqsh", "a squashfs file"),
        ("-p gpu --container-image=podman://dir:/etc", "is not an image's name"),
        ("-p gpu --container-workdir=/in", "needs a --container-image"),
    ],
)
def test_what_cannot_be_had_is_named(sh, flags, cause):
    code, out, errors = sh.attempt(f"srun {flags} sh -c 'echo ran'")
    assert (code > 0, out, cause in errors) == (True, "", True), errors
    assert not containers()
