import pytest

from allotd.events import hostlists
from allotd.events.config import Config, QueueConfig
from allotd.events.errors import Invalid
from allotd.events.slurm import values
from tests.events.parser import samples
from tests.events.parser.reading import GIB, Read, refused

WITH_GPU_QUEUE = Config(queues=(QueueConfig("lab", queues=(QueueConfig("gpu"),)),))


def test_host_lists_keep_their_padding_and_multiply():
    assert hostlists.expand("g[08-10,15],h1") == ["g08", "g09", "g10", "g15", "h1"]
    assert hostlists.expand("r[1-2]n[9-10]") == ["r1n9", "r1n10", "r2n9", "r2n10"]


@pytest.mark.parametrize("text", ["n[1-99999999]", "a[1-999]b[1-999]c[1-999]", "n[3-1]", "n[1", ""])
def test_a_vast_or_broken_host_list_is_refused(text):
    with pytest.raises(Invalid):
        hostlists.expand(text)


@pytest.mark.parametrize(
    ("text", "seconds"),
    [("90", 5400), ("1:30", 90), ("1:02:03", 3723), ("2-1", 176_400), ("1-1:30", 91_800)],
)
def test_times(text, seconds):
    assert values.seconds(text) == seconds


@pytest.mark.parametrize("one_line", [False, True])
def test_nodes(one_line):
    text = samples.SCONTROL.replace("\n   ", " ") if one_line else samples.SCONTROL
    first = {
        "capacity": {"cpu": 62, "gpu": 4, "memory": 64 * GIB},
        "labels": {"partition.gpu": "true", "feature.ib": "true", "gpu.model": "t4"},
        "taints": ["no-agent=slurm"],
    }
    second = {"capacity": {"cpu": 2, "memory": GIB}, "taints": ["no-agent=slurm"]}
    assert Read(f"$ scontrol show nodes\n{text}").events == [
        ("node.registered", "g01", first),
        ("node.registered", "g02", second),
        ("node.cordoned", "g02", {"reason": "in Slurm: IDLE+DRAIN fan State=bad [root@x]"}),
    ]


@pytest.mark.parametrize("separator", [" ", "   ", "|"])
def test_sinfo_has_a_row_for_each_partition_of_a_node(separator):
    first, _, cordon = Read(samples.SINFO.replace(" ", separator)).events
    assert first[2] == {
        "capacity": {"cpu": 64, "gpu": 4, "memory": 64 * GIB},
        "labels": {"partition.gpu": "true", "partition.long": "true", "gpu.model": "t4"},
        "taints": ["no-agent=slurm"],
    }
    assert cordon == ("node.cordoned", "g02", {"reason": "in Slurm: DRNG*"})


@pytest.mark.parametrize(
    ("content", "line", "cause"),
    [
        ("NODELIST NODES PARTITION STATE\na 1 gpu* idle", 1, "lacks CPUS, MEMORY, GRES; run"),
        (samples.SINFO.replace("g02", "g[02-03]"), 4, "several nodes"),
        (samples.SINFO.replace("1024", "1024+"), 4, "several sizes"),
        (samples.SINFO.replace("g02", "g01"), 4, "described otherwise on line 2"),
    ],
)
def test_sinfo_that_leaves_a_size_open_is_refused(content, line, cause):
    refused(content, line, cause)


def test_history():
    read = Read(samples.SACCT, config=WITH_GPU_QUEUE)
    done, killed, cancelled, running = ([e.data for e in entry.events] for entry in read.entries)
    job, on_first, on_second, *ends = done
    assert (job.queue, job.held, job.time_limit) == ("lab.gpu", True, 172_800)
    assert [(each.node, each.resources.numbers) for each in (on_first, on_second)] == [
        ("g01", {"cpu": 3, "gpu": 2, "memory": 32_000 * 2**20}),
        ("g02", {"cpu": 2, "gpu": 1, "memory": 32_000 * 2**20}),
    ]
    assert [end.outcome for end in ends] == ["succeeded", "succeeded"]
    assert (killed[-1].outcome, killed[-1].exit_code) == ("failed", 137)
    assert [data.TYPE for data in cancelled] == ["job.submitted", "job.cancelled"]
    assert [(data.node, data.job) for data in running] == [("g01", None)]
    assert read.reading.passed_over == {"steps of jobs": 1, "jobs that still wait in Slurm": 1}


def test_history_that_went_through_a_spreadsheet():
    plain = "JobID|State|NCPUS\n1|FAILED|2"
    assert Read('"jobid"|"state"|"ncpus"\n"1"|"FAILED"|"2"').events == Read(plain).events
    assert Read(plain.replace("|", ";")).events == Read(plain).events


def test_history_with_other_columns_and_an_id_that_recurs():
    read = Read(
        "JobID|State|NCPUS|NNodes|ReqMem|Start|\n"
        "5|REQUEUED|4|2|1Gn|2026-01-01T00:00:00|\n"
        "5|FAILED|4|1|1Gc|2026-01-02T00:00:00|\n"
        "5|FAILED|4|1|1Gc|2026-01-02T00:00:00|\n"
        "5|COMPLETED|4|1|1G|2026-01-03T00:00:00|\n"
    )
    jobs = {name: data["tasks"] for kind, name, data in read.events if kind == "job.submitted"}
    assert jobs == {
        "5@20260101T000000Z": [{"resources": {"cpu": 2, "memory": GIB}, "count": 2}],
        "5": [{"resources": {"cpu": 4, "memory": 4 * GIB}}],
        "5@20260103T000000Z": [{"resources": {"cpu": 4, "memory": GIB}}],
    }


@pytest.mark.parametrize(
    ("content", "line", "cause"),
    [
        ("#!/bin/sh\n#SBATCH -c 2", None, "`allotd submit` or `sbatch` takes it"),
        ("JobID|State|NCPUS\n1|DONE|1", 2, "not a state"),
        ("JobID|State|NCPUS|NodeList\n1|FAILED|1|n[1-9999999]", 2, "the limit is"),
        ("JobID|JobName|State|NCPUS\n1|a|b|FAILED|1", 2, "5 cells"),
        ("JobID|JobName|Elapsed\n1|a|1", 1, "needs the column `State`"),
        ("JobID    State\n-------- -----\n1        FAILED", None, "-P"),
        ("\nNodeName=a CPUTot=4\n   State=IDLE", 2, "RealMemory is missing"),
    ],
)
def test_bad_slurm_input_names_its_line_and_cause(content, line, cause):
    refused(content, line, cause)


@pytest.mark.parametrize("id", ["114_[1-2,5,9...]", "114_[1-2,5,9...", "114_[1-2,+", "114_[3%2]"])
def test_a_pending_array_is_passed_over_however_its_id_is_cut(id):
    read = Read(f"JobID|State|NCPUS\n{id}|PENDING|1\n5|FAILED|1")
    assert read.reading.passed_over == {"jobs that still wait in Slurm": 1}


def test_a_job_past_its_deadline_keeps_its_user_and_has_no_allocation():
    read = Read("JobID|User|State|NCPUS|Elapsed|NodeList\n7|ada|DEADLINE|1|00:00:00|None assigned")
    assert [kind for kind, _, _ in read.events] == ["job.submitted", "job.cancelled"]
    assert read.events[0][2]["user"] == "ada"


def test_the_features_of_an_older_scontrol():
    read = Read("NodeName=a CPUTot=4 RealMemory=1 State=IDLE Features=ib")
    assert read.data["labels"] == {"feature.ib": "true"}
