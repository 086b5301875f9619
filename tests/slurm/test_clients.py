"""Tools that call Slurm's commands, unchanged and from their own packages."""

import shutil
from pathlib import Path

import pytest

from tests.slurm.sites import IS_ROOT
from tests.support.outside import CLIENTS, IN_CI

PROGRAMS = Path(__file__).with_name("programs")
# The nodes' names resolve nowhere, and they share one machine's loopback.
ON_LOOPBACK = {"MASTER_ADDR": "127.0.0.1", "GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}

pytestmark = pytest.mark.timeout(400)


@pytest.fixture
def user(sh):
    if not IN_CI:
        if not IS_ROOT:
            pytest.skip("these tools listen on every interface, and only root can confine them")
        if not ((CLIENTS / "bin/snakemake").exists() and shutil.which("mpicc")):
            pytest.skip("run `make clients`, and install Open MPI")
    shutil.copytree(PROGRAMS, sh.folder, dirs_exist_ok=True)
    sh.folder.chmod(0o777)
    sh.env["PATH"] = f"{CLIENTS / 'bin'}:{sh.env['PATH']}"
    return sh


def results(lines):
    return sorted(line.removeprefix("result ") for line in lines if line.startswith("result "))


def test_submitit_maps_a_function_over_an_array(user):
    assert user("python with_submitit.py map") == "[3, 4, 'failed', 9]\n"


def test_submitit_runs_tasks_on_several_nodes(user):
    expected = [(rank, rank % 2, rank // 2, 4, ["g1", "g2"]) for rank in range(4)]
    assert user("python with_submitit.py nodes") == f"{expected}\n"


def test_submitit_goes_on_from_a_checkpoint_after_its_time_limit(user):
    assert user("python with_submitit.py 'time limit'") == "True\n"


def test_submitit_goes_on_from_a_checkpoint_after_an_eviction(user, allotd):
    assert user("python with_submitit.py eviction") == "True\n"


def test_dask_scales_up_and_down(user):
    assert user.lines("python with_dask.py") == ["3", "328350", "1", "0"]


def test_snakemake_runs_a_workflow(user):
    polling = "--slurm-init-seconds-before-status-checks 1 --seconds-between-status-checks 1"
    account = f"--default-resources slurm_account={user.site.user}"
    user(f"snakemake --executor slurm --jobs 2 {polling} {account}")
    assert user.read("total.txt").splitlines() == ["1 gpu 0 2", "2 gpu 0 2"]


def test_lightning_trains_over_two_nodes(user):
    lines = user.batch(
        "-p gpu -N 2 --ntasks-per-node 2", "srun python with_lightning.py", env=ON_LOOPBACK
    )
    assert results(lines) == [f"SLURMEnvironment {rank} 4 3.0" for rank in range(4)]


def test_torchrun_starts_processes_on_two_nodes(user):
    flags = (
        "--nnodes $SLURM_NNODES --nproc-per-node 2 --node-rank $SLURM_NODEID --master-port 29555"
    )
    body = f"srun sh -c 'torchrun {flags} --master-addr $MASTER_ADDR with_torchrun.py'"
    lines = user.batch("-p gpu -N 2 -c 2", body, env=ON_LOOPBACK)
    assert results(lines) == ["g1 6", "g1 6", "g2 6", "g2 6"]


def test_mpirun_starts_processes_on_two_nodes(user):
    user("mpicc with_mpi.c -o sum")
    options = "--mca btl tcp,self --mca btl_tcp_if_include lo --mca oob_tcp_if_include lo"
    body = f"mpirun --allow-run-as-root --bind-to none {options} ./sum"
    lines = user.batch("-p gpu -N 2 --ntasks-per-node 2", body)
    assert results(lines) == ["0 g1 6", "1 g1 6", "2 g2 6", "3 g2 6"]
