"""slurm.conf, gres.conf and the file of `sacctmgr dump`."""

import pytest

from allotd.events.parser.entries import Reading
from allotd.events.parser.errors import ParseError
from allotd.events.parser.formats import in_reading_order, read_entries
from allotd.events.parser.text.source import Source
from allotd.projections.state.users import Directory

CONF = """# The lab's cluster.
ClusterName=Lab
slurmctldhost=head
AccountingStorageEnforce=associations,limits
PriorityDecayHalfLife=3-0
PriorityUsageResetPeriod=QUARTERLY
DefMemPerGPU=8192
include %c-nodes.conf
NodeSet=fast Feature=ib
PartitionName=DEFAULT MaxTime=1-0 State=UP
PartitionName=main Nodes=ALL Default=YES DefaultTime=30
PartitionName=gpu Nodes=fast AllowAccounts=hep \\
    MaxTime=UNLIMITED
"""
NODES = """NodeName=DEFAULT Sockets=2 CoresPerSocket=4 ThreadsPerCore=2 RealMemory=1024
NodeName=g[1-2] Gres=gpu:4 Feature=ib MemSpecLimit=24
NodeName=c1 CPUs=6 State=DRAIN Reason="bad fan"
"""
DUMP = """Cluster - 'lab':Fairshare=1:QOS='normal':MaxSubmitJobs=50
Parent - 'root'
User - 'root':DefaultAccount='root':AdminLevel='Administrator':Fairshare=1
Account - 'phys':Description='a: b':Fairshare=3:GrpTRES=gres/gpu=4,mem=10G
Parent - 'phys'
User - 'ana':DefaultAccount='hep':AdminLevel='Administrator':Fairshare=1:GrpTRES=cpu=4
User - 'bo':DefaultAccount='phys':Fairshare=1
Account - 'hep':GrpTRESMins=gres/gpu=600:MaxJobs=2:MaxWallDurationPerJob=60
Parent - 'hep'
User - 'ana':DefaultAccount='hep':Fairshare=1
User - 'cy':DefaultAccount='hep':Fairshare=1
"""
FILES = {"slurm.conf": CONF, "lab-nodes.conf": NODES, "accounts.cfg": DUMP}
FILES["gres.conf"] = "AutoDetect=nvml\nName=gpu Type=a100 File=/dev/nvidia[0-3]\n"


@pytest.fixture
def read(tmp_path):
    def read(save=str.encode, **more):
        for name, text in FILES.items():
            (tmp_path / name).write_bytes(save(text + more.get(name.partition(".")[0], "")))
        warnings = []
        reading = Reading(on_warning=warnings.append)
        sources = in_reading_order(
            [Source.open(tmp_path / n) for n in ("slurm.conf", "accounts.cfg")]
        )
        entries = [entry for source in sources for entry in read_entries(source, reading)]
        return reading.config, {e.events[0].subject: e.events for e in entries}, warnings

    return read


def test_nodes_come_with_their_defaults_features_and_models(read):
    _, nodes, warnings = read()
    assert nodes["g2"][0].data.capacity.numbers == {"cpu": 16, "memory": 1000 * 2**20, "gpu": 4}
    assert nodes["g2"][0].data.labels == {"feature.ib": "true", "gpu.model": "a100"}
    assert (
        nodes["c1"][0].data.capacity.numbers["cpu"],
        "bad fan" in nodes["c1"][1].data.reason,
    ) == (6, True)
    assert ["--label feature.NAME=true" in each for each in warnings] == [True]


def test_partitions_are_pools(read):
    main, gpu = read()[0].pools
    assert (main.nodes, main.default, main.default_time_limit, main.max_time_limit) == (
        ("c1,g[1-2]",),
        True,
        1800,
        86400,
    )
    assert (gpu.nodes, gpu.queues, gpu.max_time_limit) == (("g[1-2]",), ("phys.hep",), None)


