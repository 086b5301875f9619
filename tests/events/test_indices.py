import pytest
from hypothesis import given
from hypothesis import strategies as st

from allotd.events.errors import Invalid
from allotd.events.indices import format_indices, parse_indices


@pytest.mark.parametrize(
    ("text", "expected"),
    [("7", [7]), ("1,5-9:2", [1, 5, 7, 9]), (" 9 , 0 - 2", [0, 1, 2, 9]), ("0-7:5", [0, 5])],
)
def test_indices_are_read(text, expected):
    assert list(parse_indices(text)) == expected


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "not an index"),
        ("1,,2", "not an index"),
        ("-1", "not an index"),
        ("5-1", "is empty"),
        ("1-5:0", "is empty"),
        ("1-5,5", "overlap at 5"),
        ("0-2000000000", "the limit is 100000"),
        ("4000000000", "over the limit"),
    ],
)
def test_bad_indices_are_refused(text, cause):
    with pytest.raises(Invalid, match=cause):
        parse_indices(text)


@given(st.sets(st.integers(0, 40), min_size=1))
def test_any_set_comes_back_from_its_text(chosen):
    indices, ordered = parse_indices(format_indices(chosen)), sorted(chosen)
    assert list(indices) == ordered == [indices[n] for n in range(len(indices))]
    assert [n for n in range(42) if n in indices] == ordered
    assert [indices.index(n) for n in ordered] == list(range(len(ordered)))
