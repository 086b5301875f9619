import pytest

from allotd.events.parser.entries import Timing
from allotd.events.parser.traces import read_trace
from tests.events.parser import samples
from tests.events.parser.reading import GIB, Read, refused


def test_openb_nodes():
    assert [data for _, _, data in Read(samples.OPENB_NODES).events] == [
        {"capacity": {"cpu": 32, "memory": 256 * GIB}},
        {"capacity": {"cpu": 96.5, "gpu": 8, "memory": GIB}, "labels": {"gpu.model": "V100"}},
    ]


def test_openb_pods():
    read = Read(samples.OPENB_PODS)
    shared = {"cpu": 2.5, "gpu": 0.125, "memory": 3 * GIB}
    assert [(name, data["tasks"]) for _, name, data in read.events] == [
        ("p", [{"resources": shared, "selector": {"gpu.model": ["A10", "T4"]}}]),
        ("q", [{"resources": {"cpu": 1, "gpu": 2}}]),
    ]
    assert [entry.timing for entry in read.entries] == [Timing(50, 870), Timing(20, 5)]


def test_dlrm_instances_may_predate_and_outlive_the_trace():
    read = Read(
        "instance_sn,cpu_request,gpu_request,rdma_request,memory_request,disk_request,"
        "creation_time,scheduled_time,deletion_time\ni,8,1,25,1.5,2.0,,,9.0\nj,1,0,0,1,0,5.0,7.0,"
    )
    size = {"cpu": 8, "gpu": 1, "rdma": 25, "memory": 1.5 * GIB, "disk": 2 * GIB}
    assert read.events[0][2] == {"tasks": [{"resources": size}]}
    assert [entry.timing for entry in read.entries] == [Timing(0, 9), Timing(5, None)]


def test_spot_tables():
    nodes = Read("gpu_model,gpu_capacity_num,cpu_num,node_name\nA10,4,128,17")
    assert nodes.data == {"capacity": {"cpu": 128, "gpu": 4}, "labels": {"gpu.model": "A10"}}
    jobs = Read("job_name,cpu_request,gpu_request,worker_num,duration,job_type\n3,4,1,16,60,HP")
    assert jobs.data == {
        "tasks": [{"resources": {"cpu": 4, "gpu": 1}, "count": 16}],
        "priority": 1,
        "min_available": "all",
        "preemptible": False,
    }


def test_our_own_nodes():
    assert [data for _, _, data in Read(samples.NODES).events] == [
        {
            "capacity": {"cpu": 8, "gpu": 2, "memory": 64 * GIB},
            "labels": {"rack": "r1", "zone": "eu", "gpu.model": "A100"},
            "taints": ["spot"],
        },
        {"capacity": {"cpu": 0.5, "memory": GIB / 2, "licence.matlab": 3}},
    ]


def test_our_own_jobs():
    read = Read(samples.JOBS)
    task = {
        "resources": {"cpu": 4, "gpu": 0.25, "memory": 1.5 * GIB},
        "count": 2,
        "command": ["python", "train.py", "--name", "a b"],
    }
    job = {"tasks": [task], "priority": -3, "preemptible": False, "time_limit": 5400}
    assert read.events[0] == ("job.submitted", "train", job)
    assert [entry.timing for entry in read.entries] == [Timing(1_767_605_400, 600), None]


def _columns(text, change):
    return "".join(",".join(change(row.split(","))) + "\n" for row in text.splitlines())


SAVED = {
    "byte order mark": lambda text: text.encode("utf-8-sig"),
    "unicode text": lambda text: text.replace(",", "\t").encode("utf-16"),
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "semicolons": lambda text: "sep=;\n" + text.replace(",", ";").replace("0.5", "0,5"),
    "title": lambda text: f"Our cluster: 2027, draft,,\n\n{text}",
    "headers": lambda text: text.replace("cpu", " CPU ", 1).replace("gpu", "Gpu", 1),
    "empty rows": lambda text: text.replace("\n", "\n\n,,,\n"),
    "order": lambda text: _columns(text, reversed),
    "extra columns": lambda text: _columns(text, lambda row: ["", *row, "notes"]),
    "quotes": lambda text: _columns(text, lambda row: [f'"{cell}"' for cell in row]),
    "pasted from a chat": lambda text: f"```csv\n{text}```\n",
    "typeset numbers": lambda text: text.replace(",-3,", ",\u2212\uff13,"),
    "header again": lambda text: text + text.partition("\n")[0],
}


@pytest.mark.parametrize("how", SAVED)
@pytest.mark.parametrize("name", ["OPENB_NODES", "OPENB_PODS", "NODES", "JOBS"])
def test_a_table_reads_the_same_however_it_is_saved(name, how):
    assert Read(SAVED[how](samples.ALL[name])).events == Read(samples.ALL[name]).events


