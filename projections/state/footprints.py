"""How much memory each token's jobs take, so that the writer can limit it."""

from msgspec import Struct

from allotd.events import codec, limits
from allotd.events.commands import JobSubmitted, JobUpdated
from allotd.projections.state.totals import Totals, add

# A task group can be written in 20 bytes, and takes many times that in memory.
_GROUP_BYTES = 512


def excess_bytes(spec: JobSubmitted | JobUpdated) -> int:
    """How much larger than an ordinary job this one is."""
    size = len(codec.encode(spec)) + _GROUP_BYTES * len(spec.tasks or ())
    return max(size - limits.ORDINARY_JOB_BYTES, 0)


class Footprints(Struct):
    """Totals by the name of the token. Bytes are those of `excess_bytes`."""

    unfinished_jobs: Totals = {}
    unfinished_bytes: Totals = {}
    unarchived_bytes: Totals = {}

    def count_unfinished(self, token: str, excess: int, sign: int) -> None:
        add(self.unfinished_jobs, {token: sign})
        if excess:
            add(self.unfinished_bytes, {token: excess}, sign)

    def count_unarchived(self, token: str, excess: int, sign: int) -> None:
        if excess:
            add(self.unarchived_bytes, {token: excess}, sign)
