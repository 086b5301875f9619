"""Running jobs again, changing those that wait, and waiting for single tasks."""

import pytest

from tests.slurm.sites import until

WAIT = "until [ -e go$SLURM_ARRAY_TASK_ID ]; do sleep 0.1; done"
TASK = "$SLURM_ARRAY_TASK_ID"


def requeue(sh, verb, job):
    """Slurm makes a requeued job wait, unless it is told not to."""
    until(lambda: not sh.attempt(f"scontrol {verb} {job}")[0], 30)
    sh.attempt(f"scontrol update JobId={job} StartTime=now")


def runs(sh):
    return sorted(sh.read("runs").split())


@pytest.mark.parametrize("shape", ["", "-N 2"])
def test_a_job_that_has_failed_runs_again(sh, shape):
    job = sh.submit(shape, "echo run$SLURM_RESTART_COUNT >> runs; [ -e fixed ]")
    after = sh.submit(f"-d afterok:{job} --kill-on-invalid-dep=yes", "echo after >> runs")
    assert (sh.ended(job), sh.ended(after)) == ("FAILED", "CANCELLED")
    sh.write("fixed", "")
    requeue(sh, "requeue", job)
    sh.await_account(job, "State", ["COMPLETED"])
    assert (runs(sh), sh.ended(after)) == (["run", "run1"], "CANCELLED")
    assert len(sh.lines(f"sacct -nPXD -j {job} -o State")) == 2


def test_only_the_tasks_that_are_named_run_again(sh):
    job = sh.submit("-a 1-3", f"echo {TASK} >> runs; [ {TASK} = 1 -o -e fixed ]")
    sh.await_account(job, "State", ["COMPLETED", "FAILED", "FAILED"])
    sh.write("fixed", "")
    requeue(sh, "requeue", f"{job}_2")
    sh.await_account(
        job, "JobID,State", [f"{job}_1|COMPLETED", f"{job}_2|COMPLETED", f"{job}_3|FAILED"]
    )
    assert runs(sh) == ["1", "2", "2", "3"]


@pytest.mark.parametrize(("shape", "suffix"), [("", ""), ("-a 4", "_4")])
def test_a_failed_job_is_held_given_more_memory_and_released(sh, shape, suffix):
    job = sh.submit(f"--mem 100M {shape}", "echo $SLURM_MEM_PER_NODE >> runs; false")
    sh.ended(job)
    requeue(sh, "requeuehold", job + suffix)
    sh(f"scontrol update JobId={job} MinMemoryNode=300")
    sh.await_queue(job, "%t %m", ["PD 300M"])
    sh(f"scontrol release {job}{suffix}")
    until(lambda: runs(sh) == ["100", "300"])


def test_a_script_can_requeue_itself_at_its_time_limit(sh, allotd):
    body = "[ $SLURM_RESTART_COUNT ] && exit; trap 'scontrol requeuehold $SLURM_JOB_ID' TERM"
    job = sh.submit("", f"{body}; echo > up; sleep 600 & wait")
    sh.await_text("up")
    allotd.admin("update", job, "--time-limit", "1s")
    sh.await_queue(job, "%t %r", ["PD JobHeldUser"])
    sh(f"scontrol update JobId={job} TimeLimit=5")
    sh(f"scontrol release {job}")
    assert sh.ended(job) == "COMPLETED"


def test_but_not_once_it_is_cancelled(sh, allotd):
    job = sh.submit(
        "-o out", "trap 'scontrol requeue $SLURM_JOB_ID' TERM; echo up; sleep 600 & wait"
    )
    sh.await_text("out", "up")
    sh(f"scancel {job}")
    assert sh.ended(job) == "CANCELLED"
    assert "Job has been cancelled" in sh.read("out")


def test_a_job_that_waits_can_be_reshaped(sh):
    show = "echo $SLURM_JOB_NODELIST $SLURM_JOB_NUM_NODES $SLURM_JOB_PARTITION $SLURM_GPUS_ON_NODE"
    job = sh.submit("-H -o out -C ib", show)
    changes = "JobName=new Comment=why Partition=gpu NumNodes=2-2 NumTasks=2 Gres=gpu:2 Requeue=0"
    sh(f"scontrol update JobId={job} {changes}")
    sh.await_queue(job, "%j %k %P %D %b %f", ["new why gpu 2 gres:gpu:2 ib"])
    sh(f"scontrol release {job}")
    assert (sh.ended(job), sh.read("out")) == ("COMPLETED", "g[1-2] 2 gpu 2\n")


