"""Sets of task indexes, written as `1,5-9:2`."""

import re
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import accumulate, chain, pairwise

from allotd.events import limits
from allotd.events.errors import Invalid

_RANGE = re.compile(r"\s*(\d{1,10})(?:\s*-\s*(\d{1,10})(?:\s*:\s*(\d{1,10}))?)?\s*", re.ASCII)


class Indices:
    """Ascending. It keeps ranges, so its cost follows the text and not the count."""

    def __init__(self, ranges: Sequence[range]) -> None:
        self._ranges = ranges
        self._starts = [each.start for each in ranges]
        self._before = list(accumulate(map(len, ranges), initial=0))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Indices) and self._ranges == other._ranges

    def __len__(self) -> int:
        return self._before[-1]

    def __iter__(self) -> Iterator[int]:
        return chain.from_iterable(self._ranges)

    def __contains__(self, index: object) -> bool:
        if not isinstance(index, int):
            return False
        return index in self._ranges[max(bisect_right(self._starts, index) - 1, 0)]

    def __getitem__(self, position: int) -> int:
        part = bisect_right(self._before, position) - 1
        return self._ranges[part][position - self._before[part]]

    def index(self, index: int) -> int:
        part = bisect_right(self._starts, index) - 1
        return self._before[part] + self._ranges[part].index(index)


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


def format_indices(indices: Iterable[int]) -> str:
    runs: list[range] = []
    for index in sorted(set(indices)):
        last = runs[-1] if runs else None
        if last and (len(last) == 1 or index == last[-1] + last.step):
            runs[-1] = range(last.start, index + 1, index - last[-1])
        elif last and len(last) == 2 and last.step > 1:
            runs[-1:] = last[:1], range(last[1], index + 1, index - last[1])
        else:
            runs.append(range(index, index + 1))
    return ",".join(map(_format, runs))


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
