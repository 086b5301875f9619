"""squeue, sacct, sinfo and scontrol show. Every expectation holds for a real Slurm."""

import re

import pytest


@pytest.fixture
def jobs(sh):
    """One that runs, and one that is held."""
    running = sh.submit("-p gpu -N 2 -J a-long-name -t 90 --mem 1G --gres gpu:2", "sleep 600")
    held = sh.submit("-p gpu -H -J held -t 2-1 -c 3 -C ib --comment 'a note'", "true")
    sh.await_queue(running, "%t", ["R"])
    return running, held


def test_squeue_has_slurms_columns_and_order(sh, jobs):
    (running, held), user = jobs, sh.site.user
    assert re.sub(r"\d:\d\d", "0:00", sh("squeue")).splitlines() == [
        "             JOBID PARTITION     NAME     USER ST       TIME  NODES NODELIST(REASON)",
        f"{held:>18}       gpu     held {user:>8} PD       0:00      1 (JobHeldUser)",
        f"{running:>18}       gpu a-long-n {user:>8}  R       0:00      2 g[1-2]",
    ]


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        (
            "-o '%j|%T|%l|%C|%D' -S j",
            ["a-long-name|RUNNING|1:30:00|2|2", "held|PENDING|2-01:00:00|3|1"],
        ),
        ("-o '<%6j|%.6j>' -S -j", ["<held  |  held>", "<a-long|a-long>"]),
        ("-t R -o '%N %B %m %b %k %f'", ["g[1-2] g1 1G gres:gpu:2 (null) (null)"]),
        ("--states=pending -o '%k/%f/%r/%N/%S'", ["a note/ib/JobHeldUser//N/A"]),
        ("-n held,other -O 'Name,State:.9|,NumCPUs:2'", ["held                  PENDING|3 "]),
        ("-w g2 --me -o %j", ["a-long-name"]),
        ("-p gpu -t CG,S -o %j", []),
    ],
)
def test_squeue_filters_and_formats(sh, jobs, flags, expected):
    assert sh.lines(f"squeue -h {flags}") == expected


def test_an_ended_job_leaves_the_queue_unless_all_states_are_asked_for(sh):
    job = sh.submit("", "exit 2")
    sh.ended(job)
    assert sh(f"squeue -h -j {job}") == ""
    assert f"{job} F" in sh.lines(f"squeue --noheader -o '%i %t' -t all -u {sh.site.user}")


def test_sacct_has_slurms_columns(sh):
    job = sh.submit("-p gpu -J a-very-long-name -c 2", "exit 3")
    sh.await_account(job, "JobName,State", ["a-very-long-name|FAILED", "batch|FAILED"], flags="")
    assert sh.lines(f"sacct -j {job} -o jobid,JobName,Partition%-5,AllocCPUS,State,exit") == [
        "JobID           JobName Parti  AllocCPUS      State ExitCode ",
        "------------ ---------- ----- ---------- ---------- -------- ",
        f"{job:<12} a-very-lo+ gpu            2     FAILED      3:0 ",
        f"{job + '.batch':<12}      batch                2     FAILED      3:0 ",
    ]
    assert sh(f"sacct -Xp --delimiter , -j {job} -o State,NNodes") == "State,NNodes,\nFAILED,1,\n"


def test_sacct_tells_running_pending_and_cancelled_jobs(sh, jobs):
    fields = "State,NodeList,Timelimit,End"
    rows = ["RUNNING|g[1-2]|01:30:00|Unknown", "PENDING|None assigned|2-01:00:00|Unknown"]
    sh.await_account(",".join(jobs), fields, rows)
    sh(f"scancel {' '.join(jobs)}")
    assert [sh.ended(job) for job in jobs] == ["CANCELLED"] * 2
    sh.await_account(f"{jobs[0]}.batch", "ExitCode", ["0:15"], flags="")
    sh.await_account(jobs[0], "ExitCode", ["0:0"])
    assert sh(f"sacct -n -j {jobs[0]}.7") == ""


