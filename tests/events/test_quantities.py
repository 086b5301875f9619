import math
import pickle

import pytest

from allotd.events import limits
from allotd.events.errors import Invalid
from allotd.events.quantities import Resources, describe, to_number, to_units


@pytest.mark.parametrize(
    ("resource", "quantity", "units", "number"),
    [
        ("cpu", 2, 2000, 2),
        ("cpu", "500m", 500, 0.5),
        ("cpu", 0.1, 100, 0.1),
        ("cpu", 1.1, 1100, 1.1),
        ("cpu", " +.5 ", 500, 0.5),
        ("cpu", "1e3", 1_000_000, 1000),
        ("cpu", 1e-7, 1, 0.001),
        ("cpu", "250000001n", 251, 0.251),
        ("cpu", 0, 0, 0),
        ("gpu", 0.25, 250, 0.25),
        ("licence.matlab", "2k", 2_000_000, 2000),
        ("memory", "1.5Gi", 1_610_612_736, 1_610_612_736),
        ("memory", "1G", 10**9, 10**9),
        ("memory", "1500m", 2, 2),
        ("memory", "8Pi", limits.QUANTITY_UNITS, limits.QUANTITY_UNITS),
        ("disk", "1Ti", 2**40, 2**40),
        ("ephemeral-storage", "1Ki", 1024, 1024),
        ("gpu.memory", "80Gi", 80 * 2**30, 80 * 2**30),
        ("hugepages-2Mi", "4Mi", 2**22, 2**22),
    ],
)
def test_a_quantity_is_exact_or_rounded_up(resource, quantity, units, number):
    assert to_units(resource, quantity) == units
    assert (to_number(resource, units), type(to_number(resource, units))) == (number, type(number))


@pytest.mark.parametrize(
    ("quantities", "cause"),
    [
        ({"cpu": -1}, "cpu: -1 is negative"),
        ({"cpu": "-1m"}, "negative"),
        ({"cpu": True}, "not a number"),
        ({"cpu": None}, "not a number"),
        ({"cpu": [1]}, "must be a number"),
        ({"cpu": ""}, "not a number"),
        ({"cpu": "1,5"}, "not a number"),
        ({"cpu": "\N{ARABIC-INDIC DIGIT THREE}"}, "not a number"),
        ({"cpu": math.nan}, "not a number"),
        ({"cpu": math.inf}, "not a number"),
        ({"cpu": "1e999999999"}, "not a number"),
        ({"cpu": "1e999"}, "too large"),
        ({"cpu": 10**400}, "too large"),
        ({"cpu": limits.QUANTITY_UNITS // 1000 + 1}, "too large"),
        ({"memory": "2GB"}, "memory: '2GB' has an unknown unit 'GB'"),
        ({"memory": "2gi"}, "unknown unit"),
        ({"CPU": 1}, "write the resource CPU as cpu"),
        ({"": 1}, "not a resource name"),
        ({"cpu ": 1}, "not a resource name"),
        ({"two\nlines": 1}, "not a resource name"),
        ({"r" * 256: 1}, "not a resource name"),
        ({f"r{n}": 1 for n in range(65)}, "the limit is 64"),
    ],
)
def test_a_bad_quantity_is_refused_with_its_cause(quantities, cause):
    Resources.of({"cpu": 1})  # Python holds True equal to 1, which a cache must not.
    with pytest.raises(Invalid, match=cause):
        Resources.of(quantities)


def test_resources_are_equal_however_they_were_written():
    first = Resources.of({"cpu": "500m", "memory": "1Ki"})
    second = Resources.of({"memory": 1024, "cpu": 0.5})
    assert {first, second, pickle.loads(pickle.dumps(first))} == {first}
    assert Resources.of(first.numbers) == first != Resources.of({"cpu": 0.5})


def test_amounts_are_described_for_people():
    amounts = [("gpu", 1000), ("gpu", 250), ("cpu", 1500), ("memory", 3 * 2**29), ("disk", 0)]
    described = ["1 GPU", "0.25 GPUs", "1.5 cpu", "1.5 GiB memory", "0 B disk"]
    assert [describe(*amount) for amount in amounts] == described
