"""The queue that a job goes to, and the nodes that it may use."""

from pathlib import Path

from allotd.daemon.clients.slurm.answers import NodeType, Pool, QueueConfig
from allotd.daemon.clients.slurm.api import Daemon, Json
from allotd.daemon.clients.slurm.partitions import DEFAULT_PARTITION, leaves, listed_in, walk
from allotd.daemon.clients.slurm.submitting.features import read_constraint
from allotd.events import hostlists
from allotd.events.errors import Invalid
from allotd.events.quoting import quoted
from allotd.events.selectors import GPU_MODEL_LABEL, allows
from allotd.events.slurm.labels import FEATURE
from allotd.events.slurm.options import Options

INVALID_ACCOUNT = "Invalid account or account/partition combination specified"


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
        partitions = options.values.get("partition") or daemon.default_pool or ""
        pools = list(daemon.pools()) if partitions or daemon.configured_pools() else []
        types = daemon.node_types(f"{FEATURE},{GPU_MODEL_LABEL}", ids=bool(named or pools))
        if unknown := named.difference(*(each["ids"] for each in types)):
            raise Invalid(f"Invalid node name specified: {min(unknown)}")
        if both := set(self.required).intersection(self.excluded):
            raise Invalid(f"{min(both)} is in both --nodelist and --exclude")
        self.queue, chosen = _destination(daemon, options, partitions, pools)
        self.pool = ",".join(pool["name"] for pool in chosen) or None
        self.partition = self.pool or (partitions and partitions.split(",")[0]) or DEFAULT_PARTITION
        known = {k for each in types for k, value in each["labels"].items() if value == "true"}
        self._terms = [term for term in _features(options, known) if term]
        self.types = [each for each in types if self._suits(each)]
        barred = {id for p in pools if p["dedicated"] and p not in chosen for id in p["nodes"]}
        members = {id for pool in chosen for id in pool["nodes"]}
        for each in self.types if named or pools else ():
            ids = (id for id in each["ids"] if id not in barred and (id in members or not chosen))
            each["ids"] = list(ids)
            each["count"] = len(set(each["ids"]).difference(self.excluded))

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


def _destination(
    daemon: Daemon, options: Options, partitions: str, pools: list[Pool]
) -> tuple[str | None, list[Pool]]:
    """The queue, unless the daemon is to choose it, and the pools of which any will do."""
    names = [name for name in partitions.split(",") if name]
    queue = _account(daemon, options.values.get("account", ""))
    by_name, queues = {pool["name"]: pool for pool in pools}, leaves(daemon) if names else []
    for name in names:
        if name not in queues and name not in by_name and name != DEFAULT_PARTITION:
            raise Invalid(f"Invalid partition name specified: {quoted(name)}")
    # `sinfo` shows the default partition to all, and to name it is to name none.
    own = (name for name in names if name in queues and name != DEFAULT_PARTITION)
    is_narrowed = all(name in by_name for name in names)
    return queue or next(own, None), [by_name[name] for name in names] if is_narrowed else []


def _account(daemon: Daemon, account: str) -> str | None:
    """The queue with this path, or else the only one with this name, in any letter case."""
    if not account:
        return None
    queues = {DEFAULT_PARTITION: QueueConfig(), **dict(walk(daemon.config()))}
    wanted = account.casefold()
    alike = [p for p in queues if wanted in (p.casefold(), p.rpartition(".")[2].casefold())]
    if account in queues or len(alike) == 1:
        return account if account in queues else alike[0]
    if alike or any(listed_in(queue) is not None for queue in queues.values()):
        cause = (
            f"it could be {' or '.join(alike)}" if alike else f"there is no queue {quoted(account)}"
        )
        raise Invalid(f"{INVALID_ACCOUNT}: {cause}")
    return None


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
