"""Warnings about a topology or a window that may not do what was meant."""

from collections.abc import Iterable

from allotd.projections.constraints.nodes import describe_labels
from allotd.projections.state.cluster import State
from allotd.projections.wording import some


def unknown_labels(state: State, where: str, labels: Iterable[str]) -> list[str]:
    nodes = [node for node in state.nodes.values() if node.exists]
    return [
        f"{where} names the label {label}, which no node has; {describe_labels(nodes)}"
        for label in labels
        if not any(label in node.labels for node in nodes)
    ]


def warnings_on_window(state: State, name: str) -> list[str]:
    if (window := state.windows.get(name)) is None:
        return []
    if found := unknown_labels(state, "the `selector`", window.spec.selector or ()):
        return found
    nodes = [n for n in state.nodes.values() if n.exists and window.covers(n.id, n.labels)]
    late = {
        job.id
        for node in nodes
        for each in node.allocations.values()
        if each.live and (job := state.jobs.get(each.job or ""))
        if window.bars(job.queue, each.timed_from + job.time_limit)
    }
    if late:
        return [
            f"these jobs run there and may not end in time, and nothing stops them: {some(late)}"
        ]
    return [] if nodes else [f"the window {name} covers no node"]