def test_accounts_are_queues_with_their_limits(read):
    config = read()[0]
    phys, hep = (dict(config.walk())[path] for path in ("phys", "phys.hep"))
    assert (phys.weight, phys.max.numbers) == (3, {"gpu": 4, "memory": 10 * 2**30})
    assert (phys.users["ana"].numbers, phys.default_memory.gpu) == ({"cpu": 4}, 8 * 2**30)
    assert (hep.max_time_limit, hep.user_max_jobs, hep.user_max_waiting) == (3600, 2, 50)
    assert (hep.budget.gpu_hours, hep.budget.per) == (10, "quarter")
    assert (config.admins, config.half_life) == (("ana",), 3 * 86400)


def test_each_user_may_use_their_own_accounts_alone_and_starts_in_their_default(read):
    directory = Directory(read()[0])
    own = {user: directory.queues_of({user}) for user in ("ana", "bo", "cy", "stranger")}
    assert own == {"ana": ["phys.hep", "phys"], "bo": ["phys"], "cy": ["phys.hep"], "stranger": []}
    assert directory.closed_to({"stranger"}, "default")


@pytest.mark.parametrize(
    "save",
    [
        lambda text: text.encode("utf-8-sig"),
        lambda text: text.replace("\n", "\r\n").encode("utf-16"),
        lambda text: text.replace("\nP", "\n\n  P").replace("MaxTime", "maxtime").encode(),
        lambda text: text.replace("'hep'", "HEP").replace("Nodes=", "Nodes = ").encode(),
    ],
)
def test_files_as_people_save_them_give_the_same(read, save):
    assert read(save)[0] == read()[0]


@pytest.mark.parametrize(
    ("file", "line", "named"),
    [
        ("slurm", "PreemptType=preempt/qos", "PreemptType=preempt/qos"),
        ("slurm", "PriorityWeightAge=1000", "PriorityWeightAge"),
        ("slurm", "JobSubmitPlugins=lua", "JobSubmitPlugins"),
        ("slurm", "NoSuchSettingYet=1", "NoSuchSettingYet"),
        ("slurm", "PartitionName=p Nodes=c1 AllowGroups=staff", "AllowGroups=staff of partition p"),
        ("slurm", "PartitionName=p Nodes=c1 MaxNodes=2", "MaxNodes=2 of partition p"),
        ("slurm", "PartitionName=p Nodes=c1 State=DOWN", "State=DOWN of partition p"),
        ("slurm", "NodeName=c2 CPUs=1 Weight=9", "Weight=9 of a node"),
        ("accounts", "User - 'di':MaxJobs=9", "maxjobs of di in account hep"),
        ("accounts", "User - 'di':Fairshare=9", "Fairshare=9 of di"),
        ("accounts", "User - 'di':Partition='gpu'", "Partition=gpu of di"),
        ("accounts", "Account - 'x':GrpTRES=node=2", "GrpTRES=node=2 of account x"),
        ("accounts", "Account - 'x':QOS='+long'", "QOS=+long of account x"),
    ],
)
def test_what_is_left_out_is_named(read, file, line, named):
    assert any(named in each for each in read(**{file: line})[2])


@pytest.mark.parametrize(
    ("file", "line", "cause"),
    [
        ("slurm", "Include missing.conf", "slurm.conf, line 14: the included file"),
        ("slurm", "Include slurm.conf", "includes itself"),
        ("slurm", "PartitionName=p Nodes=c9", "no line defines the node c9"),
        ("slurm", "PartitionName=p MaxTime=soon", "MaxTime: 'soon' is not a time"),
        ("slurm", "PartitionName=main", "already on line 11"),
        ("slurm", "NodeName=c1", "c1 is already on line 3"),
        ("slurm", "NodeName=n[1-99999999]", "node n[1-99999999]"),
        ("slurm", "what is this", "no part of a slurm.conf"),
        ("accounts", "Parent - 'nobody'", "accounts.cfg, line 12: parent 'nobody'"),
        ("accounts", "Account - 'x':MaxJobs=many", "MaxJobs: 'many'"),
        ("accounts", "User - '@all'", "not a Unix user's name"),
        ("accounts", "Account - 'a b'", "a `name` is"),
    ],
)
def test_a_fault_is_named_with_its_place(read, file, line, cause):
    with pytest.raises(ParseError) as refusal:
        read(**{file: line})
    assert cause in refusal.value.detail
