"""Tools that call Slurm's commands, unchanged and from their own packages."""

import re
import shutil
from pathlib import Path

import pytest

from tests.slurm.conftest import REAL_SLURM
from tests.slurm.sites import IS_ROOT, until
from tests.support.outside import CLIENTS, IN_CI

PROGRAMS = Path(__file__).with_name("programs")
# The nodes' names resolve nowhere, and they share one machine's loopback.
ON_LOOPBACK = {"MASTER_ADDR": "127.0.0.1", "GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}
COMPILERS = "mpicc.openmpi", "mpicc.mpich"
OVER_TCP = {
    "UCX_TLS": "tcp,self,sm",
    "UCX_NET_DEVICES": "lo",
    "MPI4PY_MPIABI": "mpich",
}
MPI4PY = "env LD_LIBRARY_PATH=. python with_mpi4py.py"

pytestmark = pytest.mark.timeout(400)


@pytest.fixture
def user(sh):
    if not IN_CI:
        if not IS_ROOT:
            pytest.skip("these tools listen on every interface, and only root can confine them")
        if not ((CLIENTS / "bin/torchx").exists() and all(map(shutil.which, COMPILERS))):
            pytest.skip("run `make clients`, and install Open MPI and MPICH")
    shutil.copytree(PROGRAMS, sh.folder, dirs_exist_ok=True)
    sh.folder.chmod(0o777)
    # Debian gives MPICH's library a name of its own.
    (sh.folder / "libmpi.so.12").symlink_to(next(Path("/usr/lib").glob("*/libmpich.so.12")))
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
    user("mpicc.openmpi with_mpi.c -o sum")
    options = "--mca btl tcp,self --mca btl_tcp_if_include lo --mca oob_tcp_if_include lo"
    body = f"mpirun.openmpi --allow-run-as-root --bind-to none {options} ./sum"
    lines = user.batch("-p gpu -N 2 --ntasks-per-node 2", body)
    assert results(lines) == ["0 g1 6", "1 g1 6", "2 g2 6", "3 g2 6"]


@pytest.mark.parametrize(
    ("flags", "nodes"),
    [("", "g1 g1 g2 g2"), ("--mpi=pmi2 -m cyclic", "g1 g2 g1 g2"), ("-n3", "g1 g1 g2")],
)
def test_srun_starts_one_mpich_program_on_two_nodes(user, flags, nodes):
    user("mpicc.mpich with_mpi.c -o sum")
    lines = user.batch("-p gpu -N 2 --ntasks-per-node 2", f"srun {flags} ./sum", env=OVER_TCP)
    total = sum(range(len(nodes.split())))
    assert results(lines) == [f"{rank} {node} {total}" for rank, node in enumerate(nodes.split())]


def test_mpi4py_knows_which_ranks_share_a_node(user):
    lines = user.lines(f"srun -p gpu -N 2 -n 5 --ntasks-per-node 3 {MPI4PY}", env=OVER_TCP)
    assert results(lines) == [f"{rank} {3 if rank < 3 else 2} 10" for rank in range(5)]


@pytest.mark.parametrize("program", ["./sum", MPI4PY])
def test_a_rank_that_aborts_ends_the_program(user, program):
    user("mpicc.mpich with_mpi.c -o sum")
    code, out, _ = user.attempt(f"srun -p gpu -N 2 -n 4 {program} 3", env=OVER_TCP)
    assert (code in ((7, 137) if REAL_SLURM else (7,)), results(out.splitlines())) == (True, [])


def test_ranks_do_not_wait_for_one_that_never_joins(user, allotd):
    user("mpicc.mpich with_mpi.c -o sum")
    line = ["srun", "-n3", "sh", "-c", "[ $SLURM_PROCID = 1 ] && exit 4; exec ./sum"]
    code, _, errors = user.attempt(line, env=OVER_TCP)
    assert (code, "the others wait for it" in errors) == (4, True), errors


@pytest.mark.parametrize("flags", ["", "--mpi=pmix"])
def test_open_mpi_fails_under_srun_and_names_mpirun(user, allotd, flags):
    user("mpicc.openmpi with_mpi.c -o sum")
    code, out, errors = user.attempt(f"srun {flags} -n 2 ./sum")
    assert (code > 0, results(out.splitlines()), "mpirun" in errors) == (True, [], True), errors


def test_parsl_runs_functions_on_two_nodes(user):
    assert user("python with_parsl.py") == "[(0, '2'), (1, '2'), (4, '2')]\n"
    until(lambda: not user("squeue -h"))


def test_batchspawner_starts_and_stops_a_server(user):
    assert user.lines("python with_batchspawner.py") == ["g1 8888 for-the-hub None", "1"]


def test_torchx_runs_lists_and_reads_one_replica(user):
    [*_, handle] = user.lines("torchx run -s slurm -cfg partition=gpu utils.echo --msg hello")
    assert user.ended(job := handle.rpartition("/")[2]) == "COMPLETED"
    assert "SUCCEEDED" in user(f"torchx status {handle}")
    assert "hello" in user(f"torchx log --streams stdout {handle}/echo")
    assert re.search(rf"/{job}\s+SUCCEEDED", user("torchx list -s slurm"))


def test_reportseff_gives_a_jobs_efficiency(user):
    spin = "import time; a = b'a' * 2**27\nwhile time.process_time() < 3: pass"
    user.ended(job := user.submit("-p gpu --mem 512M -t 1", f'srun python -c "{spin}"'))
    user.await_account(job, "State", ["COMPLETED"] * 3, flags="")
    line = user.lines(f"reportseff --no-color -p --format JobID,State,CPUEff,MemEff {job}")[-1]
    id, state, cpu, memory = line.replace("%", "").split("|")
    assert (id, state) == (job, "COMPLETED")
    assert float(cpu) > 5
    assert 25 <= float(memory) < 50
