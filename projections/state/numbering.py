"""The numbers that are given out: to jobs, tasks, allocations, signals and streams' events.

A record's number is its `seq` until the log is restored. The `seq`s that were lost then come again,
so each restore moves the numbers on, past any that the lost records can have had.
"""

import math
from bisect import bisect_right
from operator import attrgetter
from typing import NamedTuple

from msgspec import Struct

_SEQ, _NUMBER = attrgetter("seq"), attrgetter("number")
# Slurm's ids have 32 bits. No restore reaches this, which leaves room for the log to grow.
_CEILING = 2**32 - 2**28
_FIRST_SECOND = 100_000


class Restore(NamedTuple):
    """The `seq` and the number of a `log.restored`."""

    seq: int
    number: int


_START = Restore(0, 0)


class Numbering(Struct):
    restores: tuple[Restore, ...] = (_START,)

    @property
    def latest(self) -> Restore:
        """It is all zeros in a log that was never restored."""
        return self.restores[-1]

    def of(self, seq: int) -> int:
        restore = self.restores[bisect_right(self.restores, seq, key=_SEQ) - 1]
        return restore.number + seq - restore.seq

    def seq_up_to(self, number: int) -> int:
        """The last `seq` whose number is at most this. The log may not have reached it."""
        position = bisect_right(self.restores, max(number, 0), key=_NUMBER)
        restore, later = self.restores[position - 1], self.restores[position : position + 1]
        return min([restore.seq + number - restore.number, *(each.seq - 1 for each in later)])

    def seq_of(self, number: int) -> int | None:
        """The `seq` with this number, or None if a restore skipped the number."""
        seq = self.seq_up_to(number)
        return seq if self.of(seq) == number else None


def number_beyond(number: int, seconds: float) -> int:
    """One that a log can't have reached, `seconds` after it was at `number`.

    The leap grows as the root of the time, since bursts are short and the bits are few. It stays
    under an eighth of what is left, yet always grows, so a backup's second restore goes further.
    A clock that is behind counts as one that is ahead.
    """
    leap, room = _FIRST_SECOND * math.sqrt(1 + abs(seconds)), max(_CEILING - number, 0) / 8
    return number + 1 + round(leap * room / (leap + room))
