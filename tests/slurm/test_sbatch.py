"""Batch jobs. Every expectation holds for a real Slurm."""

import pytest

VARIABLES = "env | grep -E '^SLURMD?_' | sort"


def variables(sh, flags, **options):
    return dict(line.split("=", 1) for line in sh.batch(flags, VARIABLES, **options))


def test_a_script_runs_with_its_arguments_and_writes_to_the_default_file(sh):
    sh.write(
        "job.sh", '#!/bin/sh\n#SBATCH -J first\necho "$SLURM_JOB_NAME $# $2 $PWD"; echo no >&2\n'
    )
    said = sh("sbatch job.sh -n 'b c'")
    job = said.removeprefix("Submitted batch job ").strip()
    assert sh.ended(job) == "COMPLETED"
    assert sh.read(f"slurm-{int(job)}.out") == f"first 2 b c {sh.folder}\nno\n"


def test_any_interpreter_runs_the_script_as_it_was_at_submission(sh):
    sh.write("job", "#!/usr/bin/awk -f\nBEGIN { print 6 * 7 }\n")
    job = sh("sbatch --parsable --hold job").strip()
    sh.write("job", "changed")
    sh(f"scontrol release {job}")
    assert (sh.ended(job), sh.read(f"slurm-{job}.out")) == ("COMPLETED", "42\n")


def test_the_command_line_beats_variables_and_those_beat_directives(sh):
    body = "#SBATCH -J script --time=7 -A one --mem=1G # a remark\ntrue\n#SBATCH -c 9"
    env = {"SBATCH_JOB_NAME": "variable", "SBATCH_TIMELIMIT": "1:30:10"}
    job = sh.submit("-H --job-n line --mem 2G", body, env=env)
    sh.await_queue(job, "%j %l %m %C", ["line 1:31:00 2G 1"])


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ("-c 2", "NTASKS= CPUS_PER_TASK=2 PROCID=0 LOCALID=0 NODEID=0 NNODES=1 JOB_NUM_NODES=1"),
        ("-w g2 -n 3", "NTASKS=3 NPROCS=3 JOB_NODELIST=g2 NODELIST=g2 TASKS_PER_NODE=3"),
        (
            "-p gpu -N 2 --ntasks-per-node 4 --mem 1G",
            "NTASKS=8 NTASKS_PER_NODE=4 TASKS_PER_NODE=4(x2) JOB_CPUS_PER_NODE=4(x2) "
            "JOB_NODELIST=g[1-2] JOB_PARTITION=gpu MEM_PER_NODE=1024 CPUS_ON_NODE=4",
        ),
        ("-p gpu -n 32", "NNODES=2 NTASKS=32 TASKS_PER_NODE=16(x2)"),
        ("-n 40", "NNODES=3 NTASKS=40"),
        ("--gpus 8 --gpus-per-node 4", "NNODES=2 GPUS=8 GPUS_ON_NODE=4 JOB_GPUS=0,1,2,3"),
        ("--gpus 6", "NNODES=2"),
        ("--gpus 4 --gpus-per-task 1", "NTASKS=4 GPUS_PER_TASK=1"),
        ("--gres gpu:a100:2 --cpus-per-gpu 3", "GPUS_ON_NODE=2 CPUS_ON_NODE=6 CPUS_PER_GPU=3"),
        ("-p gpu --exclusive", "CPUS_ON_NODE=16 JOB_CPUS_PER_NODE=16 TASKS_PER_NODE=16"),
        ("-p gpu --tasks=2", "NTASKS_PER_NODE=2 NTASKS=2"),
        ("-x g[1-2]", "JOB_NODELIST=c1"),
        ("-C 'ib&nvlink' -x g1", "JOB_NODELIST=g2"),
        ("-C 'ib|nvlink' -N 2", "JOB_NODELIST=g[1-2]"),
        ("-N 2 -w g2 -p gpu", "NNODES=2"),
    ],
)
def test_a_job_has_the_shape_and_the_variables_that_its_options_give(sh, flags, expected):
    found = variables(sh, flags)
    wanted = dict(pair.split("=") for pair in expected.split())
    assert {name: found.get(f"SLURM_{name}", "") for name in wanted} == wanted


def test_a_job_knows_its_id_its_user_and_where_it_came_from(sh):
    (sh.folder / "sub").mkdir(0o777)
    (sh.folder / "sub").chmod(0o777)
    body = "echo $((SLURM_JOB_ID % 1000)) $SLURM_JOBID $SLURM_JOB_USER $SLURM_SUBMIT_DIR $PWD"
    job = sh.submit("-D sub -o out", body)
    sh.ended(job)
    expected = [str(int(job) % 1000), job, sh.site.user, str(sh.folder), f"{sh.folder}/sub"]
    assert sh.read("sub/out").split() == expected


def test_the_script_of_a_job_of_several_nodes_runs_once_on_the_first(sh):
    assert sh.batch("-p gpu -N 2", "echo $SLURMD_NODENAME; scontrol show hostnames") == [
        *("g1", "g1", "g2")
    ]


def test_a_job_that_takes_all_of_a_nodes_memory_has_the_node(sh):
    first = sh.submit("-w g1 --mem 0", "sleep 300")
    sh.await_queue(first, "%T", ["RUNNING"])
    sh.await_queue(sh.submit("-w g1 --mem 1G", "true"), "%T %r", ["PENDING Resources"])


