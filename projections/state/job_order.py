"""The jobs in the order of their submission, so that a page can start anywhere at once."""

from array import array
from bisect import bisect_left, bisect_right
from collections.abc import Collection, Iterator
from itertools import compress

from allotd.projections.state.jobs import Job


class JobOrder:
    """Jobs in the order of their submission. The list may still hold archived ones."""

    def __init__(self) -> None:
        self._seqs, self._ids = array("q"), list[str]()

    def add(self, job: Job) -> None:
        self._seqs.append(job.seq)
        self._ids.append(job.id)

    def tidy(self, live: Collection[str]) -> None:
        if len(self._ids) > 2 * len(live):
            kept = [id in live for id in self._ids]
            self._seqs, self._ids = (
                array("q", compress(self._seqs, kept)),
                [*compress(self._ids, kept)],
            )

    def after(self, seq: int) -> Iterator[str]:
        return map(self._ids.__getitem__, range(bisect_right(self._seqs, seq), len(self._ids)))

    def before(self, seq: int) -> Iterator[str]:
        """The newest comes first."""
        return map(self._ids.__getitem__, reversed(range(bisect_left(self._seqs, seq))))
