"""The clusters and configs to compare."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import count, islice, product

from msgspec.structs import replace

from allotd.daemon.simulation.sizing import invent_cluster
from allotd.daemon.simulation.workload import BEFORE_ALL, TimedRecord, Workload, step
from allotd.events.commands import DEFAULT_QUEUE, JobSubmitted
from allotd.events.config import CLUSTER, Config, QueueConfig, is_within
from allotd.events.errors import Invalid
from allotd.events.facts import NodeRegistered
from allotd.events.quantities import describe
from allotd.events.times import NEVER

BASELINE = "baseline"
MOST_SCENARIOS = 8
MOST_ADDED_NODES = 100_000


@dataclass(frozen=True)
class Scenario:
    name: str
    cluster: list[TimedRecord]
    configs: list[TimedRecord]


def scenarios(
    workload: Workload,
    configs: Mapping[str, Config],
    node_lists: Mapping[str, Mapping[str, NodeRegistered]],
    additions: Sequence[str] = (),
) -> list[Scenario]:
    """Each config with each cluster, the workload's own first. Assumptions go into its notes."""
    if not workload.scripts:
        raise Invalid("there is no job to simulate")
    has_nodes = bool(_registered(workload.cluster))
    if not has_nodes and not node_lists:
        invent_cluster(workload)
    clusters = {"": workload.cluster} if has_nodes or not node_lists else {}
    for name, nodes in node_lists.items():
        if not nodes:
            raise Invalid(f"{name} lists no node")
        clusters[name] = [step(BEFORE_ALL, id, node) for id, node in nodes.items()]
    first = next(iter(clusters.values()))
    for addition in additions:
        name, added = _added(first, addition, workload.notes)
        clusters[name] = first + added

    timelines = {"": workload.configs}
    timelines |= {name: [step(BEFORE_ALL, CLUSTER, config)] for name, config in configs.items()}
    if (total := len(clusters) * len(timelines)) > MOST_SCENARIOS:
        raise Invalid(
            f"{len(timelines)} configs on {len(clusters)} clusters, counting the baseline, make "
            f"{total} scenarios; the limit is {MOST_SCENARIOS}"
        )
    timelines = {name: _completed(name, steps, workload) for name, steps in timelines.items()}
    return [
        Scenario(", ".join(filter(None, (config, nodes))) or BASELINE, cluster, timeline)
        for (nodes, cluster), (config, timeline) in product(clusters.items(), timelines.items())
    ]


def _registered(cluster: list[TimedRecord]) -> dict[str, NodeRegistered]:
    records = (record for _, record in cluster)
    return {each.subject: each.data for each in records if isinstance(each.data, NodeRegistered)}


def _added(
    cluster: list[TimedRecord], addition: str, notes: list[str]
) -> tuple[str, list[TimedRecord]]:
    """`COUNT:NODE` is that many copies of a node, and `COUNT` of one of the commonest size."""
    number, _, model = addition.partition(":")
    if not (number.isdecimal() and len(number) < 10 and 0 < int(number) <= MOST_ADDED_NODES):
        raise Invalid(
            f"--add-nodes takes COUNT or COUNT:NODE, with 1 to {MOST_ADDED_NODES:,} nodes, "
            f"not {addition[:60]!r}"
        )
    nodes = _registered(cluster)
    name = (
        f"+{int(number)} like {model}" if model else f"+{int(number)} node{'s' * (int(number) > 1)}"
    )
    if not model:
        ((commonest, _),) = Counter(node.capacity for node in nodes.values()).most_common(1)
        model = next(id for id, node in nodes.items() if node.capacity == commonest)
        size = ", ".join(describe(*amount) for amount in commonest.items())
        notes.append(f"{name}: copies of {model}, which has the commonest size: {size}.")
    if model not in nodes:
        raise Invalid(f"--add-nodes: there is no node {model[:300]!r} to copy")
    ids = (id for n in count(1) if (id := f"added-{n}") not in nodes)
    return name, [step(BEFORE_ALL, id, nodes[model]) for id in islice(ids, int(number))]


def _completed(name: str, steps: list[TimedRecord], workload: Workload) -> list[TimedRecord]:
    """The configs with every queue that a job uses, and with nothing ever archived."""
    jobs = (record.data for _, record in workload.work if isinstance(record.data, JobSubmitted))
    paths = {job.queue for job in jobs}
    used = sorted(paths - {DEFAULT_QUEUE})
    named = {path for _, record in steps for path, _ in record.data.walk()}
    if lacking := [path for path in used if path not in named]:
        whose = name or "The baseline"
        workload.notes.append(f"{whose} gets these queues with no limits: {', '.join(lacking)}.")
    if name and named and not any(is_within(path, n) for path in paths for n in named):
        workload.notes.append(f"No job is in any queue that {name} names.")
    completed = []
    for at, record in [step(BEFORE_ALL, CLUSTER, Config()), *steps]:
        queues = record.data.queues
        for path in used:
            queues = _with_queue(queues, path)
        config = replace(record.data, queues=queues, retention=NEVER)
        completed.append(TimedRecord(at, replace(record, data=config)))
    return completed


def _with_queue(queues: tuple[QueueConfig, ...], path: str) -> tuple[QueueConfig, ...]:
    name, _, below = path.partition(".")
    if all(queue.name != name for queue in queues):
        queues = (*queues, QueueConfig(name))
    return tuple(
        replace(queue, queues=_with_queue(queue.queues, below))
        if below and queue.name == name
        else queue
        for queue in queues
    )
