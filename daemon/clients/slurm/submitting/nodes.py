"""The queue that a job goes to, and the nodes that it may use."""

from pathlib import Path

from allotd.daemon.clients.slurm.answers import NodeType
from allotd.daemon.clients.slurm.api import Daemon, Json
from allotd.daemon.clients.slurm.partitions import DEFAULT_PARTITION, leaves
from allotd.daemon.clients.slurm.submitting.features import read_constraint
from allotd.events import hostlists
from allotd.events.errors import Invalid
from allotd.events.quoting import quoted
from allotd.events.selectors import GPU_MODEL_LABEL, allows
from allotd.events.slurm.labels import FEATURE, PARTITION
from allotd.events.slurm.options import Options


def read_hosts(text: str) -> list[str]:
    """A list with a slash in it is the name of a file that holds one."""
    listed = Path(text).read_text("utf-8-sig") if "/" in text else text
    words = (word for line in listed.splitlines() for word in line.partition("#")[0].split())
    return list(dict.fromkeys(name for word in words for name in hostlists.expand(word.strip(","))))


class Candidates:
    """`types` are the kinds of node that it may use. It must use those that are `required`."""

    def __init__(self, daemon: Daemon, options: Options, gpu_model: str | None) -> None:
        self.required = options.get("nodelist", read_hosts) or []
        self.excluded = options.get("exclude", read_hosts) or []
        self._gpu_model = gpu_model
        named = {*self.required, *self.excluded}
        labels = f"{PARTITION},{FEATURE},{GPU_MODEL_LABEL}"
        types = daemon.node_types(labels, ids=bool(named))
        if unknown := named.difference(*(each["ids"] for each in types)):
            raise Invalid(f"Invalid node name specified: {min(unknown)}")
        if both := set(self.required).intersection(self.excluded):
            raise Invalid(f"{min(both)} is in both --nodelist and --exclude")
        known = {k for each in types for k, value in each["labels"].items() if value == "true"}
        self.queue, self.partition, partitions = _partition(daemon, options, known)
        features = _features(options, known)
        self._terms = [term for a in partitions for b in features if (term := a | b)]
        self.types = [each for each in types if self._suits(each)]
        for each in self.types:
            each["count"] -= len(set(self.excluded).intersection(each["ids"]))

    def fields(self, *, required: bool) -> Json:
        """For a task that is on one of the `required` nodes, or on another."""
        affinity = [[{"label": k, "values": ["true"]} for k in sorted(t)] for t in self._terms]
        fields = {
            "selector": self._gpu_model and {GPU_MODEL_LABEL: self._gpu_model},
            "affinity": affinity,
            "nodes": self.required if required else None,
            "exclude": self.excluded + ([] if required else self.required),
        }
        return {name: value for name, value in fields.items() if value}

    def _suits(self, kind: NodeType) -> bool:
        labels, model = kind["labels"], self._gpu_model
        if kind["taints"] or (
            model and not allows(GPU_MODEL_LABEL, model, labels.get(GPU_MODEL_LABEL))
        ):
            return False
        met = (all(labels.get(label) == "true" for label in term) for term in self._terms)
        return not self._terms or any(met)


def _partition(
    daemon: Daemon, options: Options, known: set[str]
) -> tuple[str, str, list[frozenset[str]]]:
    """The queue, the name to show, and the labels of which a node must have one."""
    names = options.values.get("partition", "").split(",")
    if names == [""]:
        return DEFAULT_PARTITION, DEFAULT_PARTITION, [frozenset()]
    queues = leaves(daemon)
    for name in names:
        if name not in queues and PARTITION + name not in known:
            raise Invalid(f"Invalid partition name specified: {quoted(name)}")
    if queue := next((name for name in names if name in queues), None):
        return queue, queue, [frozenset()]
    return DEFAULT_PARTITION, ",".join(names), [frozenset({PARTITION + name}) for name in names]


def _features(options: Options, known: set[str]) -> list[frozenset[str]]:
    if not options.values.get("constraint"):
        return [frozenset()]
    spellings = {label.casefold(): label for label in known}

    def label_of(feature: str) -> str:
        exact = FEATURE + feature
        if found := exact if exact in known else spellings.get(exact.casefold()):
            return found
        raise Invalid(f"Invalid feature specification: no node has {quoted(feature)}")

    terms = options.get("constraint", read_constraint) or []
    return [frozenset(map(label_of, term)) for term in terms]