def test_sacct_finds_jobs_by_name_state_and_time(sh):
    name = sh.folder.name
    good, bad = (sh.submit(f"-J {name}", body) for body in ("true", "kill -9 $$"))
    sh.await_account(f"{good},{bad}", "JobName,State", [f"{name}|COMPLETED", f"{name}|FAILED"])
    search = (
        f"sacct -X --parsable2 --clusters all --noheader --name {name} --format=JobIdRaw,ExitCode"
    )
    assert sh.lines(f"{search} -S now-1hour -E now+5") == [f"{good}|0:0", f"{bad}|0:9"]
    assert sh.lines(f"{search} -S 2020-01-01 -E now+5 -s CD") == [f"{good}|0:0"]
    assert sh.lines(f"{search} -S 2020-01-01T10:00 -E 01/02/20") == []


def test_scontrol_shows_a_job(sh, jobs):
    shown = sh(f"scontrol show job {jobs[0]}")
    assert shown.startswith(f"JobId={jobs[0]} JobName=a-long-name\n   UserId={sh.site.user}(")
    expected = f"""JobState=RUNNING TimeLimit=01:30:00 Partition=gpu NodeList=g[1-2] BatchHost=g1
        NumNodes=2 NumCPUs=2 MinMemoryNode=1G ExitCode=0:0 Restarts=0 WorkDir={sh.folder}
        StdOut={sh.folder}/slurm-{jobs[0]}.out TresPerNode=gres:gpu:2"""
    assert set(expected.split()) <= set(shown.split())
    assert len(sh.lines(f"scontrol -o show jobid {jobs[0]}")) == 1


def test_scontrol_shows_nodes_partitions_and_its_config(sh, jobs):
    expected = """NodeName=g1 CPUAlloc=1 CPUTot=16 ActiveFeatures=ib,nvlink Gres=gpu:a100:4
        RealMemory=128000 AllocMem=1024 State=MIXED"""
    assert set(expected.split()) <= set(sh("scontrol show node g1").split())
    expected = "PartitionName=gpu Nodes=g[1-2] TotalCPUs=32 MaxTime=UNLIMITED State=UP"
    assert set(expected.split()) <= set(sh("scontrol show partition gpu").split())
    assert "MinJobAge               = 300 sec" in sh.lines("scontrol show config")


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("hostnames 'a[08-10],b,r[1-2]n[1,3]'", "a08 a09 a10 b r1n1 r1n3 r2n1 r2n3"),
        ("hostname a7", "a7"),
        ("hostlist n3,n1,n2,m", "n[3,1-2],m"),
        ("hostlistsorted n10,n9,n8,m", "m,n[8-10]"),
    ],
)
def test_host_lists(sh, line, expected):
    assert sh(f"scontrol show {line}").split() == expected.split()


def test_sinfo_has_slurms_columns(sh, jobs):
    assert sh.lines("sinfo -p gpu") == [
        "PARTITION AVAIL  TIMELIMIT  NODES  STATE NODELIST",
        "gpu          up   infinite      2    mix g[1-2]",
    ]
    assert sum(name.endswith("*") for name in sh.lines("sinfo -o %P")) == 1


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        (
            "-p gpu -o '%c %m %G %f %C %F %T'",
            ["16 128000 gpu:a100:4 ib,nvlink 2/30/0/32 2/0/0/2 mixed"],
        ),
        ("-o '%N %D %c'", ["c1,g[1-2] 3 8+"]),
        ("-N -p gpu -o '%N %t'", ["g1 mix", "g2 mix"]),
        ("-t idle -O NodeList:4,Gres:.7", ["c1   (null)"]),
        ("-s -p gpu", ["gpu          up   infinite          2/0/0/2 g[1-2]"]),
    ],
)
def test_sinfo_filters_and_formats(sh, jobs, flags, expected):
    assert sh.lines(f"sinfo -h {flags}") == expected
