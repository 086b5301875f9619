"""What a job and its steps take from whoever starts them, and what they are told of their end."""

import signal

import pytest

from tests.slurm.sites import until

SHOW = "umask; ulimit -Ss; ulimit -Sn"
LIMITED = "umask 027; ulimit -Ss 20000; ulimit -Sn 500"


def test_a_step_takes_the_umask_and_the_limits(sh):
    line = f"{LIMITED}; srun bash -c '{SHOW}; touch f'; stat -c %a f"
    assert sh.lines(["bash", "-c", line]) == ["0027", "20000", "500", "640"]


def test_a_script_and_its_steps_take_them_from_sbatch(sh):
    sh.write("job", f"#!/bin/bash\n{SHOW}\nulimit -Ss unlimited\nsrun bash -c '{SHOW}'\n")
    sh(["bash", "-c", f"{LIMITED}; sbatch -W -o out job"])
    assert sh.read("out").split() == ["0027", "20000", "500", "0027", "unlimited", "500"]


def test_limits_can_be_kept_back(sh):
    line = f"{LIMITED}; srun --propagate=NOFILE bash -c '{SHOW}'"
    _, stack, files = sh.lines(["bash", "-c", line])
    assert (stack != "20000", files) == (True, "500")


@pytest.mark.parametrize("flags", ["-n 8", "-p gpu -n 2 --gpus-per-task=1", "-p gpu -N 2 -c 2"])
def test_no_count_of_threads_or_processes_is_made_up(sh, flags):
    show = "env | grep -E '^(OMP_|PET_|RANK|WORLD_SIZE)'"
    assert sh.batch(flags, f'{show}; srun sh -c "{show}; true"') == []


@pytest.mark.parametrize("flags", ["--export=NONE", "--export=A", "--export=A --get-user-env=L"])
def test_a_job_that_exports_little_gets_the_login_path(sh, flags):
    login = sh("env -i HOME=/nonexistent bash -l -c 'echo $PATH'").strip()
    [path] = sh.batch(flags, "echo $PATH$B", env={"A": "1", "B": "not-exported"})
    assert path.endswith(login)


def test_the_login_gives_functions_and_yields_to_what_is_exported(sh, allotd):
    sh.write(
        ".bash_profile", "echo hi; module() { echo $1; }; export -f module; export A=0 B='2\n3'"
    )
    body = "module loaded; echo $A $B; srun --export=ALL bash -c 'module again'"
    assert sh.batch("--export=HOME,A=1", body) == ["loaded", "1 2 3", "again"]
    assert sh.batch("--get-user-env", "module loaded; echo $A", env={"A": "1"}) == ["loaded", "1"]
    assert sh.batch("", "type module &>/dev/null || echo none") == ["none"]


def test_quotes_hold_a_comma_in_an_export(sh):
    assert sh.batch("\"--export=ALL,A='1,2',B=3\"", "echo $A $B") == ["'1,2' 3"]


def test_whole_nodes_are_counted_each_by_its_own_size(sh):
    [nodes, cpus] = sh.batch(
        "-w c1,g1 --exclusive", "echo $SLURM_NODELIST; echo $SLURM_JOB_CPUS_PER_NODE"
    )
    assert (nodes, cpus) in (("c1,g1", "8,16"), ("g1,c1", "16,8"))


def test_the_gpus_of_a_job_have_the_nodes_numbers(sh):
    sh.await_queue(
        sh.submit("-w g1 --gres gpu:3", "echo $SLURM_JOB_GPUS > first; sleep 600"), "%t", ["R"]
    )
    [own] = sh.batch("-w g1 --gres gpu:1", "echo $SLURM_JOB_GPUS")
    assert sorted([own, *sh.await_text("first", "\n").strip().split(",")]) == list("0123")


@pytest.mark.parametrize(
    ("verb", "words"), [("scancel", ""), ("scontrol requeuehold", " DUE TO JOB REQUEUE")]
)
def test_a_job_that_is_stopped_says_so_in_its_errors(sh, verb, words):
    job = sh.submit("-w c1 -o out -e errors", "echo up; sleep 600")
    sh.await_text("out", "up")
    sh(f"{verb} {job}")
    line = sh.await_text("errors", "CANCELLED AT").splitlines()[-1]
    assert f"error: *** JOB {job} ON c1 CANCELLED AT 2" in line
    assert line.partition("AT ")[2][19:] == f"{words} ***"
    assert sh.read("out") == "up\n"


@pytest.mark.parametrize("shape", ["", "-a 1", "-N 2"])
def test_so_does_one_that_runs_out_of_time(sh, allotd, shape):
    job = sh.submit(f"-o out {shape}", "echo up; sleep 600")
    sh.await_text("out", "up")
    allotd.admin("update", job, "--time-limit", "1s")
    assert sh.ended(job) == "TIMEOUT"
    assert sh.await_text("out", "***").endswith(" DUE TO TIME LIMIT ***\n")


@pytest.mark.parametrize("shape", ["-w c1", "-w c1,g1"])
def test_so_does_one_that_is_evicted(sh, allotd, shape):
    sh.submit(f"{shape} --no-requeue -o out", "echo up; sleep 600")
    sh.await_text("out", "up")
    sh("srun -w c1 --exclusive --priority 9 true")
    assert sh.await_text("out", "***").endswith(" DUE TO PREEMPTION ***\n")


HOG = "python3 -c 'import time; a = b\"a\" * 2**29; time.sleep(600)'"


def test_only_the_process_that_runs_out_of_memory_dies(sh, allotd):
    job = sh.submit("--mem 200M -o out", f"{HOG}; echo after $?")
    assert sh.ended(job) == "OUT_OF_MEMORY"
    *_, after, last = sh.read("out").splitlines()
    assert (after, "Detected 1 oom-kill event(s)" in last) == ("after 137", True)


def test_a_step_that_runs_out_of_memory_leaves_the_job_its_other_steps(sh, allotd):
    job = sh.submit("--mem 300M -o out", f"srun {HOG}; srun true")
    assert sh.ended(job) == "COMPLETED"
    assert "task 0: Out Of Memory" in sh.read("out")
    states = sh.lines(f"sacct -nP -j {job}.0,{job}.1 -o State,ExitCode")
    assert states == ["OUT_OF_MEMORY|0:125", "COMPLETED|0:0"]


def test_a_job_goes_on_while_its_srun_is_suspended(sh):
    srun = sh.start(
        "srun sh -c 'echo $SLURM_JOB_ID > up; until [ -e go ]; do sleep .1; done; echo ok | tee ok'"
    )
    sh.await_text("up", "\n")
    srun.send_signal(signal.SIGSTOP)
    sh.write("go", "")
    until(lambda: sh.read("ok"))
    srun.send_signal(signal.SIGCONT)
    assert (srun.communicate(timeout=60)[0], srun.returncode) == ("ok\n", 0)
