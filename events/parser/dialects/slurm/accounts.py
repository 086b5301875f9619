"""The file of `sacctmgr dump`: accounts as queues, with their users, shares and limits."""

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

from msgspec.structs import replace

from allotd.events.commands import DEFAULT_QUEUE
from allotd.events.config import Budget, QueueConfig
from allotd.events.errors import Invalid
from allotd.events.parser.dialects.slurm import amounts
from allotd.events.parser.dialects.slurm.conf_lines import Settings
from allotd.events.parser.entries import Entry, Reading
from allotd.events.parser.text.source import Source
from allotd.events.quantities import NOTHING, Resources
from allotd.events.quoting import quoted
from allotd.events.slurm import values
from allotd.events.times import Duration
from allotd.events.users import check_user

START = re.compile(r"^[ \t]*(Cluster|Parent|QOS) +- +\S", re.IGNORECASE | re.MULTILINE)

_LINE = re.compile(r"(cluster|parent|account|user|qos)\s+-\s+(.+)", re.IGNORECASE)
_PART = re.compile(r"""(?:'[^']*'|"[^"]*"|[^:])+""")
_HARMLESS = re.compile(
    r"(description|organization|comment|(default)?wckeys?)=|(default)?qos=\+?normal$"
    r"|adminlevel=none$"
)
_ROOT = "root"
_FOR_EACH_USER: dict[str, tuple[str, Callable[[str], Any]]] = {
    "maxwalldurationperjob": ("max_time_limit", lambda text: Duration.of(values.seconds(text))),
    "maxjobs": ("user_max_jobs", values.count),
    "maxsubmitjobs": ("user_max_waiting", values.count),
}
"""Slurm hands these down from an account to its users and to the accounts below it."""
_DEEPEST = 14


@dataclass
class _Account:
    settings: Settings
    users: dict[str, Settings] = field(default_factory=dict)
    below: dict[str, "_Account"] = field(default_factory=dict)


def read_accounts(source: Source, reading: Reading) -> Iterator[Entry]:
    root, builder = _tree(source, reading), _Builder(reading)
    own = builder.handed_down(root.settings, {})
    root.settings.text("fairshare", "shares")
    root.settings.name_the_rest(reading, " of the cluster", _HARMLESS)
    known = {queue.name: queue for queue in reading.config.queues}
    # The users of root get the default queue. Only slurm.conf says whether others may use that.
    reading.root_users = tuple(root.users)
    default = builder.queue(DEFAULT_QUEUE, _Account(root.settings, root.users), own, known, 0)
    queues = [builder.queue(name, each, own, known, 0) for name, each in root.below.items()]
    before = known.get(DEFAULT_QUEUE) or QueueConfig(DEFAULT_QUEUE)
    merged = known | {DEFAULT_QUEUE: replace(default, submitters=before.submitters)}
    admins = tuple(dict.fromkeys((*reading.config.admins, *builder.admins)))
    merged |= {queue.name: queue for queue in queues}
    reading.config = replace(reading.config, queues=tuple(merged.values()), admins=admins)
    try:
        reading.config.check()
    except Invalid as error:
        raise source.error(error.detail) from None
    return iter(())


def _tree(source: Source, reading: Reading) -> _Account:
    accounts = {_ROOT: _Account(Settings([("cluster", "")], source.name, 1))}
    parent = accounts[_ROOT]
    parent.settings.text("cluster")
    for line, text in enumerate(map(str.strip, source.lines()), start=1):
        if not text or text.startswith("#"):
            continue
        if not (match := _LINE.fullmatch(text)) or not (parts := _PART.findall(match[2])):
            raise source.error(f"{quoted(text)} is not such as Account - 'name':Fairshare=1", line)
        kind, name = match[1].lower(), parts[0].strip("'\" ")
        pairs = [
            (key.strip(), value.strip("'\""))
            for key, _, value in (p.partition("=") for p in parts[1:])
        ]
        settings = Settings([(kind, name), *pairs], source.name, line)
        settings.text(kind)
        with settings.blamed(f"{kind} {quoted(name)}"):
            if kind == "cluster":
                accounts[_ROOT].settings = settings
            elif kind == "qos":
                settings.name_the_rest(reading, f" of QOS {name}", _HARMLESS)
            elif kind == "parent":
                if name.lower() not in accounts:
                    raise Invalid("no earlier line defines that account")
                parent = accounts[name.lower()]
            elif kind == "user":
                check_user("user", name)
                if parent.users.setdefault(name, settings) is not settings:
                    settings.name_the_rest(reading, f" of a further line for {name}", _HARMLESS)
            elif name.lower() in accounts:
                raise Invalid(f"it is already on line {accounts[name.lower()].settings.line}")
            else:
                accounts[name.lower()] = parent.below[name.lower()] = _Account(settings)
    return accounts[_ROOT]


