"""`sshare`, over the queues."""

from collections import Counter
from collections.abc import Callable, Iterator
from typing import NamedTuple

from allotd.daemon.clients.slurm import amounts
from allotd.daemon.clients.slurm.api import Daemon
from allotd.daemon.clients.slurm.arguments import CLUSTER, Command, layered
from allotd.daemon.clients.slurm.associations import Association, associations
from allotd.daemon.clients.slurm.display import tables
from allotd.events.slurm.options import Options, flags

COMMAND = Command(
    "sshare [OPTIONS]",
    flags(
        """A,accounts= a,all M,clusters= o,format= h,help l,long n,noheader p,parsable P,parsable2
        u,users= U,Users""",
        ignored="m,partition",
    ),
    anywhere=True,
)


class Share(NamedTuple):
    """`deserved` and `used` are parts of what its parent has. `hours` are by resource."""

    of: Association
    indent: int
    deserved: float
    used: float
    hours: Counter[str]


def _minutes_used(row: Share) -> str:
    """Where there is a budget, they count from the start of its period."""
    budget, hours = None if row.of.user else row.of.queue["budget"], dict(row.hours)
    for name, balance in (("cpu", budget["cpu"]), ("gpu", budget["gpu"])) if budget else ():
        hours[name] = balance["used"] if balance else hours.get(name, 0)  # type: ignore[assignment]
    return amounts.listed(
        {"cpu": int(hours.get("cpu", 0) * 60), "gres/gpu": int(hours.get("gpu", 0) * 60)}
    )


_FIELDS: dict[str, tuple[int, Callable[[Share], object]]] = {
    "Account": (-20, lambda row: " " * row.indent + row.of.account),
    "User": (10, lambda row: row.of.user),
    "Cluster": (10, lambda _: CLUSTER),
    "RawShares": (10, lambda row: 1 if row.of.user else f"{row.of.queue['weight']:g}"),
    "NormShares": (11, lambda row: f"{row.deserved:.6f}"),
    "RawUsage": (11, lambda row: int(row.hours["cpu"] * 3600)),
    "NormUsage": (11, lambda row: "" if row.of.user else f"{row.of.queue['past_use']:.6f}"),
    "EffectvUsage": (13, lambda row: f"{row.used:.6f}"),
    "FairShare": (10, lambda row: f"{2 ** -(row.used / row.deserved):.6f}"),
    "LevelFS": (10, lambda row: f"{row.deserved / row.used:.6f}" if row.used else "inf"),
    "GrpTRESMins": (30, lambda row: amounts.listed(row.of.budget_minutes)),
    "GrpTRESRaw": (30, _minutes_used),
}
_TABLE = tables.Table(_FIELDS, "Partition:12 ID:6 TRESRunMins:30")
_PLAIN = "Account,User,RawShares,NormShares,RawUsage,EffectvUsage,FairShare"
_LONG = "Account,User,RawShares,NormShares,RawUsage,NormUsage,EffectvUsage,FairShare,LevelFS"
_LONG += ",GrpTRESMins,TRESRunMins"


def run(words: list[str]) -> int:
    options = layered(COMMAND.read(words)[0])
    form = _TABLE.format(options, _LONG if "long" in options else _PLAIN)
    tables.show(options, form, _shares(Daemon(), options))
    return 0


def _shares(daemon: Daemon, options: Options) -> Iterator[Share]:
    rows = list(associations(daemon, []))
    past_use = {user["name"]: user["past_use"] for user in daemon.users()}
    hours: dict[tuple[str, str], Counter[str]] = {}
    for item in daemon.usage():
        used, path = {"cpu": item["cpu_hours"], "gpu": item["gpu_hours"]}, item["queue"] or ""
        hours.setdefault((path, item["user"] or "?"), Counter()).update(used)
        while path:
            hours.setdefault((path, ""), Counter()).update(used)
            path = path.rpartition(".")[0]

    def rivals(row: Association) -> object:
        return (row.queue["name"],) if row.user else row.queue["parent"]

    def standing(row: Association) -> dict[str, float]:
        if row.user:
            return {"weight": 1, "use": past_use.get(row.user, 0)}
        return {"weight": row.queue["weight"], "use": row.queue["past_use"]}

    totals: dict[object, Counter[str]] = {}
    for row in rows:
        totals.setdefault(rivals(row), Counter()).update(standing(row))
    me = daemon.aliases.get(daemon.account, daemon.account)
    users, accounts = options.listed("users") or [me], options.listed("accounts")
    for row in rows:
        is_shown = "all" in options or row.user in users if row.user else "Users" not in options
        if is_shown and (not accounts or row.account in accounts):
            own, total, path = standing(row), totals[rivals(row)], row.queue["name"]
            indent = 0 if "Users" in options else path.count(".") + bool(row.user)
            parts = own["weight"] / total["weight"], own["use"] / (total["use"] or 1)
            yield Share(row, indent, *parts, hours.get((path, row.user), Counter()))
