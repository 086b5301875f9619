"""Each user's recent usage, as an average with a 24-hour half-life."""

from collections.abc import Mapping

from msgspec import Struct

from allotd.projections.state.totals import Totals, add, dominant_share

HALF_LIFE_SECONDS = 86_400
# A running allocation counts as if it had already run this long, so that users with equal usage
# take turns within one cycle.
_HEAD_START_SECONDS = 60


class RecentUse(Struct, gc=False):
    at: float
    holding: Totals = {}
    average: dict[str, float] = {}
    """The exponentially decaying average of `holding`, up to `at`."""

    def change(self, amounts: Mapping[str, int], times: int, now: float) -> None:
        if now > self.at:
            self._age(self.average, now)
            self.at = now
        add(self.holding, amounts, times)

    def share(self, capacity: Mapping[str, int], now: float) -> float:
        average = self.average.copy()
        self._age(average, max(now + _HEAD_START_SECONDS, self.at))
        return dominant_share(average, capacity)

    def _age(self, average: dict[str, float], now: float) -> None:
        kept = _kept(now - self.at)
        for name in average:
            average[name] *= kept
        for name, units in self.holding.items():
            average[name] = average.get(name, 0) + units * (1 - kept)


def share_of_new(amounts: Mapping[str, int], capacity: Mapping[str, int]) -> float:
    """What taking `amounts` now adds to `RecentUse.share`."""
    return dominant_share(amounts, capacity) * (1 - _kept(_HEAD_START_SECONDS))


def _kept(seconds: float) -> float:
    kept: float = 0.5 ** (seconds / HALF_LIFE_SECONDS)
    return kept
