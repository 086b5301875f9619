"""Which tasks use memory that is not theirs.

Tasks that name no `memory` share what the node has not promised to those that do.
"""

from collections.abc import Iterable, Iterator, Mapping

from allotd.daemon.agent.core.messages import Run

LEAST_SPARE = 64 * 2**20
"""So that a small command still runs on a node whose memory is all promised."""


def promised(run: Run) -> int:
    return run.resources.get("memory", 0)


def spare(capacity: int, runs: Iterable[Run]) -> int | None:
    """None while nothing is promised, as there is then nobody to protect."""
    total = sum(map(promised, runs))
    return max(capacity - total, LEAST_SPARE) if total else None


def offenders(runs: Iterable[Run], used: Mapping[str, int], spare: int | None) -> Iterator[Run]:
    """Those over their own `memory`, and the largest of the rest until the others fit."""
    sharing = []
    for run in runs:
        if not promised(run):
            sharing.append(run)
        elif used.get(run.id, 0) > promised(run):
            yield run
    sharing.sort(key=lambda run: used.get(run.id, 0))
    total = sum(used.get(run.id, 0) for run in sharing)
    while spare is not None and total > spare:
        total -= used[sharing[-1].id]
        yield sharing.pop()
