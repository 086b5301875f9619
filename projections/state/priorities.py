"""What a job's priority counts for: among its user's jobs, among all users', and in evictions."""

from typing import NamedTuple

_LOWEST, _HIGHEST = -(2**31), 2**31 - 1


class Priorities(NamedTuple):
    asked: int
    nice: int
    """It is taken off the priority for ordering, and has no part in evictions."""
    granted: int
    """The most that an admin, or the `max_priority` of its queue, lets count against others."""

    @property
    def own(self) -> int:
        """It orders one user's jobs, and is the priority that the API shows."""
        return min(max(self.asked - self.nice, _LOWEST), _HIGHEST)

    @property
    def shared(self) -> int:
        """It orders the jobs of a queue, and decides who is admitted and who reserves first."""
        return min(self.own, self.granted)

    @property
    def in_evictions(self) -> int:
        return min(self.asked, self.granted)
