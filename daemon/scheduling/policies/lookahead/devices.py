"""How much of a node's free GPU will stay idle because of how it is split among devices."""

import math

import numpy as np
from numpy.typing import NDArray

from allotd.events.limits import NODE_GPUS
from allotd.events.quantities import WHOLE_GPU

Floats = NDArray[np.float64]

# The odds that no further task comes. They make room that only rare tasks can use count as mostly
# wasted.
_ODDS_OF_ENDING = 0.02
# Small tasks can use the GPUs that large ones leave over, so only this part of them counts as
# wasted.
_WEIGHT_OF_REMAINDERS = 0.1


def dead_shares(sizes: dict[int, float]) -> Floats:
    """By a device's free thousandths, the GPU left once tasks drawn from the mix have filled it."""
    uses: dict[int, float] = {}
    for size, demand in sizes.items():
        share = min(size, WHOLE_GPU)
        uses[share] = uses.get(share, 0) + demand / share
    shares, odds = np.array(list(uses)), np.array(list(uses.values())) / math.fsum(uses.values())
    dead = np.arange(WHOLE_GPU + 1) / WHOLE_GPU
    # Entries less than the smallest share apart do not depend on each other, so they are computed
    # together.
    least = min(uses)
    for start in range(least, WHOLE_GPU + 1, least):
        free = np.arange(start, min(start + least, WHOLE_GPU + 1))
        left = free[:, None] - shares
        fitting = odds * (left >= 0)
        filled = (fitting * dead.take(left, mode="clip")).sum(axis=1)
        ended = _ODDS_OF_ENDING * dead[free]
        dead[free] = (filled + ended) / (fitting.sum(axis=1) + _ODDS_OF_ENDING)
    return dead


def remainders(sizes: dict[int, float]) -> Floats:
    """By a node's wholly free GPUs, those that tasks of several GPUs would leave over."""
    whole = np.arange(NODE_GPUS + 1)
    left = np.zeros(NODE_GPUS + 1)
    for size, demand in sizes.items():
        if WHOLE_GPU < size <= NODE_GPUS * WHOLE_GPU:
            left += demand * (whole % (size // WHOLE_GPU))
    return _WEIGHT_OF_REMAINDERS * left
