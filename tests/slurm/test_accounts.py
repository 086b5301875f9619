"""What sacct, sstat and seff say of a job's steps and runs."""

import json
import pwd
import re

import pytest

from allotd.events import limits
from tests.slurm.sites import until

SPIN = """python3 -c 'import time
a = b"a" * 2**27
while time.process_time() < 1.5: pass
print("up", file=open("up", "w"), flush=True)
time.sleep(600)'"""


def test_each_step_is_listed_with_how_it_ended(sh):
    body = "srun sh -c 'exit 5'; srun -n1 -N1 -J second sh -c 'kill -9 $$'; srun -n2 true; true"
    sh.ended(job := sh.submit("-p gpu -N 2 -n 3", body))
    expected = ["|COMPLETED|0:0|5:0||2", ".batch|COMPLETED|0:0||1|1", ".0|FAILED|5:0||3|2"]
    expected += [".1|CANCELLED|0:9||1|1", ".2|COMPLETED|0:0||2|2"]
    fields = "JobID,State,ExitCode,DerivedExitCode,NTasks,NNodes"
    sh.await_account(job, fields, [job + each for each in expected], flags="")
    assert sh(f"sacct -nP -j {job}.1 -o JobName") == "second\n"
    assert sh(f"sacct -nP -j {job}.2 -o SubmitLine").endswith("srun -n2 true\n")


def test_the_job_of_an_srun_has_its_step(sh):
    job = sh("srun printenv SLURM_JOB_ID").strip()
    sh.await_account(job, "JobID,JobName", [f"{job}|printenv", f"{job}.0|printenv"], flags="")


def test_a_step_that_runs_is_listed_and_can_be_cancelled_alone(sh):
    job = sh.submit(
        "-o out", "srun --overlap sleep 600 & srun --overlap sleep 600; wait; echo after"
    )

    def steps():
        """Slurm 22.05 prints a header here, even under -h."""
        return sorted(set(sh.lines(f"squeue -h -s -j {job} -o %i")) - {"STEPID"})

    until(lambda: steps() == [f"{job}.{n}" for n in (0, 1, "batch")])
    sh(f"scancel {job}.0")
    until(lambda: steps() == [f"{job}.1", f"{job}.batch"])
    sh(f"scancel {job}.1")
    assert (sh.ended(job), sh.read("out").splitlines()[-1]) == ("COMPLETED", "after")


def test_it_names_who_cancelled_and_keeps_the_line_and_the_script(sh):
    sh.write("job", script := "#!/bin/sh\n# mine\nsleep 600\n")
    job = sh("sbatch --parsable -J kept job one").strip()
    sh.await_account(job, "State", ["RUNNING"])
    assert sh(f"scontrol write batch_script {job} -") == script
    sh(f"scancel {job}")
    sh.await_account(job, "State", [f"CANCELLED by {pwd.getpwnam(sh.site.user).pw_uid}"])
    assert sh(f"sacct -nPX -j {job} -o SubmitLine").endswith("sbatch --parsable -J kept job one\n")
    assert sh(f"sacct -B -j {job}") == f"Batch Script for {job}\n{'-' * 80}\n{script}\n"


def test_no_exported_value_or_wrapped_script_is_in_the_line(sh, allotd):
    job = sh(
        "sbatch --parsable --export=ALL,KEY=hunter3 --wrap 'srun --export A=hunter3 true'"
    ).strip()
    sh.ended(job)
    lines = sh.lines(f"sacct -nP -j {job} -o SubmitLine")
    assert lines == ["sbatch --parsable --export=... --wrap ...", "", "srun --export ... true"]
    assert "hunter3" not in allotd.admin("log", "export")
    other = {"ALLOTD_TOKEN": allotd.token("daemon")}
    assert "permission denied" in sh.attempt(f"sacct -B -j {job}", env=other)[2]


def test_sstat_has_the_use_so_far(sh):
    job = sh.submit("--mem 1G", f"srun {SPIN}")
    sh.await_text("up", "up")

    def is_measured():
        found = re.fullmatch(
            rf"{job}\.0\|(\d+)K\|00:00:0[12]\n", sh(f"sstat -nP -j {job} -o JobID,MaxRSS,AveCPU")
        )
        return found and 2**17 < int(found[1]) < 2**18

    until(is_measured, 30)


def test_sacct_and_seff_have_it_too_and_keep_it(sh, allotd):
    job = sh.submit("--mem 512M", f"srun {SPIN}; true")
    sh.await_text("up", "up")
    until(lambda: sh(f"sacct -n -j {job}.0"))
    for is_over in (False, True):
        [total, peak] = sh(f"sacct -nP -j {job}.0 -o TotalCPU,MaxRSS --units M").strip().split("|")
        assert 1.4 <= float(total.removeprefix("00:")) < 3
        assert 128 < float(peak.removesuffix("M")) < 160
        report = dict(line.split(": ", 1) for line in sh.lines(f"seff {job}"))
        assert report["State"] == ("COMPLETED (exit code 0)" if is_over else "RUNNING")
        assert "00:00:01" <= report["CPU Utilized"] <= "00:00:04"
        assert re.fullmatch(r"[2-4]\d\.\d\d% of 512.00 MB", report["Memory Efficiency"])
        if not is_over:
            sh(f"scancel {job}.0")
            sh.ended(job)


