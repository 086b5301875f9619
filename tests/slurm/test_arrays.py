"""Job arrays. Every expectation holds for a real Slurm."""

WAIT = "until [ -e go ]; do sleep 0.1; done"
REPORT = "echo $SLURM_ARRAY_JOB_ID $SLURM_ARRAY_TASK_{ID,COUNT,MIN,MAX,STEP} $SLURM_JOB_ID"


def test_each_task_has_its_index_its_own_id_and_its_own_file(sh):
    job = sh.submit("-a 1-5:2", REPORT)
    sh.ended(job)
    said = [sh.read(f"slurm-{job}_{index}.out").split() for index in (1, 3, 5)]
    assert [each[:6] for each in said] == [[job, index, "3", "1", "5", "2"] for index in "135"]
    rows = [f"{job}_{each[1]}|{each[6]}" for each in said]
    assert len({each[6] for each in said}) == 3
    sh.await_account(job, "JobID,JobIDRaw", rows)
    sh.await_account(said[0][6], "JobID,JobIDRaw", rows[:1])


def test_the_others_run_when_one_task_fails(sh):
    job = sh.submit("-a 0-5%2", "exit $((SLURM_ARRAY_TASK_ID ? 0 : 7))")
    rows = [f"{job}_0|FAILED|7:0", *(f"{job}_{i}|COMPLETED|0:0" for i in range(1, 6))]
    sh.await_account(job, "JobID,State,ExitCode", rows)


def test_waiting_tasks_share_a_line_and_can_be_cancelled_one_by_one(sh):
    job = sh.submit("-a 0-5%2", WAIT)
    running = [f"{job}_0 R None", f"{job}_1 R None"]
    sh.await_queue(job, "%i %t %r", [f"{job}_[2-5%2] PD JobArrayTaskLimit", *running])
    assert sh.lines(f"squeue -hr -t PD -j {job} -o %F/%K") == [f"{job}/{i}" for i in range(2, 6)]
    sh.await_queue(f"{job}_1", "%i", [f"{job}_1"])
    sh(f"scancel {job}_0 {job}_[5]")
    sh.await_queue(job, "%i %t", [f"{job}_[3-4%2] PD", f"{job}_1 R", f"{job}_2 R"])
    sh(f"scancel {job}")
    assert set(sh.ended(job).split()) == {"CANCELLED"}


def test_a_dependency_on_an_array_means_all_its_tasks(sh):
    array = sh.submit("-a 0-2%1", "echo task >> log")
    sh.ended(sh.submit(f"-d afterok:{array}", "echo after >> log"))
    assert sh.read("log").split() == ["task"] * 3 + ["after"]


def test_tasks_may_have_several_nodes(sh):
    body = f"{WAIT}; srun sh -c 'echo $SLURM_ARRAY_JOB_ID $SLURM_ARRAY_TASK_ID $SLURMD_NODENAME'"
    job = sh.submit("-p gpu -N 2 -a 3,4,7%1 -o %A-%2a.out", body)
    sh.await_queue(f"{job}_3", "%i %t %N", [f"{job}_3 R g[1-2]"])
    sh(f"scancel {job}_7")
    after = sh.submit(f"-d afterany:{job}", "true")
    sh.write("go", "")
    sh.ended(after)
    for index in (3, 4):
        lines = sorted(sh.read(f"{job}-0{index}.out").splitlines())
        assert lines == [f"{job} {index} g1", f"{job} {index} g2"]
    assert sh.read(f"{job}-07.out") == ""


def test_one_task_can_be_requeued(sh):
    body = f"echo $SLURM_ARRAY_TASK_ID ${{SLURM_RESTART_COUNT:-0}} >> log; {WAIT}"
    job = sh.submit("-a 0-1", body)
    for line in ("0 0", "1 0"):
        sh.await_text("log", line)
    sh(f"scontrol requeue {job}_1")
    sh.await_text("log", "1 1")
    sh.write("go", "")
    assert sh.ended(job) == "COMPLETED COMPLETED"
    assert sorted(sh.read("log").splitlines()) == ["0 0", "1 0", "1 1"]
