"""Which audits apply to a decision: those of its edition, and of the fields that its job sets."""

from collections.abc import Callable
from functools import lru_cache

from allotd.projections.editions import Audit, in_force

_CONCERNS: dict[object, frozenset[str]] = {}


def only_with(*fields: str) -> Callable[[Audit], Audit]:
    """Marks an audit that can find nothing wrong unless the job, or a task, sets such a field."""

    def mark(audit: Audit) -> Audit:
        _CONCERNS[audit] = frozenset(fields)
        return audit

    return mark


@lru_cache(maxsize=4096)
def applying(audits: tuple[Audit, ...], edition: int, fields: frozenset[str]) -> tuple[Audit, ...]:
    due = in_force(audits, edition)
    return tuple(each for each in due if each not in _CONCERNS or _CONCERNS[each] & fields)