def test_past_the_limit_only_a_worse_step_is_logged(sh, allotd):
    ledger = json.dumps({"steps": limits.ACCOUNTED_STEPS - 1, "claims": {}})
    skip = f"echo '{ledger}' > $ALLOTD_SLURM_STEPS"
    codes = "".join(f"; srun -n2 sh -c 'exit {code}'" for code in (0, 0, 2, 1, 2, 3))
    before = allotd.admin("log", "export").count("allocation.entered")
    sh.ended(job := sh.submit("-n 2", f"{skip}{codes}; true"))
    lines = sh.lines(f"sacct -nP -j {job} -o JobID,DerivedExitCode")
    assert lines == [f"{job}|3:0", *(f"{job}.{n}|" for n in ("batch", 999, 1001, 1004))]
    assert allotd.admin("log", "export").count("allocation.entered") == before


def test_both_listings_come_as_json(sh):
    job = sh.submit("-p gpu -N 2 -J listed -t 5", "srun true; sleep 600")
    sh.await_account(job, "JobID", [job, f"{job}.batch", f"{job}.0"], flags="")
    sh.await_account(job, "State", ["RUNNING"])
    [queued] = [
        each for each in json.loads(sh("squeue --json"))["jobs"] if each["job_id"] == int(job)
    ]
    expected = {"name": "listed", "job_state": "RUNNING", "nodes": "g[1-2]", "node_count": 2}
    expected |= {"time_limit": 5, "partition": "gpu", "user_name": sh.site.user, "comment": ""}
    assert {key: queued[key] for key in expected} == expected
    assert [each["nodename"] for each in queued["job_resources"]["allocated_nodes"]] == ["g1", "g2"]
    [kept] = [
        each
        for each in json.loads(sh(f"sacct --json -j {job}"))["jobs"]
        if each["job_id"] == int(job)
    ]
    assert (kept["state"]["current"], kept["time"]["limit"], kept["nodes"]) == (
        "RUNNING",
        5,
        "g[1-2]",
    )
    assert kept["steps"][-1]["nodes"]["list"] == ["g1", "g2"]


SQUEUE_FIELDS = """Account AccrueTime admin_comment AllocNodes AllocSID ArrayJobID ArrayTaskID
    AssocID BatchFlag BatchHost Cluster Command DerivedEC EligibleTime LastSchedEval MaxCPUs
    MaxNodes PendingTime system_comment STDIN tres-alloc tres-per-job tres-per-node tres-per-task"""
EMPTY = {"Sockets": "*", "Cores": "*", "Threads": "*", "Contiguous": "0", "CoreSpec": "N/A"}
EMPTY |= {"BurstBuffer": "(null)", "Deadline": "N/A", "HetJobID": "N/A", "Origin": "NA"}
EMPTY |= {"MinTime": "0:00", "Profile": "NotSet", "Reboot": "0", "NTPerCore": "N/A"}


def test_every_field_can_be_asked_for(sh):
    job = sh.submit("-H", "true")
    assert sh(f"squeue -h -j {job} -O {','.join(EMPTY)}").split() == list(EMPTY.values())
    assert sh(f"squeue -h -j {job} -O {','.join(SQUEUE_FIELDS.split())}")
    sh.await_account(job, "TRESUsageOutMaxNode,McsLabel,Container,MaxPagesTask", ["|||"])


@pytest.mark.parametrize(
    "words",
    [
        ["sinfo", "-aho %F/%C"],
        ["sinfo", "-aho %A/%D/%C"],
        ["sinfo", "-ahNO ,nodehost,gres:20,gresused:30"],
        ["sinfo", "-ahNO", "nodehost,gres:240,gresused:240,statelong"],
        ["sinfo", "-ho", "\x1e%c\x1f%n\x1f%f"],
        ["scontrol", "show", "part", "-o"],
    ],
)
def test_open_ondemand_can_ask_about_the_cluster(sh, words):
    assert re.search(r"g1|0/3/|gpu:a100:4|PartitionName=gpu .*TRES=cpu=32|16\x1f", sh(words))


def test_open_ondemand_can_follow_a_job(sh):
    job = sh(
        "sbatch -H --export NONE --mem 1G -J app --parsable", input="#!/bin/sh\ntrue\n"
    ).strip()
    letters = "aABcCdDeEfFgGhHiIjJkKlLmMnNoOqPQrStTuUvVwWxXyYzZb"
    form = "\x1e" + "\x1f".join(f"%{letter}" for letter in letters)
    listed = sh(["squeue", "--all", "--states=all", "--noconvert", "-o", form, "-j", job])
    found = dict(zip(letters, listed.split("\x1e")[2].strip().split("\x1f"), strict=True))
    assert [found[each] for each in "AtjmH"] == [job, "PD", "app", "1024M", "*"]
    sh(f"scancel {job}")
    fields = (
        "User,Group,JobId,JobName,Elapsed,ReqMem,AllocCPUS,ReqCPUS,Timelimit,State,TotalCPU,MaxRSS"
    )
    words = ["sacct", "-P", "--delimiter", "\x1f", "-n", "--units", "G", "--allocations", "-j", job]
    until(lambda: "\x1fapp\x1f00:00:00\x1f1G\x1f" in sh([*words, "-o", f"{fields},Submit,ReqTRES"]))
