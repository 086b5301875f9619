"""Kubernetes' selectors and tolerations as allotd's, with the same meaning."""

from collections.abc import Iterable
from typing import Any

from allotd.events.affinity import Requirement, Terms
from allotd.events.errors import Invalid
from allotd.events.kubernetes.objects import (
    Expression,
    LabelSelector,
    Node,
    NodeSelector,
    Toleration,
)
from allotd.events.pods import CLUSTER_LABEL
from allotd.events.selectors import GPU_MODEL_LABEL

ANY_NODE: Terms = ((),)
NO_NODE: Terms = ((Requirement(operator="absent"),),)
_MOST_TERMS = 1024
_OPERATORS: dict[str, Any] = {
    **{"In": "in", "NotIn": "not_in", "Exists": "exists", "DoesNotExist": "absent"},
    **{"Gt": "above", "Lt": "below"},
}


class CannotPlace(Exception):
    """Why a pod can't be given to the daemon. `reason` is for its condition."""

    def __init__(self, reason: str, message: str) -> None:
        super().__init__(message)
        self.reason = reason


def node_label(key: str) -> str:
    """allotd sets two labels of its own, which a kubelet would not find on its node."""
    return f"kubernetes:{key}" if key in (GPU_MODEL_LABEL, CLUSTER_LABEL) else key


def node_terms(selector: NodeSelector | None) -> Terms:
    """A term that is empty, or can't be read, matches no node."""
    if selector is None:
        return ANY_NODE
    terms = []
    for term in selector.node_selector_terms or ():
        found = [_requirement(node_label(each.key), each) for each in term.match_expressions]
        found += (_requirement(None, each) for each in term.match_fields)
        try:
            for requirement in found:
                requirement.check("")
        except Invalid:
            continue
        terms += [tuple(found)] if found else []
    return tuple(terms) or NO_NODE


def both(ours: Terms, theirs: Terms) -> Terms:
    if len(ours) * len(theirs) > _MOST_TERMS:
        problem = f"Its node affinity and its volumes' combine into over {_MOST_TERMS} terms"
        raise CannotPlace("Unsupported", problem)
    return tuple({tuple(dict.fromkeys(one + other)): None for one in ours for other in theirs})


def either(choices: Iterable[Terms]) -> Terms:
    """Terms that differ only in their one value become one, as with a volume on each node."""
    values: dict[str | None, set[str]] = {}
    others: dict[tuple[Requirement, ...], None] = {}
    for term in (term for terms in choices for term in terms):
        if len(term) == 1 and term[0].operator == "in":
            values.setdefault(term[0].label, set()).update(term[0].values)
        else:
            others[term] = None
    merged = ((Requirement(label, "in", tuple(sorted(each))),) for label, each in values.items())
    return ANY_NODE if () in others else (*merged, *others) or NO_NODE


def allows(terms: Terms, node: Node) -> bool:
    about = node.metadata
    labels = {node_label(key): value for key, value in (about.labels or {}).items()}
    return any(
        all(each.holds(labels.get(each.label) if each.label else about.name) for each in term)
        for term in terms
    )


def requirements(selector: LabelSelector) -> tuple[Requirement, ...]:
    labels = sorted((selector.match_labels or {}).items())
    exact = (Requirement(key, "in", (value,)) for key, value in labels)
    return *exact, *(_requirement(each.key, each) for each in selector.match_expressions)


def tolerations(given: tuple[Toleration, ...]) -> tuple[str, ...]:
    """One that compares numbers is left out, and so is one for a taint that keeps nothing out."""
    names = []
    for each in given:
        if each.operator in ("Exists", "Equal", "") and each.effect != "PreferNoSchedule":
            name = each.key or "*" if each.operator == "Exists" else f"{each.key}={each.value}"
            names.append(f"{name}:{each.effect}" if each.effect else name)
    return tuple(dict.fromkeys(names))


def _requirement(label: str | None, expression: Expression) -> Requirement:
    # An operator of a later Kubernetes makes a requirement that fails its check.
    if expression.operator not in _OPERATORS:
        return Requirement(label, "in")
    return Requirement(label, _OPERATORS[expression.operator], expression.values)
