import math
from datetime import UTC, datetime

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from allotd.events.errors import Invalid
from allotd.events.times import Deadline, Duration, describe_duration, parse_time, to_datetime


@pytest.mark.parametrize(
    ("given", "seconds"),
    [
        (0, 0),
        (1.5, 1.5),
        ("90", 90),
        ("90s", 90),
        ("250ms", 0.25),
        ("5m", 300),
        ("1.5h", 5400),
        (" 1H 30m ", 5400),
        ("1w1d", 8 * 86_400),
        ("Never", math.inf),
    ],
)
def test_a_duration_is_read_and_written_back(given, seconds):
    duration = Duration.of(given)
    assert duration == seconds == Duration.of(duration.plain)


@pytest.mark.parametrize(
    "given", [-1, "-1s", "", "5 minutes", "1y", "1:30", True, None, [], math.nan, math.inf, 10**400]
)
def test_a_bad_duration_is_refused(given):
    with pytest.raises(Invalid, match="duration"):
        Duration.of(given)


def test_a_duration_is_described_in_its_two_largest_units():
    seconds = [0.25, 59, 60, 3600, 5430, 90_000, math.inf]
    assert [*map(describe_duration, seconds)] == [
        *("0.25s", "59s", "1m", "1h", "1h 30m", "1d 1h", "never")
    ]


def test_a_time_needs_a_zone():
    assert parse_time("2027-01-05T10:30:00+01:00") == parse_time("2027-01-05T09:30:00Z")
    for text in ("2027-01-05T09:30:00", "2027-01-05", "2027-02-30T09:30:00Z", "now"):
        with pytest.raises(Invalid, match="with a zone"):
            parse_time(text)


@settings(derandomize=True, deadline=None)
@given(st.datetimes(datetime(1970, 1, 1), datetime(2200, 1, 1), timezones=st.just(UTC)))  # noqa: DTZ001
def test_an_instant_keeps_its_microsecond(time):
    assert to_datetime(time.timestamp()) == time


def test_a_deadline_is_a_time_or_counts_from_its_event():
    given = ["1m", 0, "never", "1970-01-01T00:00:30Z"]
    assert [Deadline(each).instant(100) for each in given] == [160, 100, math.inf, 30]
    with pytest.raises(Invalid, match="with a zone"):
        Deadline("18:00")
