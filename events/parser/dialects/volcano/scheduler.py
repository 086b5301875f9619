"""The actions and plugins in `volcano-scheduler.conf`."""

from collections.abc import Iterator
from typing import get_args

from msgspec.structs import replace

from allotd.events.config import ActionName
from allotd.events.data import Strict
from allotd.events.decisions import SharingRule
from allotd.events.kubernetes.objects import Object
from allotd.events.parser.dialects.settings import name_the_rest
from allotd.events.parser.entries import Entry, Reading
from allotd.events.parser.text.documents import Document
from allotd.events.quoting import quoted

_OTHER_ACTIONS = ("shuffle", "gangpreempt", "gangreclaim")
# Neither action is in Volcano's default config, so an admin who lists one asks for its evictions.
_EVICTS_FOR: dict[str, tuple[SharingRule, ...]] = {
    "preempt": ("priority",),
    "reclaim": ("guarantee", "fair_share"),
}
_BUILT_IN_PLUGINS = (
    "priority",
    "gang",
    "drf",
    "predicates",
    "proportion",
    "capacity",
    "overcommit",
)


class _Plugin(Object, frozen=True):
    name: str


class _Tier(Strict, frozen=True):
    plugins: tuple[_Plugin, ...] = ()


class _SchedulerConfig(Object, frozen=True):
    actions: str | None = None
    tiers: tuple[_Tier, ...] = ()


def read_scheduler_config(document: Document, reading: Reading) -> Iterator[Entry]:
    given, config = document.read(_SchedulerConfig), reading.config
    if given.actions is not None:
        actions = []
        for action in filter(None, map(str.strip, given.actions.split(","))):
            if action in _OTHER_ACTIONS:
                cause = f"the action `{action}` has no counterpart, and is left out"
                reading.warn(cause, document.file, document.line_of("actions"))
            elif action not in get_args(ActionName):
                raise document.error(f"Volcano has no action {quoted(action)}", "actions")
            elif action not in actions:
                actions.append(action)
        rules = tuple(rule for action in actions for rule in _EVICTS_FOR.get(action, ()))
        config = replace(config, actions=tuple(actions), evict_for=rules or config.evict_for)
    for level, tier in enumerate(given.tiers):
        for position, plugin in enumerate(tier.plugins):
            at = ("tiers", level, "plugins", position)
            if plugin.name == "binpack":
                config = replace(config, placement="binpack")
            elif plugin.name not in _BUILT_IN_PLUGINS:
                cause = f"the plugin `{plugin.name}` has no counterpart, and is left out"
                reading.warn(cause, document.file, document.line_of(*at))
            owner = f"the plugin {plugin.name}"
            name_the_rest(document, reading, {"name", "arguments"}, *at, of=owner)
            name_the_rest(document, reading, (), *at, "arguments", of=owner)
    name_the_rest(document, reading, {"actions", "tiers"})
    reading.config = config
    return iter(())
