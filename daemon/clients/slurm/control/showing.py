"""`scontrol show`."""

import os
import sys
import time
from collections.abc import Iterable
from pathlib import Path

from allotd.daemon.clients.slurm import times
from allotd.daemon.clients.slurm.api import Daemon
from allotd.daemon.clients.slurm.arguments import CLUSTER, SLURM_VERSION
from allotd.daemon.clients.slurm.display import blocks
from allotd.daemon.clients.slurm.display.job_fields import squeue_fields
from allotd.daemon.clients.slurm.jobs import lookup, states
from allotd.daemon.clients.slurm.messages import Failure, unsupported
from allotd.daemon.clients.slurm.partitions import all_nodes, all_partitions
from allotd.daemon.clients.slurm.submitting import attachments
from allotd.daemon.clients.slurm.submitting.nodes import read_hosts
from allotd.daemon.clients.slurm.submitting.request import GRACE_SECONDS
from allotd.events import hostlists, limits
from allotd.events.quoting import printable

_CONFIG = {
    "AccountingStorageType": "accounting_storage/slurmdbd",
    "ClusterName": CLUSTER,
    "GresTypes": "gpu",
    "KillWait": f"{GRACE_SECONDS} sec",
    "MaxArraySize": limits.JOB_TASKS,
    "MaxJobCount": limits.UNFINISHED_JOBS_PER_TOKEN,
    "MinJobAge": f"{states.SHOWN_SECONDS} sec",
    "MpiDefault": "pmi2",
    "SchedulerType": "allotd",
    "SelectType": "select/cons_tres",
    "SLURM_VERSION": SLURM_VERSION,
}


def show(words: list[str], *, one_line: bool) -> None:
    entity, _, attached = (words[0] if words else "").partition("=")
    entity, names = entity.lower(), [*filter(None, [attached]), *words[1:]]

    def means(name: str, shortest: int) -> bool:
        return len(entity) >= shortest and name.startswith(entity)

    if means("hostnames", 5):
        _show_hostnames(names)
    elif means("hostlistsorted", 5):
        hosts = [host for name in names for host in read_hosts(name)]
        print(
            hostlists.compress(hosts if len(entity) <= 8 else sorted(hosts, key=hostlists.natural))
        )
    elif means("configuration", 3):
        print(f"Configuration data as of {times.stamp(time.time())}")
        print(*(f"{name:<23} = {value}" for name, value in _CONFIG.items()), sep="\n")
    elif means("jobs", 1) or entity == "jobid":
        _print(_jobs(Daemon(), names), one_line, "No jobs in the system")
    elif means("nodes", 1) or entity == "nodename":
        _print(_nodes(Daemon(), names), one_line, "No nodes in the system")
    elif means("partitions", 1) or entity == "partitionname":
        _print(_partitions(Daemon(), names), one_line, "No partitions in the system")
    else:
        raise unsupported(f"scontrol show {entity}".strip())


def write_script(daemon: Daemon, job: str, file: str = "") -> None:
    record = next(lookup.named(daemon, lookup.read_ids([job]), ended=True), None)
    if not (script := record and attachments.script_of(daemon, record)):
        raise Failure(f"job script retrieval failed: there is none for job {job}")
    if file == "-":
        sys.stdout.buffer.write(script)
    else:
        Path(file := file or f"slurm-{job}.sh").write_bytes(script)
        print(f"batch script for job {job} written to {file}")


def _show_hostnames(names: list[str]) -> None:
    if not (lists := names or os.environ.get("SLURM_JOB_NODELIST", "").split()):
        raise Failure("host list is empty")
    print(*(host for text in lists for host in hostlists.expand(text)), sep="\n")


def _jobs(daemon: Daemon, names: list[str]) -> Iterable[blocks.Block]:
    fields = squeue_fields(lambda record: record.user(daemon.aliases))
    if not names:
        since = times.to_api(time.time() - states.SHOWN_SECONDS)
        found = lookup.records(daemon, daemon.jobs(since=since), ended=True)
        return (blocks.job_block(record, fields) for record in found)
    ids = lookup.read_ids(names)
    numbers = sorted({id.number for id in ids})
    jobs = {job["id"]: job for number in numbers for job in lookup.recent(daemon, number)}
    if records := list(lookup.named_among(daemon, jobs.values(), ids, ended=True)):
        return (blocks.job_block(record, fields) for record in records)
    raise Failure("slurm_load_jobs error: Invalid job id specified")


def _nodes(daemon: Daemon, names: list[str]) -> Iterable[blocks.Block]:
    nodes, wanted = all_nodes(daemon), {host for text in names for host in hostlists.expand(text)}
    member_of: dict[str, list[str]] = {node["id"]: [] for node in nodes}
    if unknown := wanted - member_of.keys():
        raise Failure(f"Node {min(unknown)} not found")
    for partition in all_partitions(daemon, nodes):
        for node in partition.nodes:
            member_of[node["id"]].append(partition.name)
    shown = (node for node in nodes if not wanted or node["id"] in wanted)
    return (blocks.node_block(node, member_of[node["id"]]) for node in shown)


def _partitions(daemon: Daemon, names: list[str]) -> Iterable[blocks.Block]:
    found = {each.name: each for each in all_partitions(daemon, all_nodes(daemon))}
    if unknown := set(names) - found.keys():
        raise Failure(f"Partition {min(unknown)} not found")
    return (blocks.partition_block(found[name]) for name in names or found)


def _print(found: Iterable[blocks.Block], one_line: bool, if_none: str) -> None:
    block = None
    for block in found:
        lines = (" ".join(f"{k}={value}" for k, value in line.items()) for line in block if line)
        print((" " if one_line else "\n   ").join(map(printable, lines)), end="\n" * (2 - one_line))
    if block is None:
        print(if_none)
