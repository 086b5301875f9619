"""How often a job's tasks were lost with a node, or could not start through a node's fault.

Neither is the job's failure, so neither uses a retry. But a job may be what breaks its nodes, so
each is bounded.
"""

from msgspec import Struct

from allotd.events import limits
from allotd.events.decisions import Disruption

TaskKey = tuple[str, int] | None
"""A group and an index, or None for a gang, which runs again whole."""


class Disruptions(Struct, gc=False):
    seen: dict[tuple[Disruption, TaskKey], tuple[int, int]] = {}
    """How many disruptions each task has met, and the `seq` of the last."""
    exhausted: Disruption | None = None
    """The kind that has reached its bound, until the job is held for it."""

    def note(self, cause: Disruption, task: TaskKey, placed_seq: int, seq: int) -> None:
        """Each run counts once, so a rack failure that takes a whole gang is one disruption."""
        count, last = self.seen.get((cause, task), (0, 0))
        if placed_seq > last:
            self.seen[cause, task] = count + 1, seq
            if count + 1 >= limits.DISRUPTIONS:
                self.exhausted = cause


def describe_disruptions(cause: Disruption) -> str:
    what = "was lost with its node" if cause == "lost" else "could not start on its node"
    return f"a task {what} {limits.DISRUPTIONS} times"
