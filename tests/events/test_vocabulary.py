"""docs/events.md describes every type and field, and no other."""

import re

import msgspec
import pytest

from allotd.events.commands import JobSubmitted, Task
from allotd.events.config import QueueConfig
from allotd.events.decisions import Placement, Slot
from allotd.events.envelope import decode_events
from allotd.events.vocabulary import TYPES
from tests.support.outside import CHECKOUT

PAGE = (CHECKOUT / "docs/events.md").read_text()
ROWS = dict(re.findall(r"^\| `(\w+\.\w+)` \|(.*?)\|", PAGE, re.MULTILINE))


def between(start, end):
    return re.search(f"{start}(.*?){end}", PAGE, re.DOTALL)[1]


def first_column(heading):
    return " ".join(re.findall(r"^\|(.*?)\|", between(f"### {heading}\n", "\n#"), re.MULTILINE))


DESCRIPTIONS = {
    **{kind: ROWS.get(type, "") for type, kind in TYPES.items()},
    JobSubmitted: first_column("A job"),
    Task: first_column("A group of tasks"),
    QueueConfig: between("A queue has", r"\.\n"),
    Placement: between("A placement in `allocations` has", r"\."),
    Slot: between("A slot has", r"\."),
}


def test_every_type_has_a_row():
    assert ROWS.keys() == TYPES.keys()


@pytest.mark.parametrize("kind", DESCRIPTIONS)
def test_every_field_is_described_and_marked_if_optional(kind):
    without_defaults = re.sub(r"\(.*?\)", "", DESCRIPTIONS[kind])
    fields = {each.name + "?" * (not each.required) for each in msgspec.structs.fields(kind)}
    assert set(re.findall(r"`(.*?)`", without_defaults)) == fields


def test_the_example_can_be_posted():
    [event] = decode_events(between("```json\n", "```").encode())
    assert event.data.resources.numbers == {"cpu": 0.5, "memory": 2 * 2**30}
