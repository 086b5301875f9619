"""Where allotd differs from Slurm, or has more to keep to."""

import json
import subprocess
import sys

import pytest

from tests.slurm.sites import NODES, until
from tests.support.agents import environment
from tests.support.faketime import faketime_library
from tests.support.processes import ALLOTD

WAIT = "until [ -e go ]; do sleep 0.1; done"

pytestmark = pytest.mark.usefixtures("allotd")


@pytest.mark.parametrize(
    ("line", "named"),
    [
        ("sbatch --reservation r --wrap true", "--reservation"),
        ("sbatch -L matlab --wrap true", "--licenses"),
        ("sbatch -d afterok:1?afterok:2 --wrap true", "? in --dependency"),
        ("sbatch -C [ib*1] --wrap true", "counts or [...]"),
        ("sbatch -M other --wrap true", "--clusters=other"),
        ("srun --mpi cray_shasta true", "--mpi=cray_shasta"),
        ("sbatch --container-image a --wrap true", "--container-image"),
        ("srun --multi-prog conf", "--multi-prog"),
        ("srun -n 1 a : -n 1 b", "heterogeneous jobs"),
        ("srun -m plane=2 true", "plane"),
        ("scontrol suspend 1", "scontrol suspend"),
        ("sacctmgr add user a", "sacctmgr add"),
    ],
)
def test_what_is_not_supported_is_refused_by_name(sh, line, named):
    code, out, errors = sh.attempt(line)
    assert (code > 0, out) == (True, "")
    assert f"allotd does not support {named}" in errors
    until(lambda: not sh("squeue -h"))


def test_a_dependency_on_an_unknown_job_is_refused(sh):
    assert "there is no job 999999" in sh.attempt("sbatch -d afterok:999999 --wrap true")[2]


def test_a_job_that_could_not_start_says_why(sh):
    job = sh.submit("-o missing/out", "true")
    assert sh.ended(job) == "FAILED"
    for line in (f"scontrol show job {job}", f"sacct -PX -j {job} -o SystemComment"):
        assert "missing/out: No such file or directory" in sh(line)


def test_a_job_that_ended_long_ago_is_only_in_the_accounts(sh, allotd):
    sh.ended(job := sh.submit("", "true"))
    later = f"env LD_PRELOAD={faketime_library()} FAKETIME=+6m"
    for line in (f"squeue -j {job}", f"scontrol show job {job}"):
        assert "Invalid job id specified" in sh.attempt(f"{later} {line}")[2]
    assert sh(f"{later} sacct -nPX -j {job} -o State") == "COMPLETED\n"


@pytest.mark.parametrize(
    ("line", "env", "message"),
    [
        ("squeue", {"ALLOTD_URL": "http://["}, "is not a daemon's URL"),
        ("squeue", {"ALLOTD_TOKEN": "wrong"}, "the token is unknown"),
        ("squeue", {"ALLOTD_TOKEN": ""}, "Set ALLOTD_TOKEN"),
        ("sbatch -J \udcff --wrap true", {}, "is not UTF-8"),
        ("sbatch --export =1 --wrap true", {}, "a value has no name"),
        ("sbatch -c 17 --wrap true", {}, "it needs 1 node(s) with cpu=17"),
        ("sbatch -a 0-100000 --wrap true", {}, "at most 100,000 tasks"),
    ],
)
def test_bad_input_gets_one_line_that_names_the_cause(sh, line, env, message):
    [error] = sh.attempt(line, env=env)[2].splitlines()
    assert message in error


def test_a_file_is_named_after_its_node(sh):
    sh.ended(sh.submit("-p gpu -N 2 -o %N.out", "srun -o %N.step echo step; echo script"))
    assert [sh.read(name) for name in ("g1.out", "g2.step")] == ["script\n", "step\n"]


def test_no_exported_secret_or_script_is_in_the_log_and_a_job_gets_its_own_token(sh, allotd):
    script = "# the-script's-secret\necho $KEY $ALLOTD_TOKEN; srun printenv KEY"
    first, step = sh.batch("", script, env={"KEY": "hunter2"})
    assert (first.split()[0], step) == ("hunter2", "hunter2")
    assert first.split()[1] != sh.env["ALLOTD_TOKEN"]
    assert "job.submitted" in (log := allotd.admin("log", "export"))
    assert "hunter2" not in log
    assert "script's-secret" not in log


def test_one_user_can_see_but_not_touch_anothers_job(sh, allotd):
    job, other = sh.submit("", WAIT), {"ALLOTD_TOKEN": allotd.token("daemon")}
    sh.await_queue(job, "%t", ["R"])
    assert sh.lines("squeue -h -o %u", env=other) == [sh.site.user]
    assert sh("squeue -h --me", env=other) == sh("sacct -n", env=other) == ""
    for line in (f"scancel {job}", f"scontrol hold {job}", f"srun --jobid {job} true"):
        code, _, errors = sh.attempt(line, env=other)
        assert (code, "belongs to" in errors) == (1, True), errors
    sh(f"scancel -u {sh.site.user}", env=other)
    sh.await_queue(job, "%t", ["R"])


def test_a_token_without_a_user_goes_by_the_login_name(sh, allotd):
    admin = {"ALLOTD_TOKEN": (allotd.data / "admin.token").read_text(), "LOGNAME": "ada"}
    job = sh.submit("-H", "true", env=admin)
    assert sh("squeue -h -u ada -o '%i %u'", env=admin) == f"{job} ada\n"
    sh("scancel -u ada", env=admin)
    assert sh.ended(job) == "CANCELLED"


