import pytest

from allotd.events.codec import convert
from allotd.events.config import Config
from tests.events.parser import samples
from tests.events.parser.reading import GIB, Read, refused


def test_yunikorn_merges_into_the_config():
    current = {"node_timeout": 5, "queues": [{"name": "other"}, {"name": "ml", "weight": 4}]}
    read = Read(samples.YUNIKORN, config=convert(current, Config))
    ml = {
        "name": "ml",
        "weight": 4,
        "guarantee": {"cpu": 0.5, "gpu": 2},
        "max": {"cpu": 8, "memory": 16 * 10**9},
        "user_max": {"memory": 1024},
        "queues": [{"name": "vision"}],
    }
    assert read.config == {
        "actions": ["enqueue", "allocate", "backfill"],
        "placement": "binpack",
        "preemption_delay": 90,
        "node_timeout": 5,
        "queues": [{"name": "other"}, ml],
    }
    assert len(read.warnings) == 4
    assert read.warned(
        "placementrules", "submitacl", "line 12: `maxapplications`", "priority.offset"
    )
    assert Read(samples.YUNIKORN, config=read.reading.config).reading.config == read.reading.config


def test_yunikorn_names_a_limit_on_pods():
    read = Read("partitions: [{queues: [{name: a, resources: {max: {pods: 10, vcore: 2}}}]}]")
    assert read.config == {"queues": [{"name": "a", "max": {"cpu": 2}}]}
    assert read.warned("`pods` of queue a")


def test_yunikorn_needs_no_root():
    read = Read("partitions: [{queues: [{name: a}, {name: b}]}, {name: gpu}]")
    assert read.config == {"queues": [{"name": "a"}, {"name": "b"}]}
    assert read.warned("partition 'gpu'")


def test_volcano():
    read = Read(samples.VOLCANO)
    research = {
        "name": "research",
        "weight": 3,
        "guarantee": {"cpu": 10},
        "max": {"cpu": 100, "memory": 1.5 * GIB},
        "queues": [{"name": "vision", "guarantee": {"gpu": 2}}],
    }
    assert read.config == {
        "actions": ["allocate", "backfill"],
        "placement": "binpack",
        "queues": [research],
    }
    tasks = [
        {"resources": {"cpu": 1}, "name": "default0", "min_available": 1},
        {"resources": {"cpu": 1}, "name": "worker", "count": 4, "min_available": 2},
    ]
    assert read.data == {
        "tasks": tasks,
        "queue": "research.vision",
        "min_available": 3,
    }
    assert read.warned("line 32: the action `shuffle`", "enablePreemptable", "sla", "binpack.cpu")
    assert read.warned("reclaimable", "spec.plugins")


def test_our_own_config_changes_only_the_keys_that_it_names():
    read = Read("actions: [allocate]", config=Config(placement="spread"))
    assert read.config == {"actions": ["allocate"], "placement": "spread"}


@pytest.mark.parametrize(
    ("content", "line", "cause"),
    [
        (samples.YUNIKORN.replace("16G", "1.5Gi"), 15, "not a whole number"),
        (samples.YUNIKORN.replace("16G", "500m"), 15, "not a whole number"),
        (samples.YUNIKORN.replace("guaranteed", "guarantee"), 14, "did you mean `guaranteed`?"),
        (samples.YUNIKORN.replace("500m", "9"), 11, "queue ml: its guarantee (9 cpu) is over"),
        ("partitions:\n- queues:\n  - name: a\n  - name: A", 4, "defined twice"),
        ("tiers: []\nactions: allocate, pack", 2, "no action 'pack'"),
        (samples.VOLCANO.replace("parent: root", "parent: vision"), 25, "never end"),
        (samples.VOLCANO.replace("parent: root", "parent: lab"), 25, "no queue 'lab'"),
    ],
    ids=lambda value: str(value)[-20:],
)
def test_bad_settings_name_their_line_and_cause(content, line, cause):
    refused(content, line, cause)
