"""How busy a task's GPUs have been of late."""

import math

from msgspec import Struct

# A task is idle only if every sample of this long found it so. An older sample says nothing.
_SPAN_SECONDS = 60
_STALE_SECONDS = 300


class GpuUse(Struct):
    sampled: float
    busy_at: float = -math.inf
    busy: int = 0
    """In thousandths of a GPU, at `busy_at`. It ignores small changes, as each is an event."""

    def sample(self, gpus: float, now: float) -> None:
        self.sampled = now
        if gpus:
            units = math.ceil(gpus * 1000)
            if now - self.busy_at > _SPAN_SECONDS or abs(units - self.busy) >= 250:
                self.busy = units
            self.busy_at = now

    def lately(self, now: float) -> int | None:
        if now - self.sampled > _STALE_SECONDS:
            return None
        return self.busy if self.sampled - self.busy_at < _SPAN_SECONDS else 0