@pytest.mark.parametrize(
    ("content", "line", "cause"),
    [
        ("node,cpu\na,1\n\nb,two", 4, "`cpu`: 'two' is not a number"),
        ("node,cpu\na,-1", 2, "negative"),
        ('node,cpu\na,"1,500"', 2, "ambiguous"),
        ("node;cpu\na;1.500", 2, "ambiguous"),
        ("node,cpu\na,0,5", 2, "3 cells, and the header has 2"),
        ("node,cpu,\na,0,5", 2, "3 cells, and the header has 2"),
        ("node,cpu,gpu\na,1", 2, "2 cells, and the header has 3"),
        ("node,memory\na,64", 2, "give a unit"),
        ("node,memory\na,512m", 2, "give a unit"),
        ("node,cpu\na,4G", 2, "unit"),
        ("node,cpu,memroy\na,1,4Gi", 1, "did you mean `memory`?"),
        ("node,cpu,cores\na,1,2", 1, "mean the same"),
        ("node,gpu\na,1.5", 2, "whole number of devices"),
        ("node,cpu\na,1\na,2", 3, "already on line 2"),
        ("node,cpu\na,1\nTotal,1", 3, "totals"),
        ("node,cpu\n,1", 2, "`node` is empty"),
        ('node,cpu\n"a,1\nb,2', 2, "quotes"),
        ("node,cpu\na,1\njob,cpu", 3, "not a number"),
        ("name,cpu\na,1", 1, "needs the column `job`; a table of nodes needs the column `node`"),
        ("job,cpu,time_limit\na,1,1:30", 2, "ambiguous"),
        ("job,cpu,submitted\na,1,01/02/2027", 2, "2027-02-01 or 2027-01-02"),
        ("job,cpu,command\na,1,ls | wc", 2, "sh -c"),
        ("job,cpu,command\na,1,ls >out", 2, "sh -c"),
        ('job,cpu,command\na,1,"cd x\nls"', 2, "several lines"),
        ("job,cpu,command\na,1,echo \u201ca b\u201d", 2, "autocorrected"),
        ("job,cpu,command\na,1,ls \u2013all", 2, "autocorrected"),
        ("job,cpu,command\na,1,ls $HOME", 2, "sh -c"),
        ("job,cpu,submitted\na,1,31/02/2027", 2, "is not a time"),
        ("job,cpu,submitted\na,1,2027-01-05 13:00 PM", 2, "is not a time"),
        ("node,cpu,gpu\nRack one,,\na,1,", 2, "gives no resource"),
        ("node,cpu,labels\na,1,zone=eu\0", 2, "`labels` holds a control character"),
        ("job,cpu,count\na,1,0", 2, ">= 1"),
        ("sn,cpu_milli,gpu,model\na,1,0,", 1, "needs the column `memory_mib`"),
        ("name,cpu_milli,memory_mib,num_gpu,gpu_milli\np,1,1,2,500", 2, "does not go with"),
    ],
)
def test_a_bad_table_names_its_line_and_cause(content, line, cause):
    refused(content, line, cause)


@pytest.mark.parametrize(
    "text",
    [
        *("2026-01-25T14:05:00Z", "2026-01-25 15:05:00.000+01:00", "2026/1/25 14:05 UTC"),
        *("25/01/2026 14:05", "1/25/2026 2:05:00 PM", "25.01.2026 14:05", "25 Jan 2026 14:05"),
        *("25-Jan-2026 14:05", "January 25, 2026, 2:05pm"),
    ],
)
def test_a_date_that_leaves_no_doubt_is_read(text):
    [entry] = Read(f"job;cpu;submitted\na;1;{text}").entries
    assert entry.timing.arrival == 1_769_349_900


def test_a_shells_marks_may_stand_in_quotes():
    [task] = Read("job,cpu,command\na,1,sh -c 'ls $HOME | wc' \\;").data["tasks"]
    assert task["command"] == ["sh", "-c", "ls $HOME | wc", ";"]


def test_what_may_have_been_lost_is_warned_of():
    assert Read("node,cpu,gpu\na,,1").warned("line 2: an empty `cpu` is read as 0")
    assert Read("node,cpu,gpu\n").warned("no rows")


def test_a_trace_gives_jobs_in_order_of_arrival_and_free_to_run(tmp_path):
    for name in ("SCONTROL", "SACCT", "OPENB_PODS"):
        (tmp_path / name).write_text(samples.ALL[name])
    pods = read_trace([tmp_path / "OPENB_PODS"])
    assert [(job.id, job.arrival, job.run_time) for job in pods.jobs] == [
        ("q", 20, 5),
        ("p", 50, 870),
    ]
    slurm = read_trace([tmp_path / "SCONTROL", tmp_path / "SACCT"])
    assert {job.id: job.run_time for job in slurm.jobs} == {"7_3": 93_630, "8": 90, "9": 0}
    assert not any(job.spec.held for job in slurm.jobs)
    assert [node.taints for node in slurm.nodes.values()] == [None, None]
