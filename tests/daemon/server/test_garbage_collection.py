import gc
import sys
import weakref

from allotd.daemon.server import garbage_collection


class Cycle:
    def __init__(self):
        self.itself = self


def test_young_garbage_goes_at_once_and_old_garbage_once_memory_has_grown():
    gc.disable()
    try:
        gc.collect()
        subject, kept = garbage_collection.Collector(), Cycle()
        young, old = weakref.ref(Cycle()), weakref.ref(kept)
        subject.collect()
        del kept
        subject.collect()
        assert (young() is None, old() is None) == (True, False)
        growth = [
            object()
            for _ in range(sys.getallocatedblocks() + garbage_collection.LEAST_GROWTH_BLOCKS)
        ]
        subject.collect()
        assert old() is None
        del growth
    finally:
        gc.enable()
