"""`sacctmgr show`, over the queues. It changes nothing."""

import math
from collections.abc import Callable

from allotd.daemon.clients.slurm import amounts, times
from allotd.daemon.clients.slurm.api import Daemon
from allotd.daemon.clients.slurm.arguments import CLUSTER, Command, layered
from allotd.daemon.clients.slurm.associations import Association, associations
from allotd.daemon.clients.slurm.display import tables
from allotd.daemon.clients.slurm.messages import unsupported
from allotd.daemon.clients.slurm.partitions import account_of
from allotd.events.slurm.options import Options, flags

COMMAND = Command(
    "sacctmgr [OPTIONS] show account|assoc|cluster|qos|user [withassoc] [where ...] [format=...]",
    flags(
        "h,help n,noheader s,associations p,parsable P,parsable2",
        ignored="i,immediate Q,quiet r,readonly",
    ),
    anywhere=True,
)

_EMPTY = """Partition Priority GrpJobs:7 GrpSubmit:9 GrpWall:11 MaxTRES:13 MaxTRESPerNode:14
    MaxTRESMins:13 GrpTRESRunMins:13 MaxNodes:8 MaxCPUs:8 MaxCPUMins:11 GrpNodes:8 GrpCPUs:8
    GrpMem:7 GrpCPUMins:11 MaxTRESPU|MaxTRESPerUser:13 MaxJobsPU|MaxJobsPerUser:9 MaxTRESPA:13
    MinTRES:13 MaxSubmitPU|MaxSubmitJobsPerUser:11 Flags:40 Preempt PreemptMode:11 GraceTime
    UsageFactor:11"""
_FIELDS: dict[str, tuple[int, Callable[[Association], object]]] = {
    "Cluster": (10, lambda _: CLUSTER),
    "Account|Acct": (10, lambda row: row.account),
    "User": (10, lambda row: row.user),
    "Descr|Description": (20, lambda row: row.queue["name"]),
    "Org|Organization": (20, lambda row: row.queue["name"].partition(".")[0]),
    "ParentName": (10, lambda row: "" if row.user else account_of(row.queue["parent"] or "root")),
    "Def Acct|DefaultAccount": (10, lambda row: row.default_account),
    "Admin|AdminLevel": (9, lambda row: "Administrator" if row.is_admin else "None"),
    "Share|Shares|FairShare": (9, lambda row: 1 if row.user else f"{row.queue['weight']:g}"),
    "GrpTRES": (13, lambda row: ",".join(sorted(amounts.tres(row.limits, billed=False)))),
    "GrpTRESMins": (13, lambda row: amounts.listed(row.budget_minutes)),
    "MaxJobs": (7, lambda row: row.config.get("user_max_jobs", "")),
    "MaxSubmit|MaxSubmitJobs": (9, lambda row: row.config.get("user_max_waiting", "")),
    "MaxWall|MaxWallDurationPerJob": (
        11,
        lambda row: times.duration(row.max_time) * (row.max_time < math.inf),
    ),
    "QOS|QOSLevel": (20, lambda _: "normal"),
    "Def QOS|DefaultQOS": (9, lambda _: ""),
}
_LIMITS = "Share,Priority,GrpJobs,GrpTRES,GrpSubmit,GrpWall,GrpTRESMins,MaxJobs,MaxTRES"
_LIMITS += ",MaxTRESPerNode,MaxSubmit,MaxWall,MaxTRESMins,QOS,DefQOS,GrpTRESRunMins"
_ENTITIES = {
    "accounts": ("Account", "Account,Descr,Org", "Cluster,ParentName,User"),
    "associations": ("Account", f"Cluster,Account,User,Partition,{_LIMITS}", ""),
    "users": ("User", "User,DefAcct,Admin", "Cluster,Account,Partition"),
    "clusters": ("Cluster", "Cluster", ""),
    "qos": ("QOS", "Name,Priority,MaxWall", ""),
}
"""Each has the field that names it, its columns, and those that `withassoc` adds before limits."""


def run(words: list[str]) -> int:
    found, others = COMMAND.read(words)
    verb, given, *rest = [*others, "", ""]
    if verb.lower() not in ("list", "show"):
        raise unsupported(f"sacctmgr {verb}".strip(), "queues and limits are in `allotd config`")
    entity = next((name for name in _ENTITIES if given and name.startswith(given.lower())), None)
    if entity is None:
        raise unsupported(f"sacctmgr show {given}".strip(), f"use {', '.join(_ENTITIES)}")
    options = Options([*layered(found).given, *(_condition(word, entity) for word in rest if word)])
    key, columns, more = _ENTITIES[entity]
    is_whole = entity == "associations" or bool(more and "associations" in options)
    table = tables.Table(
        {**_FIELDS, "Name": _FIELDS[next(n for n in _FIELDS if n.startswith(key))]}, _EMPTY
    )
    form = table.format(options, f"{columns},{more},{_LIMITS}" if more and is_whole else columns)
    users, accounts = options.listed("user"), [name.lower() for name in options.listed("account")]
    rows = [
        row
        for row in associations(Daemon(), users)
        if (row.user or not (users or entity == "users"))
        and (not accounts or row.account.lower() in accounts)
    ]
    if entity in ("clusters", "qos"):
        rows = [row._replace(max_time=math.inf, config={}) for row in rows[:1]]
    elif not is_whole:
        rows = list(
            {row.user if entity == "users" else row.queue["name"]: row for row in rows}.values()
        )
    tables.show(
        options, form, sorted(rows, key=lambda row: row.user) if entity == "users" else rows
    )
    return 0


def _condition(word: str, entity: str) -> tuple[str, str]:
    """A bare word is a name, unless it is one of Slurm's switches."""
    name, has_value, value = word.partition("=")
    name, own = name.lower(), {"users": "user", "accounts": "account"}.get(entity, "")
    if not has_value:
        if name.startswith("withass"):
            return "associations", ""
        return ("", "") if name in ("where", "tree", "withcoord", "wolimits") else (own, word)
    known = (each for each in ("format", "user", "account") if f"{each}s".startswith(name))
    return own if name.startswith("name") else next(known, ""), value
