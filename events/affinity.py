"""What a task may ask of its node's labels, and of the tasks around it."""

import re
from collections.abc import Mapping
from typing import Annotated, Literal

from msgspec import Meta

from allotd.events import limits
from allotd.events.data import Name, Strict
from allotd.events.errors import Invalid

_WHOLE_NUMBER = re.compile(r"[+-]?[0-9]{1,19}")
_Positive = Annotated[int, Meta(ge=1, lt=2**31)]


class Requirement(Strict, frozen=True):
    """A test of a node's `label`, or without one of its id. `above` and `below` compare whole
    numbers.
    """

    label: Name | None = None
    operator: Literal["in", "not_in", "exists", "absent", "above", "below"] = "in"
    values: tuple[str, ...] = ()

    def holds(self, value: str | None) -> bool:
        if self.operator in ("in", "not_in"):
            return (value in self.values) == (self.operator == "in")
        if self.operator in ("exists", "absent"):
            return (value is None) == (self.operator == "absent")
        if value is None or not _WHOLE_NUMBER.fullmatch(value):
            return False
        difference = int(value) - int(self.values[0])
        return difference > 0 if self.operator == "above" else difference < 0

    def check(self, path: str) -> None:
        if self.operator in ("above", "below"):
            if len(self.values) != 1 or not _WHOLE_NUMBER.fullmatch(self.values[0]):
                raise Invalid(f"`{path}`: `{self.operator}` takes one whole number")
        elif bool(self.values) != (self.operator in ("in", "not_in")):
            raise Invalid(f"`{path}`: `values` go with `in` and `not_in`, which need some")


Terms = tuple[tuple[Requirement, ...], ...]
"""A node must meet all the requirements of any one term."""


class Preference(Strict, frozen=True):
    """Of the nodes with room, a task takes one whose preferences have the most `weight` in all."""

    affinity: Terms
    weight: _Positive = 1


class Neighbours(Strict, frozen=True):
    """The tasks whose `labels` meet all of `match`, on nodes with the same value of the label
    `within`, or without one on the same node.
    """

    match: tuple[Requirement, ...] = ()
    within: Name | None = None

    def matches(self, labels: Mapping[str, str]) -> bool:
        return all(each.holds(labels.get(each.label or "")) for each in self.match)

    def check(self, path: str) -> None:
        for requirement in self.match:
            requirement.check(f"{path}.match")
            if requirement.label is None:
                raise Invalid(f"`{path}.match` tests a task's labels, so each needs a `label`")


class Spread(Neighbours, frozen=True):
    """No domain gets over `max_skew` more such tasks than the emptiest one has.

    Only nodes that meet `among` are counted, and with `tolerated_only` only those whose taints
    the task tolerates. With fewer domains than `min_domains`, the emptiest is taken to have none.
    """

    max_skew: _Positive = 1
    min_domains: _Positive = 1
    among: Terms = ()
    tolerated_only: bool = False

    def check(self, path: str) -> None:
        super().check(path)
        check_terms(self.among, f"{path}.among")


Affinities = Annotated[tuple[Neighbours, ...], Meta(max_length=limits.TASK_RULES)]
Preferences = Annotated[tuple[Preference, ...], Meta(max_length=limits.TASK_RULES)]
Spreads = Annotated[tuple[Spread, ...], Meta(max_length=limits.TASK_RULES)]


def check_terms(terms: Terms, path: str) -> None:
    for term in terms:
        for requirement in term:
            requirement.check(path)
