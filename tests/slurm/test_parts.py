"""The parts of Slurm's commands that need no cluster."""

import random
import time
from datetime import datetime

import pytest

from allotd.daemon.clients.slurm import times
from allotd.daemon.clients.slurm.display.sorting import in_order
from allotd.daemon.clients.slurm.submitting.features import read_constraint
from allotd.daemon.clients.slurm.submitting.sizing import shares_for
from allotd.events.errors import Invalid
from allotd.events.slurm.options import Options
from allotd.events.slurm.shape import Shape


@pytest.fixture
def in_paris(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("TZ", "CET-1CEST,M3.5.0,M10.5.0/3")
        time.tzset()
        yield datetime.fromisoformat("2026-01-20T14:30:00+01:00").timestamp()
    time.tzset()


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("now+90", "2026-01-20T14:31:30"),
        ("NOW-2days", "2026-01-18T14:30:00"),
        ("now+1hour", "2026-01-20T15:30:00"),
        ("teatime", "2026-01-20T16:00:00"),
        ("noon", "2026-01-21T12:00:00"),
        ("4:05 PM", "2026-01-20T16:05:00"),
        ("tomorrow", "2026-01-21T00:00:00"),
        ("2026-07-01T08:00", "2026-07-01T08:00:00"),
        ("2026-07-01 08:00:09", "2026-07-01T08:00:09"),
        ("03/04/27-9:30", "2027-03-04T09:30:00"),
        ("0304", "2026-03-04T00:00:00"),
        ("030427", "2027-03-04T00:00:00"),
    ],
)
def test_times_are_read_as_slurm_reads_them(in_paris, text, expected):
    assert times.stamp(times.read_instant(text, in_paris, ahead=True)) == expected


@pytest.mark.parametrize("text", ["", "soon", "25:00", "now+1year", "2026-13-01", "31/12/26"])
def test_what_is_no_time_is_refused(text):
    with pytest.raises(Invalid, match="is not a time"):
        times.read_instant(text, 0, ahead=True)


@pytest.mark.parametrize(
    ("text", "terms"), [("a,b", "ab"), ("a|b&c", "ac bc"), ("a&b|c", "ab c"), ("a&(b|c)", "ab ac")]
)
def test_features_are_joined_from_left_to_right(text, terms):
    assert ["".join(sorted(term)) for term in read_constraint(text)] == terms.split()


@pytest.mark.parametrize("text", ["a&", "((a))", "a b", "&".join(["(a|b)"] * 7)])
def test_a_constraint_that_is_malformed_or_too_large_is_refused(text):
    with pytest.raises(Invalid):
        read_constraint(text)


@pytest.mark.parametrize(
    ("options", "tasks"),
    [
        ({"ntasks": "384"}, [64] * 6),
        ({"ntasks": "65"}, [33, 32]),
        ({"ntasks": "700"}, [64] * 10 + [8] * 7 + [4]),
        ({"ntasks": "5", "nodes": "2-9"}, [3, 2]),
        ({"ntasks": "4", "cpus-per-task": "40"}, [1] * 4),
        ({"nodes": "50"}, [1] * 50),
    ],
)
def test_a_job_takes_the_fewest_nodes_that_it_fits(options, tasks):
    types = [{"capacity": {"cpu": cpus}, "count": 10} for cpus in (8, 64)]
    assert [each.tasks for each in shares_for(Shape(Options(options.items())), types)] == tasks


def test_a_listing_that_spills_is_sorted_and_keeps_the_order_of_equals():
    draw = random.Random(1)
    lines = [([draw.randrange(50)], str(number)) for number in range(30_000)]
    assert list(in_order(lines)) == [line for _, line in sorted(lines, key=lambda each: each[0])]
