"""How much each user has used lately."""

from collections.abc import Mapping

from msgspec import Struct

from allotd.projections.tally import Tally, add, dominant_share

HALF_LIFE_SECONDS = 86_400
# What is held now counts as if it had been held this long already, so that users who have used
# alike take turns within one pass.
_HEAD_START_SECONDS = 60


class RecentUse(Struct, gc=False):
    at: float
    holding: Tally = {}
    average: dict[str, float] = {}
    """A decaying mean of `holding`, up to `at`."""

    def change(self, amounts: Mapping[str, int], times: int, now: float) -> None:
        if now > self.at:
            self.average = self._average_at(now)
            self.at = now
        add(self.holding, amounts, times)

    def share(self, capacity: Mapping[str, int], now: float) -> float:
        return dominant_share(self._average_at(now + _HEAD_START_SECONDS), capacity)

    def _average_at(self, now: float) -> dict[str, float]:
        kept = _kept(max(now - self.at, 0))
        average = {name: units * kept for name, units in self.average.items()}
        for name, units in self.holding.items():
            average[name] = average.get(name, 0) + units * (1 - kept)
        return average


def share_of_new(amounts: Mapping[str, int], capacity: Mapping[str, int]) -> float:
    """What taking `amounts` now adds to `RecentUse.share`."""
    return dominant_share(amounts, capacity) * (1 - _kept(_HEAD_START_SECONDS))


def _kept(seconds: float) -> float:
    kept: float = 0.5 ** (seconds / HALF_LIFE_SECONDS)
    return kept