def test_its_start_its_nodes_and_its_dependency_can_change(sh):
    first = sh.submit("-H", "true")
    job = sh.submit(f"-d afterok:{first} -w g1 -o out", "echo $SLURMD_NODENAME")
    sh(f"scontrol update JobId={job} StartTime=now+1hour Dependency= ReqNodeList=g2")
    sh.await_queue(job, "%r", ["BeginTime"])
    sh(f"scontrol update JobId={job} StartTime=now")
    assert (sh.ended(job), sh.read("out")) == ("COMPLETED", "g2\n")


def test_a_job_that_runs_keeps_its_shape_but_not_its_name(sh):
    sh.await_queue(job := sh.submit("", WAIT), "%t", ["R"])
    code, _, errors = sh.attempt(f"scontrol update JobId={job} Partition=gpu")
    assert (code, "no longer pending" in errors) == (1, True)
    sh(f"scontrol update JobId={job} JobName=renamed")
    sh.await_queue(job, "%j", ["renamed"])


def test_an_arrays_throttle_can_be_raised(sh):
    job = sh.submit("-a 1-3%1", WAIT)
    sh.await_queue(job, "%t", ["PD", "R"])
    sh(f"scontrol update JobId={job} ArrayTaskThrottle=3")
    sh.await_queue(job, "%t", ["R"] * 3)


def test_one_task_can_be_held(sh):
    job = sh.submit("-a 1-3 -b now+1hour", f"echo {TASK} >> runs")
    sh(f"scontrol uhold {job}_2")
    sh(f"scontrol update JobId={job} StartTime=now")
    sh.await_queue(job, "%K %r", ["2 JobHeldUser"])
    assert runs(sh) == ["1", "3"]
    sh(f"scontrol release {job}_2")
    until(lambda: sh.ended(job) == "COMPLETED COMPLETED COMPLETED")  # Slurm's accounts lag.


def test_one_task_of_a_held_array_can_be_released(sh):
    job = sh.submit("-a 1-3 -H", f"echo {TASK} >> runs")
    sh(f"scontrol release {job}_2")
    sh.await_queue(job, "%K %r", ["1,3 JobHeldUser"])
    assert runs(sh) == ["2"]


def test_a_job_waits_for_one_task(sh):
    array = sh.submit("-a 1-2", WAIT)
    job = sh.submit(f"-d afterok:{array}_2", "true")
    sh.await_queue(job, "%r", ["Dependency"])
    sh.write("go2", "")
    assert sh.ended(job) == "COMPLETED"
    assert sh.ended(sh.submit(f"-d afterok:{array}_2", "true")) == "COMPLETED"
    sh.await_queue(array, "%K %t", ["1 R"])


@pytest.mark.parametrize("shape", ["", "-N 2"])
def test_each_task_waits_for_its_counterpart(sh, shape):
    first = sh.submit("-a 1-3", f"{WAIT}; [ {TASK} != 3 ]")
    flags = f"-a 1-3 {shape} -d aftercorr:{first} --kill-on-invalid-dep=yes"
    second = sh.submit(flags, f"echo {TASK} >> runs")
    sh.write("go2", "")
    until(lambda: runs(sh) == ["2"])
    assert set(sh.lines(f"squeue -h -t PD -j {second} -o %r")) == {"Dependency"}
    sh.write("go1", "")
    sh.write("go3", "")
    until(lambda: not sh(f"squeue -h -j {second}"))
    assert runs(sh) == ["1", "2"]


@pytest.mark.parametrize(
    ("flags", "busy", "nodes"), [("-N 1-2", "", 2), ("-N 1-2", "g1", 1), ("-N 2-9", "", 3)]
)
def test_a_range_of_nodes_is_settled_at_the_start(sh, flags, busy, nodes):
    if busy:
        sh.await_queue(other := sh.submit(f"-w {busy} --exclusive", WAIT), "%t", ["R"])
    where = "-p gpu" if nodes < 3 else ""
    body = "echo $SLURM_JOB_NUM_NODES > up; until [ -e on ]; do sleep .1; done; srun echo task"
    job = sh.submit(f"{flags} {where} --ntasks-per-node 2 -o out", body)
    assert sh.await_text("up", "\n") == f"{nodes}\n"
    if busy:
        sh.write("go", "")
        sh.ended(other)
    sh.await_queue(job, "%D", [str(nodes)])
    sh.write("on", "")
    assert (sh.ended(job), sh.read("out")) == ("COMPLETED", "task\n" * 2 * nodes)
