"""Steps, and the jobs of srun and salloc. Every expectation holds for a real Slurm."""

import shlex
import signal

import pytest

from tests.slurm.sites import until
from tests.support.terminals import Terminal

WAIT = "until [ -e go ]; do sleep 0.1; done"


def echo(names):
    """A command that prints these variables of Slurm's."""
    words = (name if "$" in name else f"$SLURM_{name}" for name in names.split())
    return f"sh -c 'echo {' '.join(words)}'"


RANKS = echo("PROCID $SLURMD_NODENAME LOCALID NODEID NTASKS NNODES")
GPUS = echo("PROCID $CUDA_VISIBLE_DEVICES")


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ("", "0 g1 0 0 4 2, 1 g1 1 0 4 2, 2 g2 0 1 4 2, 3 g2 1 1 4 2"),
        ("-m cyclic", "0 g1 0 0 4 2, 1 g2 0 1 4 2, 2 g1 1 0 4 2, 3 g2 1 1 4 2"),
        ("-n 2", "0 g1 0 0 2 2, 1 g2 0 1 2 2"),
        ("-n 1", "0 g1 0 0 1 1"),
        ("-N 1 -n 2 -w g2", "0 g2 0 0 2 1, 1 g2 1 0 2 1"),
        ("-N 1 -n 1 -r 1", "0 g2 0 0 1 1"),
        ("-N 1 -n 1 -x g1", "0 g2 0 0 1 1"),
    ],
)
def test_a_steps_tasks_are_laid_out_over_the_jobs_nodes(sh, flags, expected):
    lines = sh.batch("-p gpu -N 2 --ntasks-per-node 2", f"srun {flags} {RANKS} 2>/dev/null")
    assert sorted(lines) == expected.split(", ")


def test_without_a_count_a_step_has_a_task_on_each_node(sh):
    body = f"srun {echo('STEP_ID STEP_NODELIST')}; srun -N1 {echo('STEP_ID JOB_NODELIST')}"
    assert sh.batch("-p gpu -N 2 -c 2", body) == ["0 g[1-2]", "0 g[1-2]", "1 g[1-2]"]


def test_a_step_needs_only_the_jobs_id_to_find_it(sh):
    kept = "$(env | grep -E '^(PATH|SLURM_JOB_ID|ALLOTD_[A-Z_]*)=')"
    body = f"env -i {kept} srun {echo('JOB_PARTITION JOB_NODELIST STEP_ID')}"
    assert sh.batch("-p gpu -N 2", body) == ["gpu g[1-2] 0"] * 2


def test_a_step_has_the_scripts_present_variables_and_folder(sh):
    body = "export NEW=1; unset OLD; cd /tmp; srun sh -c 'echo $NEW ${OLD:-unset} $(pwd)'"
    assert sh.batch("", body, env={"OLD": "1"}) == ["1 unset /tmp"]


@pytest.mark.parametrize(
    ("job", "step", "expected"),
    [
        ("-n 2 -N 1 --gres gpu:4", "", ["0 0,1,2,3", "1 0,1,2,3"]),
        ("-n 2 -N 1 --gpus-per-task 2", "", ["0 0,1", "1 2,3"]),
        ("-n 2 -N 1 --gres gpu:4", "-n 1 --gres gpu:1", ["0 0"]),
        ("-n 2 -N 1 --gres gpu:4", "--gpu-bind map_gpu:3,1", ["0 3", "1 1"]),
    ],
)
def test_tasks_see_the_gpus_that_they_are_bound_to(sh, job, step, expected):
    assert sorted(sh.batch(job, f"srun {step} {GPUS}")) == expected


def test_steps_run_side_by_side_and_wait_for_room(sh):
    task = f"echo $SLURMD_NODENAME $CUDA_VISIBLE_DEVICES >> log; {WAIT}"
    step = f"srun --exact -N1 -n1 --gres gpu:1 --mem 100 sh -c '{task}'"
    flags = "-p gpu -N 2 --ntasks-per-node 4 --gres gpu:4 --mem 4G -o out"
    job = sh.submit(flags, f"for _ in {{1..9}}; do {step} & done; wait")
    until(lambda: sh.read("log").count("\n") >= 8)
    assert sorted(sh.read("log").splitlines()) == [f"g{n} {g}" for n in "12" for g in range(4)]
    sh.write("go", "")
    assert (sh.ended(job), sh.read("log").count("\n")) == ("COMPLETED", 9)


@pytest.mark.parametrize(
    ("step", "code", "message"),
    [
        ("sh -c 'exit $((SLURM_PROCID + 3))'", 4, "task 1: Exited with exit code 4"),
        ("no-such-program", 2, "no-such-program"),
        ("sh -c 'kill -9 $$'", 137, ""),
        ("-n 9 true", 1, "More processors requested than permitted"),
        ("-N 2 true", 1, "Only allocated 1 nodes asked for 2"),
    ],
)
def test_srun_exits_with_the_highest_code(sh, step, code, message):
    lines = sh.batch("-p gpu -N 1 -n 2", f"srun {step}; echo $?")
    assert lines[-1] == str(code)
    assert message in "".join(lines)


