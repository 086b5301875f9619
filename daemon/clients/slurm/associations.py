"""Queues and who may use them, as Slurm's accounts and associations."""

import math
from collections.abc import Iterator
from typing import NamedTuple

from allotd.daemon.clients.slurm import answers
from allotd.daemon.clients.slurm.api import Daemon
from allotd.daemon.clients.slurm.partitions import account_of, listed_in, time_limits, walk


class Association(NamedTuple):
    """An account, or a `user` in it."""

    queue: answers.Queue
    config: answers.QueueConfig
    max_time: float
    user: str = ""
    default_account: str = ""
    is_admin: bool = False

    @property
    def account(self) -> str:
        return account_of(self.queue["name"])

    @property
    def limits(self) -> answers.Amounts:
        if not self.user:
            return self.queue["max"]
        return self.config.get("user_max", {}) | self.config.get("users", {}).get(self.user, {})

    @property
    def budget_minutes(self) -> dict[str, int]:
        budget = None if self.user else self.queue["budget"]
        balances = {"cpu": budget["cpu"], "gres/gpu": budget["gpu"]} if budget else {}
        return {name: math.floor(each["hours"] * 60) for name, each in balances.items() if each}


def associations(daemon: Daemon, users: list[str]) -> Iterator[Association]:
    """Each account, followed by these `users` of it, or else by all who are known.

    While no queue lists anyone, no user has an association, which tools take for no check.
    """
    config = daemon.config()
    configs = dict(walk(config))
    is_checked = any(listed_in(each) is not None for each in configs.values())
    people = _names_of(daemon, configs, users) if is_checked else {}
    members: dict[str, list[str]] = {}
    defaults, admins = dict[str, str](), set(daemon.admins())
    queues = {queue["name"]: queue for queue in daemon.queues()}
    allowed = {path: _lists_over(configs, path) for path in queues}
    for user, names in people.items():
        own = [path for path, lists in allowed.items() if not any(map(names.isdisjoint, lists))]
        for path in own:
            members.setdefault(path, []).append(user)
        ranked = (
            (not names.isdisjoint(configs.get(p, {}).get("default_for", ())), bool(allowed[p]))
            for p in own
        )
        best = max(zip(ranked, own, strict=True), key=lambda pair: pair[0], default=((), ""))
        defaults[user] = account_of(best[1])
    for path, queue in queues.items():
        account = Association(queue, configs.get(path, {}), time_limits(config, path)[1])
        yield account
        for user in members.get(path, ()):
            is_admin = not admins.isdisjoint(people[user])
            yield account._replace(user=user, default_account=defaults[user], is_admin=is_admin)


def _lists_over(configs: dict[str, answers.QueueConfig], path: str) -> list[set[str]]:
    """The lists that someone must be on, to use a queue."""
    lists = [listed_in(configs.get(path, {}))]
    while path := path.rpartition(".")[0]:
        lists.append(configs[path].get("submitters"))
    return [set(each) for each in lists if each is not None and "*" not in each]


def _names_of(
    daemon: Daemon, configs: dict[str, answers.QueueConfig], users: list[str]
) -> dict[str, set[str]]:
    """For each user, the entries of a list that stand for them."""
    listed = (name for each in configs.values() for name in listed_in(each) or ())
    found = {name: {name} for name in (*listed, *users) if name[:1] not in "@*"}
    groups = [(name, [group]) for group, names in daemon.groups().items() for name in names]
    for name, own in (*groups, *((user["name"], user["groups"]) for user in daemon.users())):
        found.setdefault(name, {name}).update(f"@{group}" for group in own)
    return {name: found[name] for name in sorted(users or found)}
