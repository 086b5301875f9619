"""Signals, limits and changes to jobs. Every expectation holds for a real Slurm."""

import pytest

from tests.slurm.sites import until

TRAPS = """
step() { trap 'echo step >> log' USR1; echo ready > ready; while :; do sleep 0.1; done; }
export -f step
trap 'echo script >> log' USR1
srun bash -c step &
while :; do wait; done
"""


def test_cancelling_lets_the_script_and_its_steps_clean_up(sh):
    step = """srun bash -c 'trap "echo step >> log; exit" TERM; echo > ready; sleep 600 & wait'"""
    job = sh.submit("", f"trap 'echo script >> log; wait; exit' TERM; {step} & wait")
    sh.await_text("ready")
    sh(f"scancel {job}")
    assert sh.ended(job) == "CANCELLED"
    assert sorted(sh.read("log").split()) == ["script", "step"]


@pytest.mark.parametrize(("flags", "who"), [("", "step"), ("-b", "script")])
def test_a_signal_goes_to_the_steps_or_to_the_script(sh, flags, who):
    job = sh.submit("", TRAPS)
    sh.await_text("ready")
    sh(f"scancel {flags} --signal USR1 {job}")
    sh.await_text("log")
    sh(f"scancel {job}")
    sh.ended(job)
    assert sh.read("log") == f"{who}\n"


def test_jobs_are_warned_of_their_time_limit_and_then_time_out(sh):
    jobs = {}
    for who, prefix in (("step", ""), ("script", "B:")):
        jobs[who] = sh.submit(f"-t 1 --signal {prefix}USR1@30", TRAPS.replace("log", who))
    for who, job in jobs.items():
        assert (sh.ended(job), sh.read(who)) == ("TIMEOUT", f"{who}\n")


def test_a_job_can_requeue_itself_and_keeps_its_id(sh):
    body = """echo $SLURM_JOB_ID ${SLURM_RESTART_COUNT:-0}
        [ $SLURM_RESTART_COUNT ] || { scontrol requeue $SLURM_JOB_ID; sleep 600; }"""
    job = sh.submit("-N 2 -o log --open-mode append", body)
    sh.await_text("log", f"{job} 1")
    assert sh.ended(job) == "COMPLETED"
    assert sh.read("log").startswith(f"{job} 0\n")


def test_a_job_may_forbid_requeueing(sh):
    job = sh.submit("--no-requeue", "sleep 600")
    sh.await_queue(job, "%t", ["R"])
    code, _, errors = sh.attempt(f"scontrol requeue {job}")
    assert code == 1
    assert "Requested operation is presently disabled" in errors


def test_a_held_job_waits_and_can_be_changed(sh):
    job = sh.submit("--hold -t 10", "true")
    sh.await_queue(job, "%T %r", ["PENDING JobHeldUser"])
    sh(f"scontrol update JobId={job} TimeLimit=0:05:00")
    sh.await_queue(job, "%l", ["5:00"])
    sh(f"scontrol release {job}")
    assert sh.ended(job) == "COMPLETED"


def test_jobs_are_cancelled_by_name_partition_and_state(sh):
    running = sh.submit("-J a", "sleep 600")
    sh.await_queue(running, "%t", ["R"])
    _, _, kept = (sh.submit(f"-H {flags}", "true") for flags in ("-J a", "-p gpu", "-J b"))
    sh("scancel -n a -t PENDING")
    sh(f"scancel -u {sh.site.user} -p gpu")
    until(lambda: sorted(sh.lines("squeue -h -o %i")) == sorted([running, kept]))


def test_ids_that_are_unknown_or_malformed(sh):
    assert sh.attempt("scancel 999999") == (0, "", "")
    for command in ("squeue -j", "scontrol show job", "scontrol requeue", "scontrol hold"):
        code, _, errors = sh.attempt(f"{command} 999999")
        assert (code, "Invalid job id specified" in errors) == (1, True), command
    assert sh("sacct -n -j 999999") == ""
    assert sh.attempt("scancel abc")[0] == sh.attempt("scancel")[0] == 1