class _Builder:
    def __init__(self, reading: Reading) -> None:
        self._reading = reading
        self.admins: list[str] = []

    def handed_down(self, settings: Settings, above: dict[str, Any]) -> dict[str, Any]:
        given = {ours: settings.take(key, parse) for key, (ours, parse) in _FOR_EACH_USER.items()}
        return above | {name: value for name, value in given.items() if value is not None}

    def queue(
        self,
        name: str,
        account: _Account,
        above: dict[str, Any],
        known: dict[str, QueueConfig],
        depth: int,
    ) -> QueueConfig:
        """A queue that exists keeps what Slurm has no word for."""
        settings, of = account.settings, f" of account {name}"
        if depth > _DEEPEST:
            with settings.blamed(f"account {name}"):
                raise Invalid(f"it is over {_DEEPEST} accounts deep")
        if "." in name:
            settings.warn(self._reading, f"the account {name} is renamed, as a dot parts queues")
        before = known.get(name := name.replace(".", "_")) or QueueConfig(name)
        own, children = self.handed_down(settings, above), {q.name: q for q in before.queues}
        below = [self.queue(n, each, own, children, depth + 1) for n, each in account.below.items()]
        shares = settings.text("fairshare", "shares").lower()
        if shares in ("parent", "2147483647"):
            settings.warn(self._reading, f"Fairshare=parent{of} becomes a weight of 1")
        with settings.blamed("Fairshare"):
            weight = 1 if shares in ("", "parent", "2147483647") else values.count(shares) or 1e-6
        minutes = self._tres(settings, "grptresmins", of, ("cpu", "gpu"))
        hours: dict[str, Any] = {
            f"{resource}_hours": count / 60 for resource, count in minutes.items()
        }
        people = {"submitters": None, "members": None}
        queue = replace(
            before,
            weight=weight,
            max=Resources.of(most) if (most := self._tres(settings, "grptres", of)) else NOTHING,
            budget=replace(before.budget or Budget(), **hours) if hours else None,
            queues=tuple((children | {each.name: each for each in below}).values()),
            **{**people, "members" if below else "submitters": tuple(account.users)},
            **self._of_users(name, account, own, below),
        )
        settings.name_the_rest(self._reading, of, _HARMLESS)
        return queue

    def _of_users(
        self, name: str, account: _Account, own: dict[str, Any], below: list[QueueConfig]
    ) -> dict[str, Any]:
        """A queue has one value of each limit for all its users, which binds those below it too."""
        limits = {user: self.handed_down(each, own) for user, each in account.users.items()}
        found: dict[str, Any] = {}
        for key, (ours, _) in _FOR_EACH_USER.items():
            asked = {each.get(ours) for each in limits.values()} or {
                None if below else own.get(ours)
            }
            found[ours] = next(iter(asked)) if len(asked) == 1 else own.get(ours)
            if found[ours] is not None and not _all_within(below, ours, found[ours]):
                found[ours] = None
            for user in (user for user in limits if limits[user].get(ours) != found[ours]):
                cause = f"{key} of {user} in account {name} is left out, as a queue has one for all"
                account.users[user].warn(self._reading, cause)
        found |= {"users": {}, "default_for": []}
        for user, settings in account.users.items():
            of = f" of {user} in account {name}"
            if most := self._tres(settings, "grptres", of):
                found["users"][user] = Resources.of(most)
            default = settings.text("defaultaccount").lower().replace(".", "_")
            found["default_for"] += [user] * (
                name == (DEFAULT_QUEUE if default == _ROOT else default)
            )
            if settings.left.get("adminlevel", ("", ""))[1].lower().startswith("admin"):
                del settings.left["adminlevel"]
                self.admins += [user] * (user != _ROOT)
            if settings.left.get("fairshare", ("", ""))[1] == "1":
                del settings.left["fairshare"]
            settings.name_the_rest(self._reading, of, _HARMLESS)
        return found | {"users": found["users"] or None, "default_for": tuple(found["default_for"])}

    def _tres(
        self,
        settings: Settings,
        key: str,
        of: str,
        kept: tuple[str, ...] = ("cpu", "memory", "gpu"),
    ) -> dict[str, int]:
        spelled, text = settings.left.pop(key, ("", ""))
        found = {}
        for item in filter(None, text.split(",")):
            resource = item.partition("=")[0].strip().lower()
            if (ours := {"mem": "memory", "gres/gpu": "gpu"}.get(resource, resource)) not in kept:
                settings.warn(
                    self._reading, f"{spelled}={item}{of} has no counterpart, and is left out"
                )
            elif not item.endswith("=-1"):
                with settings.blamed(spelled):
                    found[ours] = amounts.tres(item)[ours]
        return found


def _all_within(queues: Iterable[QueueConfig], limit: str, most: float) -> bool:
    for queue in queues:
        if (own := getattr(queue, limit)) is not None:
            if own > most:
                return False
        elif queue.listed or not _all_within(queue.queues, limit, most):
            return False
    return True
