import pytest
from hypothesis import given
from hypothesis import strategies as st

from allotd.events.errors import Invalid
from allotd.events.indices import Indices, parse_indices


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
    indices, ordered = parse_indices(str(Indices.of(chosen))), sorted(chosen)
    assert list(indices) == ordered == [indices[n] for n in range(len(indices))]
    assert [n for n in range(42) if n in indices] == ordered
    assert [indices.index(n) for n in ordered] == list(range(len(ordered)))


RANGES = st.lists(
    st.builds(
        lambda start, count, step: range(start, start + count * step, step),
        *(st.integers(0, 90), st.integers(1, 15), st.integers(1, 6)),
    ),
    max_size=4,
)


@given(RANGES, RANGES, RANGES)
def test_ranges_combine_as_the_sets_that_they_stand_for(first, second, third):
    whole, a, b = map(Indices.union, (first, second, third))
    every, in_a, in_b = ({n for run in ranges for n in run} for ranges in (first, second, third))
    subset = whole.subset(a) | whole.subset(b)
    for found, expected in [
        (whole, every),
        (whole & a, every & in_a),
        (whole - a, every - in_a),
        (subset.indices, every & (in_a | in_b)),
        ((subset - whole.subset(b)).indices, every & in_a - in_b),
    ]:
        assert list(found) == sorted(expected)
        assert str(found) == str(Indices.of(expected))
    flags = [n in in_a | in_b for n in whole]
    assert [n in subset for n in whole] == flags
    assert len(subset) == subset.count_between(0, len(whole)) == sum(flags)
    for position in range(len(whole)):
        assert subset.next_gap(position) == [*flags, False].index(False, position)
