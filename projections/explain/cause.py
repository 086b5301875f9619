"""One cause of a wait."""

from msgspec import Struct

from allotd.projections.views import NearestMiss, Reason


class Cause(Struct):
    """The fields of `WhyView` that a cause gives. The `message` has no full stop yet."""

    reason: Reason | None
    message: str
    numbers: dict[str, float | str] = {}
    nodes: dict[str, int] = {}
    nearest: NearestMiss | None = None
    never: bool = False
