"""Sets of task indexes, written as `1,5-9:2`. No operation visits each index of a range."""

import math
import re
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property, lru_cache
from itertools import accumulate, chain, pairwise

from allotd.events import limits
from allotd.events.errors import Invalid

_RANGE = re.compile(r"\s*(\d{1,10})(?:\s*-\s*(\d{1,10})(?:\s*:\s*(\d{1,10}))?)?\s*", re.ASCII)
# Ones in a row, or else ones at equal distances.
_PROGRESSION = re.compile(r"1(?:1++|(0++1)\1++)?")


class Indices:
    """Ascending ranges, each of which ends before the next starts."""

    def __init__(self, ranges: Sequence[range] = ()) -> None:
        self.ranges = list(ranges)
        self._starts = [each.start for each in ranges]
        self._before = list(accumulate(map(len, ranges), initial=0))

    @classmethod
    def of(cls, indices: Iterable[int]) -> "Indices":
        return _joined(range(index, index + 1) for index in sorted(set(indices)))

    @classmethod
    def union(cls, ranges: Iterable[range]) -> "Indices":
        """Only ranges that interleave are taken apart."""
        ordered, runs = sorted(set(ranges), key=lambda r: (r.start, -len(r))), list[range]()
        for run in ordered:
            if not runs or run.start > runs[-1][-1]:
                runs.append(run)
            elif len(_overlap(last := runs[-1], run)) < len(run):
                if last.step != run.step or run.start not in last:
                    return cls.of(chain.from_iterable(ordered))
                runs[-1] = range(last.start, run.stop, run.step)
        return _joined(runs)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Indices) and self.ranges == other.ranges

    def __str__(self) -> str:
        return ",".join(map(_format, self.ranges))

    def __len__(self) -> int:
        return self._before[-1]

    def __iter__(self) -> Iterator[int]:
        return chain.from_iterable(self.ranges)

    def __contains__(self, index: object) -> bool:
        if not (isinstance(index, int) and self.ranges):
            return False
        return index in self.ranges[bisect_right(self._starts, index) - 1]

    def __getitem__(self, position: int) -> int:
        part = bisect_right(self._before, position) - 1
        return self.ranges[part][position - self._before[part]]

    def __and__(self, other: "Indices") -> "Indices":
        return _joined(self._shared(other))

    def __sub__(self, other: "Indices") -> "Indices":
        return (~self.subset(other)).indices

    def index(self, index: int) -> int:
        part = bisect_right(self._starts, index) - 1
        return self._before[part] + self.ranges[part].index(index)

    @cached_property
    def none(self) -> "Subset":
        return Subset(self, 0)

    def subset(self, other: "Indices") -> "Subset":
        """The indices that are in `other` too."""
        runs = []
        for run in self._shared(other):
            first, last = self.index(run[0]), self.index(run[-1])
            runs.append(range(first, last + 1, (last - first) // max(len(run) - 1, 1) or 1))
        return Subset(self, _bits(runs) << runs[0].start) if runs else self.none

    def _at(self, positions: range) -> Iterator[range]:
        first, last = (bisect_right(self._before, positions[end]) - 1 for end in (0, -1))
        for part in range(first, last + 1):
            offset, end = self._before[part], self._before[part + 1]
            if here := _overlap(positions, range(offset, end)):
                yield self.ranges[part][here.start - offset : here.stop - offset : here.step]

    def _shared(self, other: "Indices") -> Iterator[range]:
        """Each range that it yields lies within one range of either set."""
        few, many = (self, other) if len(self.ranges) < len(other.ranges) else (other, self)
        for run in few.ranges:
            first = max(bisect_right(many._starts, run.start) - 1, 0)
            end = bisect_right(many._starts, run[-1])
            if len(run) < end - first:
                yield from (range(index, index + 1) for index in run if index in many)
            else:
                yield from filter(None, (_overlap(run, each) for each in many.ranges[first:end]))


class Subset:
    """Some indices of `whole`, with a bit for each position.

    Ranges with unlike steps cut each other into as many pieces as they have indices. Bits don't,
    so a change takes microseconds whatever came before it.
    """

    def __init__(self, whole: Indices, bits: int) -> None:
        self.whole, self.bits = whole, bits

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Subset) and (self.whole, self.bits) == (other.whole, other.bits)

    def __len__(self) -> int:
        return self._size

    def __contains__(self, index: int) -> bool:
        return bool(self.bits and index in self.whole and self.bits >> self.whole.index(index) & 1)

    def __or__(self, other: "Subset") -> "Subset":
        return Subset(self.whole, self.bits | other.bits)

    def __and__(self, other: "Subset") -> "Subset":
        return Subset(self.whole, self.bits & other.bits)

    def __sub__(self, other: "Subset") -> "Subset":
        return Subset(self.whole, self.bits ^ (self.bits & other.bits))

    def __invert__(self) -> "Subset":
        return Subset(self.whole, self.bits ^ ((1 << len(self.whole)) - 1))

    @property
    def first_position(self) -> int:
        return (self.bits ^ (self.bits - 1)).bit_length() - 1

    def next_gap(self, position: int) -> int:
        """The first position, from this one on, that it does not have."""
        rest = self.bits >> position
        return position + (rest ^ (rest + 1)).bit_length() - 1

    def count_between(self, start: int, stop: int) -> int:
        """Both are positions."""
        return (self.bits >> start & ((1 << stop - start) - 1)).bit_count()

    @cached_property
    def indices(self) -> Indices:
        if len(self) in (0, len(self.whole)):
            return self.whole if self.bits else Indices()
        offset = self.first_position
        runs = (
            range(offset + match.start(), offset + match.end(), len(match[1] or "1"))
            for match in _PROGRESSION.finditer(f"{self.bits >> offset:b}"[::-1])
        )
        return _joined(chain.from_iterable(map(self.whole._at, runs)))

    @cached_property
    def text(self) -> str:
        return str(self.indices)

    @cached_property
    def _size(self) -> int:
        return self.bits.bit_count()


@lru_cache(maxsize=64)
def parse_indices(text: str) -> Indices:
    ranges = sorted(map(_range, text.split(",")), key=lambda each: each.start)
    for first, second in pairwise(ranges):
        if second.start <= first[-1]:
            raise Invalid(f"the `indices` have ranges that overlap at {second.start}")
    indices = Indices(ranges)
    if len(indices) > limits.JOB_TASKS:
        raise Invalid(f"there are {len(indices)} `indices`; the limit is {limits.JOB_TASKS}")
    return indices


@lru_cache(maxsize=64)
def first_indices(count: int) -> Indices:
    return Indices([range(count)])


def _joined(ranges: Iterable[range]) -> Indices:
    """Ascending ranges, made as long as they can be, so that a set has one text."""
    runs: list[range] = []
    for run in ranges:
        for index in run[:3]:
            last = runs[-1] if runs else None
            if last and (len(last) == 1 or index == last[-1] + last.step):
                runs[-1] = range(last.start, index + 1, index - last[-1])
            elif last and len(last) == 2 and last.step > 1:
                runs[-1:] = last[:1], range(last[1], index + 1, index - last[1])
            else:
                runs.append(range(index, index + 1))
        # Three indices give the last run this one's step, so the rest only lengthen it.
        if len(run) > 3:
            runs[-1] = range(runs[-1].start, run[-1] + 1, run.step)
    return Indices(runs)


def _overlap(a: range, b: range) -> range:
    """What two ranges share is a range, by the Chinese remainder theorem."""
    divisor = math.gcd(a.step, b.step)
    distance, misses = divmod(b.start - a.start, divisor)
    if misses:
        return range(0)
    shared = a.start + a.step * distance * pow(a.step // divisor, -1, b.step // divisor)
    lowest, step = max(a.start, b.start), a.step * b.step // divisor
    return range(lowest + (shared - lowest) % step, min(a.stop, b.stop), step)


def _bits(runs: Sequence[range]) -> int:
    """A bit for each number, counted from the first. Halving keeps the integers short."""
    if half := len(runs) // 2:
        return _bits(runs[:half]) | _bits(runs[half:]) << runs[half].start - runs[0].start
    bits, count, (run,) = 1, 1, runs
    while more := min(count, len(run) - count):
        bits, count = bits | bits << more * run.step, count + more
    return bits


def _format(run: range) -> str:
    if len(run) == 1 or (len(run) == 2 and run.step > 1):
        return ",".join(map(str, run))
    return f"{run.start}-{run[-1]}" + (f":{run.step}" if run.step > 1 else "")


def _range(text: str) -> range:
    match = _RANGE.fullmatch(text)
    if match is None:
        raise Invalid(f"{text[:40]!r} is not an index or a range; write `indices` as 1,5-9:2")
    first, last, step = int(match[1]), int(match[2] or match[1]), int(match[3] or 1)
    if last < first or not step:
        raise Invalid(f"the range {text.strip()} of `indices` is empty")
    if last >= 2**31:
        raise Invalid(f"the index {last} is over the limit of {2**31 - 1}")
    return range(first, last + 1, step)
