"""Where the tasks with labels are, indexed so that a rule visits only those that it could match."""

from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import chain
from typing import Any

from msgspec import Struct

from allotd.events.affinity import Neighbours, Requirement
from allotd.projections.state.totals import Totals, add, add_under

_RULES_KEPT = 1024

_Key = tuple[str, ...]
"""A realm, then maybe a label, then maybe its value."""


class Profile(Struct, frozen=True, cache_hash=True, gc=False):
    """What other tasks' rules see of a task. They see only those of their own `realm`, so that
    nobody can keep another's work out of a zone.
    """

    realm: str
    labels: tuple[tuple[str, str], ...]
    apart: tuple[Neighbours, ...]

    def keys(self) -> Iterator[_Key]:
        yield (self.realm,)
        for label, value in self.labels:
            yield self.realm, label
            yield self.realm, label, value


def profile_of(realm: str, labels: dict[str, str], apart: tuple[Neighbours, ...]) -> Profile:
    return _interned(realm, tuple(sorted(labels.items())), apart)


def cluster_realm(cluster: str) -> str:
    """Any other realm is a token's name, which has no slash."""
    return f"cluster/{cluster}"


_interned = lru_cache(maxsize=16_384)(Profile)


class Census:
    def __init__(self) -> None:
        self.version = 0
        """Rises with every change."""
        self.nodes: dict[Profile, Totals] = {}
        """How many tasks with the profile each node has."""
        self.repelling: dict[tuple[str, Neighbours], Totals] = {}
        """How many tasks with each `apart` rule each node has, by realm and rule."""
        self._profiles: dict[_Key, dict[Profile, None]] = {}
        self._rules: dict[_Key, dict[Neighbours, None]] = {}
        # A cache of what `matching` was asked, which is kept up to date.
        self._matching: dict[tuple[str, Neighbours], Totals] = {}
        self._asked: dict[_Key, dict[Neighbours, None]] = {}

    @property
    def contents(self) -> object:
        """All that does not depend on its history."""
        return self.nodes, self.repelling, self._profiles, self._rules

    def add(self, profile: Profile, node: str, sign: int = 1) -> None:
        self.version += 1
        was_known = profile in self.nodes
        add_under(self.nodes, profile, {node: 1}, sign)
        if was_known != (profile in self.nodes):
            _index(self._profiles, profile.keys(), profile, sign)
        for rule in _matched_by(profile, self._asked):
            add(self._matching[profile.realm, rule], {node: 1}, sign)
        for rule in profile.apart:
            key = profile.realm, rule
            was_known = key in self.repelling
            add_under(self.repelling, key, {node: 1}, sign)
            if was_known != (key in self.repelling):
                _index(self._rules, _narrowest(profile.realm, rule), rule, sign)

    def matching(self, realm: str, rule: Neighbours) -> Totals:
        """How many tasks that the rule matches each node has."""
        if (found := self._matching.get((realm, rule))) is not None:
            return found
        if len(self._matching) == _RULES_KEPT:
            self._matching, self._asked = {}, {}
        found = self._matching[realm, rule] = {}
        _index(self._asked, _narrowest(realm, rule), rule, 1)
        for profile in chain.from_iterable(self._candidates(realm, rule)):
            if rule.matches(dict(profile.labels)):
                add(found, self.nodes[profile])
        return found

    def candidates(self, realm: str, rule: Neighbours) -> int:
        """How many profiles `matching` has to test, if it has not been asked before."""
        return sum(map(len, self._candidates(realm, rule)))

    def _candidates(self, realm: str, rule: Neighbours) -> list[dict[Profile, None]]:
        ways = ([self._profiles.get(key, {}) for key in way] for way in _ways(realm, rule.match))
        return min(ways, key=lambda way: sum(map(len, way)))

    def rules_against(self, profile: Profile) -> Iterator[tuple[Neighbours, Totals]]:
        """The `apart` rules that match it, and where the tasks that have them are."""
        for rule in _matched_by(profile, self._rules):
            yield rule, self.repelling[profile.realm, rule]


def _matched_by(profile: Profile, rules: dict[_Key, dict[Neighbours, None]]) -> list[Neighbours]:
    keys, labels = profile.keys() if rules else (), dict(profile.labels)
    return [rule for key in keys for rule in rules.get(key, ()) if rule.matches(labels)]


def _narrowest(realm: str, rule: Neighbours) -> set[_Key]:
    """One way to find a rule is enough. A namespace comes first, so the last tends to be best."""
    return [*_ways(realm, rule.match)][-1]


def _ways(realm: str, match: tuple[Requirement, ...]) -> Iterator[set[_Key]]:
    """Sets of keys. Whatever meets `match` has exactly one key of each set."""
    yield {(realm,)}
    for each in match:
        if each.operator == "in":
            yield {(realm, each.label or "", value) for value in each.values}
        elif not each.holds(None):
            yield {(realm, each.label or "")}


def _index(index: dict[_Key, dict[Any, None]], keys: Iterable[_Key], item: Any, sign: int) -> None:
    for key in keys:
        if sign > 0:
            index.setdefault(key, {})[item] = None
        else:
            del index[key][item]
            if not index[key]:
                del index[key]
