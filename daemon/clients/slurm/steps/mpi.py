"""srun's half of PMI: where the ranks are, and the merge of what they put at each barrier."""

from collections.abc import Sequence
from itertools import groupby

from allotd.events.errors import Invalid
from allotd.projections.views.streams import Barrier

_MAPPING_CHARACTERS = 1000
_MERGED_BYTES = 3 * 2**20


def process_mapping(nodes: Sequence[int]) -> dict[str, str]:
    """`nodes` has each rank's. MPICH repeats the blocks, so a cycle is given once.

    Without the mapping, which may be too long, ranks find their neighbours by their host names.
    """
    blocks: list[list[int]] = []
    period = max(nodes) + 1
    is_cyclic = all(node == rank % period for rank, node in enumerate(nodes))
    for node, alike in groupby(nodes[:period] if is_cyclic else nodes):
        ranks = len(list(alike))
        if blocks and (blocks[-1][0] + blocks[-1][1], blocks[-1][2]) == (node, ranks):
            blocks[-1][1] += 1
        else:
            blocks.append([node, 1, ranks])
    text = "(vector,{})".format(",".join("({},{},{})".format(*block) for block in blocks))
    return {"PMI_process_mapping": text} if len(text) < _MAPPING_CHARACTERS else {}


class Barriers:
    def __init__(self, size: int) -> None:
        self._size = size
        self._passed = Barrier(0)
        self._values: dict[str, str] = {}
        self.waiting: set[int] = set()

    def arrive(self, rank: int, barrier: Barrier) -> tuple[Sequence[int], Barrier]:
        """The ranks to release, and with what. A rank asks again after a broken connection."""
        if barrier.number <= self._passed.number:
            return [rank], self._passed
        self.waiting.add(rank)
        self._values |= barrier.values
        if len(self.waiting) < self._size:
            return [], self._passed
        if sum(len(key) + len(value) + 6 for key, value in self._values.items()) > _MERGED_BYTES:
            raise Invalid(f"its ranks put over {_MERGED_BYTES // 2**20} MiB between two barriers")
        self._passed, self._values, self.waiting = Barrier(barrier.number, self._values), {}, set()
        return range(self._size), self._passed
