"""Actions: the steps that a config lists. None asks whether another is configured."""

from collections.abc import Callable

from allotd.daemon.scheduling.actions import allocate, backfill, consolidate, preempt, reclaim
from allotd.daemon.scheduling.cycle import Cycle
from allotd.events.config import ActionName

Action = Callable[[Cycle], None]

# `enqueue` is not a step in this list: it gates admission, which comes before them all.
ACTIONS: dict[ActionName, Action] = {
    "allocate": allocate.run,
    "preempt": preempt.run,
    "reclaim": reclaim.run,
    "backfill": backfill.run,
    "consolidate": consolidate.run,
}
