"""What the scheduler has found out about each equivalence class, and need not work out again."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from allotd.daemon.scheduling.cache.columns import Columns, column

ClassMask = NDArray[np.bool_]
"""One entry for each equivalence class."""


@dataclass
class Verdicts(Columns):
    """Actions set these. Only `invalidation.py` clears them. A new class has none set."""

    blocked: ClassMask = column(np.bool_)
    """No node had room for it."""
    over_quota: ClassMask = column(np.bool_)
    tried_reserved_room: ClassMask = column(np.bool_)
    """It did not fit even with the reserved room that it may use."""
    unreservable: ClassMask = column(np.bool_)
    tried_backfill: ClassMask = column(np.bool_)
    tried_preempt: ClassMask = column(np.bool_)
    tried_reclaim: ClassMask = column(np.bool_)
    tried_consolidate: ClassMask = column(np.bool_)
    tried_idle: ClassMask = column(np.bool_)
    turned_back: ClassMask = column(np.bool_)
    """It was tried before its admission, and did not fit. So it waits at the gate."""
    kept_out: ClassMask = column(np.bool_)
    """Windows, or rules about other tasks, had a part in the verdicts above."""

    # These are worked out on demand. Where neither of a pair is set, the answer is not known.
    infeasible: ClassMask = column(np.bool_)
    """It would not fit even in an idle cluster."""
    feasible: ClassMask = column(np.bool_)
    unschedulable: ClassMask = column(np.bool_)
    """It is infeasible, or waits for more than room, such as a node that is out of service."""
    schedulable: ClassMask = column(np.bool_)
