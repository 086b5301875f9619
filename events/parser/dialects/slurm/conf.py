"""`slurm.conf`: its nodes, its partitions as pools, and a word on all else that bears on jobs."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from allotd.events import hostlists, limits
from allotd.events.commands import DEFAULT_QUEUE
from allotd.events.config import DefaultMemory, PoolConfig
from allotd.events.errors import Invalid
from allotd.events.parser.dialects.settings import with_queue
from allotd.events.parser.dialects.slurm import gres, topology
from allotd.events.parser.dialects.slurm.conf_lines import Settings, read_settings
from allotd.events.parser.dialects.slurm.nodes import read_nodes
from allotd.events.parser.entries import Entry, Reading
from allotd.events.parser.text.source import Source
from allotd.events.selectors import GPU_MODEL_LABEL
from allotd.events.slurm import values
from allotd.events.slurm.labels import FEATURE
from allotd.events.times import Duration

START = re.compile(
    r"^[ \t]*((ClusterName|SlurmctldHost|ControlMachine|PartitionName)\s*=|Include\s+\S+\s*$"
    r"|NodeName=.*\bCPUs=)",
    re.IGNORECASE | re.MULTILINE,
)

_OF_DAEMONS = re.compile(
    r"""(slurm(ctld|d|user|schedlog)|(accountingstorage|accountingstore|auth|backup|control|cred)
    |job(acctgather|comp|credential)|acctgather|plugin|debug|log|mail|message|statesave|tmpfs
    |clustername|grestypes|proctracktype|taskplugin|switchtype|mpi|returntoservice|minjobage
    |treewidth|communicationparameters|srunportrange|unkillablestep|topologyplugin|schedulertype
    |maxjobcount|maxarraysize|(inactivelimit|waittime|overtimelimit)=0$|killwait=30$
    |plugstackconfig
    |selecttype=select/cons_|selecttypeparameters=cr_(core|cpu)_memory$|preempttype=preempt/none$
    |preemptmode=off$|prioritytype=priority/multifactor$|enforcepartlimits)""",
    re.VERBOSE,
)
_OF_A_NODE = re.compile(r"(nodehostname|nodeaddr|bcastaddr|port|weight=1$|comment)")
_OF_A_PARTITION = re.compile(
    r"""(state=up|(oversubscribe|shared|hidden|rootonly|exclusiveuser|disablerootjobs|lln)=no
    |(allowgroups|allowqos|allocnodes)=all|max\w+=(unlimited|infinite)|minnodes=[01]|gracetime=0
    |priority(tier|jobfactor)?=1|preemptmode=off)$""",
    re.VERBOSE,
)
_PERIODS = {"MONTHLY": "month", "QUARTERLY": "quarter", "YEARLY": "year"}


def read_conf(source: Source, reading: Reading) -> Iterator[Entry]:
    """As for Slurm, a `gres.conf` and a `topology.conf` beside it count too."""
    site, beside = _Site(reading), Path(source.name).with_name
    if beside("gres.conf").is_file():
        reading.gpu_models |= gres.models_in(Source.open(beside("gres.conf")), reading)
    for settings in read_settings(source, "slurm.conf"):
        site.take(settings)
    site.finish()
    if site.has_topology and beside("topology.conf").is_file():
        topology.read_levels(Source.open(beside("topology.conf")), reading)
    try:
        reading.config.check()
    except Invalid as error:
        raise source.error(error.detail) from None
    for node, (settings, fields) in site.nodes.items():
        for entry in read_nodes(Source.of("", settings.file), iter([(settings.line, fields)])):
            # A node that has its agent already is not registered again, and gets only these.
            labels = getattr(entry.events[0].data, "labels", None) or {}
            if labels := {
                k: v for k, v in labels.items() if k.startswith((FEATURE, GPU_MODEL_LABEL))
            }:
                reading.node_labels[node] = labels | reading.node_labels.get(node, {})
            yield entry


class _Site:
    def __init__(self, reading: Reading) -> None:
        self._reading = reading
        self.nodes: dict[str, tuple[Settings, dict[str, str]]] = {}
        self.has_topology = False
        self._defaults: dict[str, dict[str, tuple[str, str]]] = {}
        self._sets: dict[str, Settings] = {}
        self._partitions: dict[str, Settings] = {}
        self._general: list[Settings] = []

    def take(self, settings: Settings) -> None:
        kind, name = settings.kind, settings.name
        if kind not in ("nodename", "partitionname", "nodeset"):
            self._general.append(settings)
            return
        del settings.left[kind]
        settings.left = self._defaults.get(kind, {}) | settings.left
        known = self._sets if kind == "nodeset" else self._partitions
        if name.upper() == "DEFAULT":
            self._defaults[kind] = settings.left
        elif kind == "nodename":
            with settings.blamed(f"node {name}"):
                self._add_nodes(settings)
        elif known.setdefault(name, settings) is not settings:
            with settings.blamed(name):
                raise Invalid(f"it is already on line {known[name].line}")

    def finish(self) -> None:
        reading = self._reading
        pools = {pool.name: pool for pool in reading.config.pools}
        sets = {name: self._members(each) for name, each in self._sets.items()}
        new = [self._pool(each, sets) for each in self._partitions.values()]
        if defaults := [pool.name for pool in new if pool.default]:  # As in Slurm, the last counts.
            new = [replace(pool, default=pool.name == defaults[-1]) for pool in new]
            pools = {name: replace(pool, default=False) for name, pool in pools.items()}
        reading.config = replace(
            reading.config, pools=tuple((pools | {p.name: p for p in new}).values())
        )
        for settings in self._general:
            self._apply(settings)
            settings.name_the_rest(reading, "", _OF_DAEMONS)

    def _add_nodes(self, settings: Settings) -> None:
        def number(*keys: str) -> int:
            return values.count(settings.text(*keys) or "0")

        boards, threads = number("boards") or 1, number("threadspercore") or 1
        sockets = number("sockets") or boards * (number("socketsperboard") or 1)
        cores = sockets * (number("corespersocket") or 1)
        cpus = (number("procs", "cpus") or cores * threads) - number("corespeccount") * threads
        fields = {key: settings.text(key) for key in ("gres", "tmpdisk", "memspeclimit", "reason")}
        fields |= {"cputot": str(cpus), "features": settings.text("feature", "features")}
        fields["state"] = settings.text("state").upper().replace("UNKNOWN", "") or "IDLE"
        fields["realmemory"] = settings.text("realmemory") or "1"
        if fields["features"]:
            settings.warn(
                self._reading, f"a feature is a label: give its agents --label {FEATURE}NAME=true"
            )
        settings.name_the_rest(self._reading, " of a node", _OF_A_NODE)
        for name in hostlists.expand(settings.name):
            if name in self.nodes:
                raise Invalid(f"{name} is already on line {self.nodes[name][0].line}")
            if len(self.nodes) == limits.POOL_NODES:
                raise Invalid(f"there are over {limits.POOL_NODES:,} nodes")
            models = self._reading.gpu_models
            model = models.get(name) or models.get(gres.EVERY_NODE, "")
            self.nodes[name] = settings, fields | {"nodename": name, "gpumodel": model}

    def _members(self, settings: Settings) -> list[str]:
        feature = settings.text("feature")
        with_it = (
            n for n, (_, fields) in self.nodes.items() if feature in fields["features"].split(",")
        )
        return [*(settings.take("nodes", hostlists.expand) or ()), *(with_it if feature else ())]

    def _pool(self, settings: Settings, sets: dict[str, list[str]]) -> PoolConfig:
        name, nodes = settings.name, set[str]()
        for each in settings.take("nodes", hostlists.expand) or ():
            nodes.update(self.nodes if each.upper() == "ALL" else sets.get(each, [each]))
        if self.nodes and (unknown := nodes - self.nodes.keys()):
            with settings.blamed(f"partition {name}"):
                raise Invalid(f"no line defines the node {min(unknown)}")
        most, default = (settings.take(key, _time_limit) for key in ("maxtime", "defaulttime"))
        pool = PoolConfig(
            name,
            nodes=tuple(filter(None, [hostlists.compress(sorted(nodes, key=hostlists.natural))])),
            queues=self._queues(settings),
            max_time_limit=most,
            default_time_limit=default,
            default=settings.text("default").upper() in ("YES", "TRUE", "1", "UP"),
        )
        settings.name_the_rest(self._reading, f" of partition {name}", _OF_A_PARTITION)
        return pool

    def _queues(self, settings: Settings) -> tuple[str, ...] | None:
        """An account that is not known yet gets a queue, so that the pool is never left open."""
        reading, names = self._reading, settings.text("allowaccounts").lower()
        if names in ("", "all"):
            return None
        accounts = [DEFAULT_QUEUE if name == "root" else name for name in names.split(",") if name]
        for name in accounts:
            if not reading.queue_named(name):
                reading.config = with_queue(reading.config, [name])
                settings.warn(
                    reading,
                    f"the account {name} is not known; import the file of `sacctmgr dump` too",
                )
        return tuple(reading.queue_named(name) or name for name in accounts)

    def _apply(self, settings: Settings) -> None:
        reading = self._reading
        self.has_topology |= settings.left.get("topologyplugin", ("", "none"))[1][-4:] != "none"
        sizes = {name: settings.take(f"defmemper{name}", values.memory) for name in ("cpu", "gpu")}
        tops = {DEFAULT_QUEUE: None} | {q.name: q.default_memory for q in reading.config.queues}
        for name, before in tops.items() if any(sizes.values()) else ():
            given: dict[str, Any] = {resource: size for resource, size in sizes.items() if size}
            self._set([name], default_memory=replace(before or DefaultMemory(), **given))
        if half_life := settings.take("prioritydecayhalflife", values.seconds):
            reading.config = replace(reading.config, half_life=Duration.of(half_life))
        if (
            period := settings.left.get("priorityusageresetperiod", ("", ""))[1].upper()
        ) in _PERIODS:
            del settings.left["priorityusageresetperiod"]
            for path, queue in list(reading.config.walk()):
                if queue.budget:
                    self._set(path.split("."), budget=replace(queue.budget, per=_PERIODS[period]))
        if settings.text("accountingstorageenforce").lower() not in ("", "0", "none"):
            default = next((q for q in reading.config.queues if q.name == DEFAULT_QUEUE), None)
            if reading.root_users is None:
                settings.warn(
                    reading, "accounts are enforced; import the file of `sacctmgr dump` too"
                )
            elif not (default and default.listed):
                self._set([DEFAULT_QUEUE], submitters=reading.root_users)

    def _set(self, path: list[str], **settings: Any) -> None:
        self._reading.config = with_queue(self._reading.config, path, **settings)


def _time_limit(text: str) -> Duration | None:
    limit = "never" if text.upper() == "NONE" else values.time_limit(text)
    return None if limit == "never" else Duration.of(limit)
