"""Checks a placement's `near`, `apart` and `spread`, task by task in the order that it lists."""

from collections import Counter
from collections.abc import Iterator

from allotd.events.commands import Task
from allotd.events.decisions import JobPlaced
from allotd.events.record import Record
from allotd.events.rules import Neighbours, Spread
from allotd.events.selectors import tolerating
from allotd.projections.audit.pending import PendingState
from allotd.projections.constraints.nodes import meets
from allotd.projections.state.census import Census, Profile
from allotd.projections.state.jobs import Job
from allotd.projections.state.nodes import Node

_Nodes = frozenset[str]


def of_placements(pending: PendingState, record: Record[JobPlaced]) -> list[str]:
    nodes, job = pending.state.nodes, pending.state.jobs[record.subject]
    faults, added = list[str](), list[tuple[Profile, str]]()
    for each in record.data.allocations:
        task = job.group(each.task).task
        if (profile := job.profile(task)) and (node := nodes.get(each.node)):
            broken = _broken(pending, job, task, profile, node)
            faults += (f"{each.id} on node {node.id} breaks {rule}" for rule in broken)
            pending.census.add(profile, node.id)
            added.append((profile, node.id))
    for profile, id in added:  # They count for later decisions only if this one is accepted.
        pending.census.add(profile, id, -1)
    return faults


def _broken(
    pending: PendingState, job: Job, task: Task, profile: Profile, node: Node
) -> Iterator[str]:
    nodes, labels, realm = pending.state.nodes, task.labels or {}, profile.realm
    if any(_tally(pending, realm, rule)[_domain(rule, node)] for rule in task.apart):
        yield "its `apart`"
    for census in (pending.state.census, pending.census):
        for rule, others in census.rules_against(profile):
            if (own := _domain(rule, node)) is not None and (
                any(_domain(rule, nodes[id]) == own for id in others)
            ):
                yield "the `apart` of another task"
    near = [(rule, _tally(pending, realm, rule)) for rule in task.near]
    is_first = all(rule.matches(labels) and not tally for rule, tally in near)
    for rule, tally in near:
        if (own := _domain(rule, node)) is None or not (is_first or tally[own]):
            yield "its `near`"
    for spread in task.spread:
        counted, domains = _counted(pending, job, task, spread)
        tally, own = _tally(pending, realm, spread, counted), _domain(spread, node)
        least = min(tally.values()) if len(tally) == domains >= spread.min_domains else 0
        if own is None or tally[own] + spread.matches(labels) - least > spread.max_skew:
            yield "its `spread`"


def _domain(rule: Neighbours, node: Node) -> str | None:
    return node.labels.get(rule.within) if rule.within else node.id


def _tally(
    pending: PendingState, realm: str, rule: Neighbours, among: _Nodes | None = None
) -> Counter[str | None]:
    """The tasks that the rule matches, by domain."""

    def count(census: Census, tally: Counter[str | None]) -> Counter[str | None]:
        for profile in census.candidates(realm, rule):
            for id, tasks in (
                census.nodes[profile].items() if rule.matches(dict(profile.labels)) else ()
            ):
                domain = _domain(rule, pending.state.nodes[id])
                if domain is not None and (among is None or id in among):
                    tally[domain] += tasks
        return tally

    if (key := (realm, rule, among)) not in pending.worked_out:
        pending.worked_out[key] = count(pending.state.census, Counter())
    return count(pending.census, pending.worked_out[key].copy())


def _counted(pending: PendingState, job: Job, task: Task, rule: Spread) -> tuple[_Nodes, int]:
    """The nodes that a `spread` counts, and how many domains they are in."""

    def counts(node: Node) -> bool:
        if not (node.exists and node.cluster == job.cluster and meets(node, rule.among)):
            return False
        taints = node.taints if rule.tolerated_only else ()
        return not any(tolerating(taint).isdisjoint(task.tolerations) for taint in taints)

    key = job.cluster, rule.within, rule.among, rule.tolerated_only and task.tolerations
    if key not in pending.worked_out:
        nodes = [*filter(counts, pending.state.nodes.values())]
        domains = {_domain(rule, node) for node in nodes} - {None}
        pending.worked_out[key] = frozenset(node.id for node in nodes), len(domains)
    found: tuple[_Nodes, int] = pending.worked_out[key]
    return found
