"""Slurm's totals as resources."""

from itertools import pairwise

from allotd.events.errors import Invalid
from allotd.events.quantities import GPU, Resources
from allotd.events.quoting import quoted
from allotd.events.slurm.values import count, memory


def tres(text: str) -> dict[str, int]:
    """`cpu`, `memory`, `gpu` and `node`. An untyped count of GPUs includes the typed ones."""
    totals: dict[str, int] = {}
    typed = 0
    for item in text.split(","):
        name, equals, value = item.strip().lower().partition("=")
        if not equals:
            raise Invalid(f"{quoted(item)} is not a name=amount such as cpu=8")
        if name == "mem":
            totals["memory"] = memory(value)
        elif name in ("cpu", "node", "gres/gpu"):
            totals[name.removeprefix("gres/")] = count(value)
        elif name.startswith("gres/gpu:"):
            typed += count(value)
    return {GPU: typed} | totals


def resources(amounts: dict[str, int]) -> Resources:
    return Resources.of({name: amount for name, amount in amounts.items() if amount})


def spread(totals: dict[str, int], nodes: int) -> list[tuple[Resources, int]]:
    """Totals shared out evenly in whole units: each share, and how many nodes have it."""
    shares = {name: divmod(total, nodes) for name, total in totals.items()}
    edges = sorted({0, nodes, *(extra for _, extra in shares.values())})
    return [
        (resources({name: n + (start < extra) for name, (n, extra) in shares.items()}), end - start)
        for start, end in pairwise(edges)
    ]
