"""Shared queues in which one submitter can take everything from the others, and keep it."""

import math
from collections.abc import Iterator, Mapping

from allotd.events.config import Config
from allotd.events.decisions import TokenIssued
from allotd.events.record import Record
from allotd.projections.state.queues import Queue, build_queues

Tokens = Mapping[str, Record[TokenIssued]]

_QUEUES_NAMED = 5


def warnings_on_joining(queues: dict[str, Queue], tokens: Tokens, token: str) -> list[str]:
    """Warnings about the open queues that this token shares with another user's."""
    shared = _shared(queues, tokens)
    return _describe([queue.path for queue, users in shared if token in users and _is_open(queue)])


def warnings_on_reconfiguring(before: Config, after: Config, tokens: Tokens) -> list[str]:
    """Warnings about the queues that the new config makes both shared and open."""
    old, new = (
        {queue.path for queue, _ in _shared(build_queues(config), tokens) if _is_open(queue)}
        for config in (before, after)
    )
    return _describe(sorted(new - old))


def _shared(queues: dict[str, Queue], tokens: Tokens) -> Iterator[tuple[Queue, set[str]]]:
    """Each queue that two or more users may submit to, with their tokens. Admins do not count."""
    accounts = {
        name: token.data.user or name
        for name, token in tokens.items()
        if token.data.role == "submitter"
    }
    known_as: dict[str, set[str]] = {}
    for name, account in accounts.items():
        for alias in (name, account):
            known_as.setdefault(alias, set()).add(name)
    allowed: dict[Queue | None, set[str]] = {None: set(accounts)}
    for queue in queues.values():
        names, listed = allowed[queue.parent], queue.spec.submitters
        if listed is not None and "*" not in listed:
            names = names & {name for alias in listed for name in known_as.get(alias, ())}
        allowed[queue] = names
        users = map(accounts.get, names)
        first = next(users, None)
        if any(user != first for user in users):
            yield queue, names


def _is_open(queue: Queue) -> bool:
    specs = [ancestor.spec for ancestor in queue.lineage()]
    capped = any(spec.non_preemptible_max or spec.user_max for spec in specs)
    return not capped and queue.longest_time_limit == math.inf


def _describe(paths: list[str]) -> list[str]:
    named = ", ".join(paths[:_QUEUES_NAMED])
    if len(paths) > _QUEUES_NAMED:
        named += f" and {len(paths) - _QUEUES_NAMED} more"
    which = f"the queue {named}" if len(paths) == 1 else f"each of the queues {named}"
    warning = (
        f"{which} is shared, and any of its submitters can fill it with work that can never be "
        "evicted. Set its `non_preemptible_max` in the config"
    )
    return [warning] if paths else []
