"""Slurm's topology.conf."""

import pytest

from allotd.events.parser.dialects.slurm.topology import topology_in
from allotd.events.parser.errors import ParseError
from allotd.events.parser.text.source import Source

TREE = "SwitchName=a Nodes=n[1-2]\nSwitchName=b Nodes=n3\nSwitchName=top Switches=a,b\n"


def read(text):
    return topology_in(Source.of(text))


@pytest.mark.parametrize(
    "text",
    [
        TREE.replace("\n", " # why\r\n\n"),
        TREE.replace("SwitchName=", "  switchname = ").replace(" Nodes=n3", '\tNODES="n3"'),
        TREE.replace(" Switches", " \\\n  Switches"),
        TREE + "SwitchName=spine2 Switches=a,b LinkSpeed=9",
        TREE.encode("utf-8-sig"),
    ],
)
def test_any_spelling_gives_the_same_labels(text):
    found = read(text)
    assert (found, found.levels) == (read(TREE), ("switch1", "switch0"))
    assert found.labels["n3"] == {"switch0": "b", "switch1": "top"}


def test_a_short_branch_meets_the_others_at_the_top():
    labels = read(TREE + "SwitchName=c Nodes=n4\nSwitchName=core Switches=top,c").labels
    assert labels["n4"] == {"switch0": "c", "switch1": "c", "switch2": "core"}


def test_larger_block_sizes_join_consecutive_blocks():
    found = read("".join(f"BlockName=b{n} Nodes=n{n}[0-1]\n" for n in range(4)) + "BlockSizes=2,4")
    assert found.levels == ("block4", "block")
    assert found.labels["n31"] == {"block4": "1", "block": "b3"}


@pytest.mark.parametrize(
    ("more", "cause"),
    [
        ("SwitchName=a Nodes=x", "already on line 1"),
        ("SwitchName=c", "either `Nodes` or `Switches`"),
        ("SwitchName=c Switches=d", "'d' is not defined"),
        ("SwitchName=c Switches=c", "in a loop"),
        ("SwitchName=c Nodes=x, y", "no part of a topology.conf"),
        ("SwitchName=c Nodez=x", "'nodez' is no part"),
        ("BlockName=c Nodes=x", "both switches and blocks"),
    ],
)
def test_a_fault_is_named_with_its_line(more, cause):
    with pytest.raises(ParseError, match=f"4.*{cause}"):
        read(TREE + more)