@pytest.mark.parametrize(
    ("export", "expected"),
    [("", "1 2 f"), ("--export=NONE", ""), ("--export=A", "1"), ("--export=ALL,B=3", "1 3 f")],
)
def test_variables_and_functions_are_exported_as_asked(sh, export, expected):
    env = {"A": "1", "B": "2", "BASH_FUNC_module%%": "() { echo f; }"}
    assert sh.batch(export, "echo $A $B $(module 2>/dev/null)", env=env)[-1] == expected


def test_file_names_have_their_fields_filled_in(sh):
    job = sh.submit("-J a%b -o %x-%u-%8j-%J-%%.out -e %A.err", "echo out; echo err >&2")
    sh.ended(job)
    assert sh.read(f"a%b-{sh.site.user}-{job:0>8}-{job}-%.out") == "out\n"
    assert sh.read(f"{job}.err") == "err\n"


def test_an_output_file_is_emptied_unless_it_is_to_be_appended_to(sh):
    for flags, text in (("", "one"), ("", "two"), ("--open-mode=append", "three")):
        sh.ended(sh.submit(f"-o log {flags}", f"echo {text}"))
    assert sh.read("log") == "two\nthree\n"


def test_input_comes_from_the_file_that_is_named(sh):
    sh.write("in put", "hello\n")
    assert sh.batch("-i 'in put'", "cat") == ["hello"]


def test_text_in_a_name_comment_or_path_stays_text(sh):
    text = "$(touch x);`touch x` 'a\"b"
    flags = ["-J", text, "--comment", text, "-o", "%x.out", "--parsable"]
    job = sh(["sbatch", *flags, "--wrap", 'printf %s "$SLURM_JOB_NAME"']).strip()
    sh.ended(job)
    assert sh.read(f"{text}.out") == text
    assert sh(f"squeue -h -t all -j {job} -o %j/%k") == f"{text}/{text}\n"
    assert not (sh.folder / "x").exists()


@pytest.mark.parametrize(("body", "code"), [("true", 0), ("exit 3", 3), ("kill -9 $$", 1)])
def test_waiting_gives_the_scripts_exit_code(sh, body, code):
    assert sh.attempt(["sbatch", "-W", "--wrap", body])[0] == code


def test_a_job_does_not_begin_before_its_time(sh):
    job = sh.submit("--begin 2099-01-02T03:04", "true")
    sh.await_queue(job, "%T %r %S", ["PENDING BeginTime 2099-01-02T03:04:00"])


def test_dependencies_go_by_how_the_other_job_ends(sh):
    good, bad = sh.submit("-H", "echo good >> log"), sh.submit("-H", "echo bad >> log; exit 1")
    after = f"afterok:{good},afterany:{good}:{bad},afternotok:{bad}"
    last = sh.submit(f"-d {after}", "echo last >> log")
    never = sh.submit(f"-d afterok:{bad} --kill-on-invalid-dep=yes", "echo never >> log")
    sh.await_queue(last, "%T %r", ["PENDING Dependency"])
    sh(f"scontrol release {good},{bad}")
    assert (sh.ended(last), sh.ended(never)) == ("COMPLETED", "CANCELLED")
    assert sh.read("log").split()[2:] == ["last"]


def test_singletons_of_one_name_run_one_at_a_time(sh):
    body = "echo in >> log; until [ -e go ]; do sleep 0.1; done; echo out >> log"
    _, second = (sh.submit("-J one -d singleton", body) for _ in range(2))
    sh.await_text("log", "in")
    sh.await_queue(second, "%T %r", ["PENDING Dependency"])
    sh.write("go", "")
    sh.ended(second)
    assert sh.read("log").split() == ["in", "out", "in", "out"]


def test_a_job_can_submit_another(sh):
    [inner] = sh.batch("-n 2", "sbatch --parsable -o inner --wrap 'echo $SLURM_JOB_ID'")
    assert (sh.ended(inner), sh.read("inner")) == ("COMPLETED", f"{inner}\n")


@pytest.mark.parametrize(
    ("flags", "code", "message"),
    [
        ("--no-such-flag", 255, "unrecognized option '--no-such-flag'"),
        ("--mem=lots", 255, "--mem"),
        ("-p nowhere", 1, "Batch job submission failed: Invalid partition name specified"),
        ("-C nothing", 1, "Batch job submission failed: Invalid feature specification"),
        ("-w nobody", 1, "Batch job submission failed: Invalid node name specified"),
        ("--gres gpu:5", 1, "Requested node configuration is not available"),
        ("--gres gpu:v100:1", 1, "Requested node configuration is not available"),
        ("-w c1 --gres gpu:1", 1, "Requested node configuration is not available"),
        ("-d afterok", 1, "Batch job submission failed: Job dependency problem"),
    ],
)
def test_a_bad_job_is_refused_and_nothing_is_queued(sh, flags, code, message):
    found = sh.attempt(f"sbatch {flags} --wrap true")
    assert (found[0], found[1]) == (code, "")
    assert message in found[2]
    assert sh("squeue -h") == ""


@pytest.mark.parametrize(
    ("script", "message"),
    [
        ("", "Batch script is empty"),
        ("echo hi\n", "This does not look like a batch script"),
        ("#!/bin/sh\r\ntrue\r\n", "Batch script contains DOS line breaks"),
    ],
)
def test_what_is_no_script_is_refused(sh, script, message):
    code, _, errors = sh.attempt("sbatch", input=script)
    assert code == 1
    assert message in errors
