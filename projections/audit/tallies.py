"""Tasks by domain, for the checks of `near`, `apart` and `spread`. It serves one commit."""

from collections import Counter

from allotd.events.affinity import Neighbours
from allotd.projections.state.census import Census, Profile
from allotd.projections.state.cluster import State
from allotd.projections.state.nodes import Node
from allotd.projections.state.totals import Totals

Tally = Counter[str | None]
Nodes = frozenset[str]


def domain_of(rule: Neighbours, node: Node) -> str | None:
    return node.labels.get(rule.within) if rule.within else node.id


class Tallies:
    """It counts the tasks that run, and those that it has been told of."""

    def __init__(self, state: State) -> None:
        self._state, self._added = state, Census()
        self._matching: dict[tuple[str, Neighbours, Nodes | None], Tally] = {}
        self._repelling: dict[tuple[str, Neighbours], Tally] = {}

    def add(self, profile: Profile, node: str, sign: int = 1) -> None:
        self._added.add(profile, node, sign)
        labels = dict(profile.labels)
        for (realm, rule, among), tally in self._matching.items():
            if realm == profile.realm and rule.matches(labels):
                self._count(tally, rule, {node: sign}, among)
        for rule in profile.apart:
            if (profile.realm, rule) in self._repelling:
                self._count(self._repelling[profile.realm, rule], rule, {node: sign})

    def matching(self, realm: str, rule: Neighbours, among: Nodes | None = None) -> Tally:
        if (tally := self._matching.get((realm, rule, among))) is None:
            tally = self._matching[realm, rule, among] = Counter()
            for census in (self._state.census, self._added):
                self._count(tally, rule, census.matching(realm, rule), among)
        return tally

    def repelling(self, profile: Profile) -> list[tuple[Neighbours, Tally]]:
        """The `apart` rules that match it, and where the tasks that have them are."""
        both, realm = (self._state.census, self._added), profile.realm
        rules = {rule: None for census in both for rule, _ in census.rules_against(profile)}
        for rule in (each for each in rules if (realm, each) not in self._repelling):
            tally = self._repelling[realm, rule] = Counter()
            for census in both:
                self._count(tally, rule, census.repelling.get((realm, rule), {}))
        return [(rule, self._repelling[realm, rule]) for rule in rules]

    def _count(
        self, tally: Tally, rule: Neighbours, by_node: Totals, among: Nodes | None = None
    ) -> None:
        for id, tasks in by_node.items():
            domain = domain_of(rule, self._state.nodes[id])
            if domain is not None and (among is None or id in among):
                tally[domain] += tasks
                if not tally[domain]:
                    del tally[domain]
