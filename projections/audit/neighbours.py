"""Checks a placement's `near`, `apart` and `spread`, task by task in the order that it lists."""

from collections.abc import Iterator

from allotd.events.affinity import Spread
from allotd.events.commands import Task
from allotd.events.decisions import JobPlaced
from allotd.events.record import Record
from allotd.events.selectors import tolerating
from allotd.projections.audit.applying import only_with
from allotd.projections.audit.constraints import meets
from allotd.projections.audit.pending import PendingState
from allotd.projections.audit.tallies import Nodes, domain_of
from allotd.projections.state.census import Profile
from allotd.projections.state.jobs import Job
from allotd.projections.state.nodes import Node


@only_with("labels", "near", "apart", "spread")
def of_placements(pending: PendingState, record: Record[JobPlaced]) -> list[str]:
    nodes, job = pending.state.nodes, pending.state.jobs[record.subject]
    faults, added = list[str](), list[tuple[Profile, str]]()
    for each in record.data.allocations:
        task = job.group(each.task).task
        if (profile := job.profile(task)) and (node := nodes.get(each.node)):
            broken = _broken(pending, job, task, profile, node)
            faults += (f"{each.id} on node {node.id} breaks {rule}" for rule in broken)
            pending.tallies.add(profile, node.id)
            added.append((profile, node.id))
    for profile, id in added:  # They count for later decisions only if this one is accepted.
        pending.tallies.add(profile, id, -1)
    return faults


def _broken(
    pending: PendingState, job: Job, task: Task, profile: Profile, node: Node
) -> Iterator[str]:
    labels, realm = task.labels or {}, profile.realm
    if any(pending.tallies.matching(realm, rule)[domain_of(rule, node)] for rule in task.apart):
        yield "its `apart`"
    if any(tally[domain_of(rule, node)] for rule, tally in pending.tallies.repelling(profile)):
        yield "the `apart` of another task"
    near = [(rule, pending.tallies.matching(realm, rule)) for rule in task.near]
    is_first = all(rule.matches(labels) and not tally for rule, tally in near)
    for rule, tally in near:
        if (own := domain_of(rule, node)) is None or not (is_first or tally[own]):
            yield "its `near`"
    for spread in task.spread:
        counted, domains = _counted(pending, job, task, spread)
        tally, own = pending.tallies.matching(realm, spread, counted), domain_of(spread, node)
        least = min(tally.values()) if len(tally) == domains >= spread.min_domains else 0
        if own is None or tally[own] + spread.matches(labels) - least > spread.max_skew:
            yield "its `spread`"


def _counted(pending: PendingState, job: Job, task: Task, rule: Spread) -> tuple[Nodes, int]:
    """The nodes that a `spread` counts, and how many domains they are in."""

    def counts(node: Node) -> bool:
        if not (node.exists and node.cluster == job.cluster and meets(node, rule.among)):
            return False
        taints = node.taints if rule.tolerated_only else ()
        return not any(tolerating(taint).isdisjoint(task.tolerations) for taint in taints)

    key = job.cluster, rule.within, rule.among, rule.tolerated_only and task.tolerations
    if key not in pending.worked_out:
        nodes = [*filter(counts, pending.state.nodes.values())]
        domains = {domain_of(rule, node) for node in nodes} - {None}
        pending.worked_out[key] = frozenset(node.id for node in nodes), len(domains)
    found: tuple[Nodes, int] = pending.worked_out[key]
    return found
