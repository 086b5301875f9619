import pytest

from allotd.projections.state.numbering import Numbering, Restore, number_beyond

DAY = 86_400


def test_numbers_and_seqs_map_both_ways_around_the_gaps():
    numbering = Numbering((Restore(0, 0), Restore(3, 100), Restore(5, 200)))
    numbers = [numbering.of(seq) for seq in range(1, 7)]
    assert numbers == [1, 2, 100, 101, 200, 201]
    assert [numbering.seq_of(number) for number in numbers] == list(range(1, 7))
    assert [numbering.seq_of(number) for number in (3, 99, 102)] == [None] * 3
    assert [numbering.seq_up_to(number) for number in (3, 99, 102)] == [2, 2, 4]


@pytest.mark.parametrize(
    ("seconds", "rate"), [(20, 20_000), (3600, 1600), (DAY, 300), (7 * DAY, 100)]
)
def test_a_leap_passes_a_log_that_grew_at_the_documented_rate(seconds, rate):
    assert number_beyond(10**6, seconds) > 10**6 + seconds * rate


def test_a_hundred_restores_of_old_backups_stay_within_32_bits():
    number = 0
    for _ in range(100):
        former, number = number, number_beyond(number, 365 * DAY)
        assert number > former + 1000
    assert number < 2**32 - 2**27
