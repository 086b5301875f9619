"""When Python's cycle collector runs, since every request waits while it does.

By itself it runs once allocations outnumber frees by a threshold. Under a steady load they rarely
do, so the objects of thousands of long polls all stay young, and are then walked in one go.
"""

import asyncio
import gc
import sys

_SECONDS_BETWEEN = 0.5
# More than a batch keeps alive, so that its objects are not walked and taken for long-lived.
_ALLOCATIONS_PER_COLLECTION = 20_000
_NEVER = 2**30
LEAST_GROWTH_BLOCKS = 1_500_000


class Collector:
    """Walks young objects often, and old ones only once memory has grown by half."""

    def __init__(self) -> None:
        self._blocks = sys.getallocatedblocks()

    def collect(self) -> None:
        gc.collect(1)
        if sys.getallocatedblocks() > self._blocks + max(self._blocks // 2, LEAST_GROWTH_BLOCKS):
            gc.collect()
            self._blocks = sys.getallocatedblocks()

    async def run(self) -> None:
        # What is alive now stays so, and need not be walked again and again.
        gc.freeze()
        gc.set_threshold(_ALLOCATIONS_PER_COLLECTION, 10, _NEVER)
        while True:
            await asyncio.sleep(_SECONDS_BETWEEN)
            self.collect()