def test_jobs_from_elsewhere_are_listed_whatever_their_annotations(sh, allotd):
    notes = {f"slurm.{name}": "²\n" for name in ("index", "position", "members", "comment")}
    task = {"resources": {"cpu": 0.5}, "count": 3}
    data = {"tasks": [task], "held": True, "annotations": notes}
    sh.write("job.json", json.dumps({"type": "job.submitted", "subject": "other", "data": data}))
    allotd.admin("submit", sh.folder / "job.json")
    try:
        job, name, comment = sh("squeue -h -o '%i %j %k'").split()
        assert (name, comment) == ("other", "²\\n")
        for line in ("squeue -o %all", f"sacct -j {job} -o ALL", f"scontrol show job {job}"):
            assert "other" in sh(line)
    finally:
        allotd.admin("cancel", "other")


def test_a_partition_may_be_a_queue(sh, allotd):
    sh.write("config.yaml", "queues: [{name: short, max_time_limit: 1h}]")
    allotd.admin("config", sh.folder / "config.yaml")
    try:
        assert sh("sinfo -h -p short -o '%l %N'") == "1:00:00 c1,g[1-2]\n"
        assert "over the 1h" in sh.attempt("sbatch -p short -t 61 --wrap true")[2]
        job = sh.submit("-p short -C IB --gres gpu:A100", "true")
        assert sh.ended(job) == "COMPLETED"
        assert json.loads(allotd.admin("jobs", job, "--json"))["queue"] == "short"
    finally:
        allotd.admin("config", allotd.data.with_suffix(".yaml"))


def test_an_admin_drains_and_resumes_nodes(sh, allotd):
    admin = {"ALLOTD_TOKEN": (allotd.data / "admin.token").read_text()}
    update = "scontrol update NodeName=g[1-2] State="
    assert sh.attempt(f"{update}DRAIN Reason=fan")[0] == 1
    sh(f"{update}DRAIN 'Reason=bad fan'", env=admin)
    try:
        assert sh("sinfo -hR -o '%E %T %N'") == "bad fan drained g[1-2]\n"
    finally:
        sh(f"{update}RESUME", env=admin)
    assert sh("sinfo -hR") == ""


@pytest.mark.parametrize(("flags", "state"), [("", "COMPLETED"), ("--no-requeue", "PREEMPTED")])
@pytest.mark.parametrize("array", ["", "-a 1"])
def test_an_evicted_job_runs_again_unless_it_may_not(sh, flags, array, state):
    job = sh.submit(
        f"-w c1 {flags} {array}", "[ $SLURM_RESTART_COUNT ] || { echo > up; sleep 600; }"
    )
    sh.await_text("up")
    sh("srun -w c1 --exclusive --priority 9 true")
    assert sh.ended(job) == state


@pytest.mark.parametrize("array", ["", "-a 1"])
def test_a_job_that_runs_out_of_time_or_memory_says_so(sh, allotd, array):
    late = sh.submit(array, "sleep 600")
    allotd.admin("update", late, "--time-limit", "1s")
    large = sh.submit(
        f"--mem 30M {array}", "python3 -c 'import time; a = b\"a\" * 2**28; time.sleep(600)'"
    )
    assert (sh.ended(late), sh.ended(large)) == ("TIMEOUT", "OUT_OF_MEMORY")


@pytest.mark.parametrize("victim", ["daemon", "agent"])
def test_steps_outlast_a_restart(sh, allotd, victim):
    task = f"sh -c 'echo $SLURMD_NODENAME >> up; {WAIT}; echo done; exit 3'"
    job = sh.submit("-p gpu -N 2 -o out", f"srun {task} 2>/dev/null; echo $?")
    alone = sh.start(f"srun -w g2 {task}")
    until(lambda: len(sh.read("up").split()) == 3)
    process = allotd.daemon if victim == "daemon" else allotd.agents["g2"]
    process.kill()
    process.wait()
    allotd.start_daemon() if victim == "daemon" else allotd.start_agent("g2", *NODES["g2"])
    sh.write("go", "")
    assert (sh.ended(job), sh.read("out")) == ("COMPLETED", "done\ndone\n3\n")
    assert (alone.communicate(timeout=60)[0], alone.returncode) == ("done\n", 3)


def test_the_job_of_a_real_slurm_is_not_taken_for_ours(sh):
    theirs = {"SLURM_JOB_ID": "77777", "SLURM_CLUSTER_NAME": "other", "SLURM_NTASKS": "5"}
    [job] = sh.lines("srun printenv SLURM_JOB_ID", env=theirs)
    assert sh.ended(job) == "COMPLETED"


def test_commands_that_tools_call_in_loops_import_little():
    modules = [
        f"allotd.daemon.clients.slurm.commands.{name}"
        for name in ("sbatch", "squeue", "sacct", "srun")
    ]
    code = f"import sys, {', '.join(modules)}; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"asyncio", "aiohttp", "msgspec", "cyclopts"}.intersection(loaded)


def test_linking_replaces_no_other_program(tmp_path):
    def link():
        command = [ALLOTD, "slurm", "link", tmp_path]
        return subprocess.run(command, capture_output=True, text=True, env=environment())

    (tmp_path / "srun").write_text("theirs")
    assert "srun is another program" in link().stderr
    assert [each.name for each in tmp_path.iterdir()] == ["srun"]
    (tmp_path / "srun").unlink()
    assert link().returncode == link().returncode == 0
    assert subprocess.check_output([tmp_path / "sinfo", "--version"]).startswith(b"slurm 22.05")