def test_a_bad_exit_ends_the_other_tasks_if_asked(sh):
    assert sh.attempt("srun -n 2 -K sh -c '[ $SLURM_PROCID = 0 ] && exit 3; sleep 600'")[0] > 0


def test_input_goes_to_every_task_and_lines_are_labelled(sh):
    lines = sh.lines("srun -n 2 -l cat", input="a\nb\n")
    assert sorted(lines) == ["0: a", "0: b", "1: a", "1: b"]
    assert sh("srun -n 2 -i none cat", input="a\n") == ""


def test_lines_of_several_tasks_are_not_mixed(sh):
    lines = sh.lines("srun -n 3 sh -c 'yes $SLURM_PROCID-and-the-rest | head -30000'")
    assert sorted(lines) == [f"{rank}-and-the-rest" for rank in range(3) for _ in range(30000)]


def test_output_goes_to_a_file_for_each_task_or_to_one(sh):
    both = "sh -c 'echo out $SLURM_PROCID; echo err >&2'"
    [job] = sh.batch(
        "-n 2", f"srun -o %j_%t.o -e %j_%t.e {both}; srun -o one {both}; echo $SLURM_JOBID"
    )
    assert [sh.read(f"{job}_{name}") for name in ("0.o", "1.o", "1.e")] == [
        "out 0\n",
        "out 1\n",
        "err\n",
    ]
    assert sorted(sh.read("one").splitlines()) == ["err", "err", "out 0", "out 1"]


def test_outside_a_job_srun_is_a_job_that_ends_with_its_code(sh):
    code, out, _ = sh.attempt("srun -p gpu -N 2 -J own sh -c 'echo $SLURM_JOB_ID; exit 5'")
    first, second = out.split()
    assert (code, first) == (5, second)
    sh.await_account(first, "JobName,State,ExitCode,NodeList", ["own|FAILED|5:0|g[1-2]"])


def test_srun_waits_for_room_and_gives_up_its_place_when_interrupted(sh):
    sh.await_queue(sh.submit("-w c1 --exclusive", WAIT), "%t", ["R"])
    assert "Unable to allocate resources" in sh.attempt("srun -w c1 -I true")[2]
    # As a script's background commands are started.
    waiting = sh.start("env --ignore-signal=INT srun -w c1 true")
    job = waiting.stderr.readline().removeprefix("srun: job ").split()[0]
    waiting.send_signal(signal.SIGINT)
    assert sh.ended(job) == "CANCELLED"


@pytest.mark.parametrize("how", ["scancel", "terminate"])
def test_the_job_of_an_srun_ends_with_it(sh, how):
    process = sh.start("srun sh -c 'echo $SLURM_JOB_ID; sleep 600'")
    job = process.stdout.readline().strip()
    sh(f"scancel {job}") if how == "scancel" else process.terminate()
    assert process.wait(60) != 0
    assert sh.ended(job) in ("CANCELLED", "FAILED")


def test_salloc_runs_a_command_here_whose_steps_run_there(sh):
    script = f"echo $SLURM_JOB_ID $SLURM_JOB_NODELIST; srun {RANKS} | sort; exit 6"
    code, out, errors = sh.attempt(["salloc", "-p", "gpu", "-N", "2", "sh", "-c", script])
    job = out.split()[0]
    assert (code, out) == (6, f"{job} g[1-2]\n0 g1 0 0 2 2\n1 g2 0 1 2 2\n")
    assert f"salloc: Granted job allocation {job}\n" in errors
    assert f"salloc: Relinquishing job allocation {job}\n" in errors
    assert sh.ended(job) == "FAILED"


def test_a_step_can_join_a_job_from_outside(sh):
    job = sh.attempt("salloc -w g2 --no-shell")[2].split("allocation ")[-1].split()[0]
    assert sh(f"srun --jobid {job} --overlap {echo('JOB_ID $SLURMD_NODENAME')}") == f"{job} g2\n"
    sh.await_queue(job, "%j %T", ["no-shell RUNNING"])


async def test_a_shell_has_a_real_terminal(sh):
    program, *words = [*sh.site.enter, "env", *shlex.split("srun -w c1 --pty bash --norc")]
    async with Terminal(*words, program=program, env=sh.env, cwd=sh.folder) as terminal:
        await terminal.expect(r"[$#] ")
        # bash loses a Ctrl-C between two commands, so the one that waits also prints.
        terminal.type("echo on $SLURMD_NODENAME $(stty size) | cat - /dev/tty\n")
        await terminal.expect(r"on c1\s+24 80")
        terminal.resize(30, 100)
        terminal.type("\x03")
        await terminal.expect(r"[$#] ")
        terminal.type("until stty size | grep 100; do sleep 0.1; done; exit 4\n")
        await terminal.expect("30 100")
        assert await terminal.exit_code() == 4
