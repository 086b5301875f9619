"""`--constraint`: features, joined by `&` and `|`."""

import re

from allotd.events.errors import Invalid
from allotd.events.quoting import quoted

Terms = list[frozenset[str]]
"""A node must have all the features of one term."""

_MOST_TERMS = 64
_FEATURE = r"[^\s&|,()\[\]*]+"
_FLAT = rf"{_FEATURE}(?:[&|,]{_FEATURE})*"
_OPERAND = rf"(?:{_FEATURE}|\({_FLAT}\))"


def read_constraint(text: str) -> Terms:
    """As in Slurm, it is read from left to right, and brackets do not nest."""
    if re.search(r"[\[*]", text):
        raise Invalid("allotd does not support counts or [...] among features")
    if not re.fullmatch(rf"{_OPERAND}(?:[&|,]{_OPERAND})*", text):
        raise Invalid(f"{quoted(text)} is not a list of features such as (a|b)&c")
    terms: Terms = []
    for operator, operand in re.findall(rf"([&|,]?)({_OPERAND})", text):
        other = read_constraint(operand[1:-1]) if "(" in operand else [frozenset({operand})]
        terms = [a | b for a in terms for b in other] if operator in ("&", ",") else terms + other
        if len(terms) > _MOST_TERMS:
            raise Invalid(f"it has more than {_MOST_TERMS} alternatives")
    return terms
