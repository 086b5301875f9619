import pytest

from allotd.events.parser.entries import Timing
from tests.events.parser.reading import Read, refused

HEADER = "; Version: 2.2\n; MaxNodes: 2\n; MaxProcs: 8\n;\n"


def line(number=1, submitted=5, ran=60, allocated=3, asked=-1, limit=100, status=1, user=7):
    fields = number, submitted, 0, ran, allocated, -1, -1, asked, limit, -1, status, user, *[-1] * 6
    return " ".join(map(str, fields)) + "\n"


def test_nodes_come_from_the_header_and_a_job_is_a_gang_that_is_cut_off_at_its_limit():
    read = Read(HEADER + line() + line(2, ran=500, asked=8, user=-1))
    assert [event[1:] for event in read.events[:2]] == [
        (name, {"capacity": {"cpu": 4}}) for name in ("node1", "node2")
    ]
    common = {"min_available": "all", "time_limit": 100}
    assert [event[1:] for event in read.events[2:]] == [
        ("1", {"tasks": [{"resources": {"cpu": 1}, "count": 3}], "user": "user7", **common}),
        ("2", {"tasks": [{"resources": {"cpu": 1}, "count": 8}], **common}),
    ]
    assert [entry.timing for entry in read.entries[2:]] == [Timing(5, 60), Timing(5, 100)]


def test_what_can_not_be_replayed_is_counted():
    odd = line(2, ran=0), line(3, asked=9), line(4, limit=-1), line(1, status=2)
    read = Read(HEADER + line() + "".join(odd))
    assert (len(read.events), list(read.reading.passed_over.values())) == (3, [1] * 4)
    assert "time_limit" not in Read(line(limit=-1)).data


@pytest.mark.parametrize(
    "respell",
    [
        str.upper,
        lambda text: text.replace("\n", "\r\n\r\n"),
        lambda text: text.replace(" ", "\t"),
        lambda text: text.replace(" 60 ", " 60.00 ").rstrip(),
    ],
)
def test_other_spellings_give_the_same(respell):
    assert Read(respell(HEADER + line())).events == Read(HEADER + line()).events


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (line(2)[:-4] + "\n", "has 18 numbers with spaces between, and this has 17"),
        (line(2, ran="1h"), "the run time is '1h', which is not a number"),
        (line(2, limit="nan"), "the requested time is 'nan'"),
        (line(2, submitted=-1), "the submit time -1 is negative"),
        (line(2, asked=2.5), "the requested processors 2.5 is not whole"),
        (line(1), "already on line 5"),
        ("; MaxProcs: many\n", "MaxProcs is 'many', not a count"),
    ],
)
def test_a_bad_line_is_refused_with_its_cause(text, cause):
    refused(HEADER + line() + text, 6, cause)
