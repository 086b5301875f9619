"""A typed, async client. Each name is loaded when it is first used, so that commands start fast."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from allotd.api.client.client import Client
    from allotd.api.client.proxies import IllegalChange, InstanceScheduled, NodeRegistered
    from allotd.api.client.transport import Unreachable, route

__all__ = ["Client", "IllegalChange", "InstanceScheduled", "NodeRegistered", "Unreachable", "route"]

_MODULES = {"Client": "client", "Unreachable": "transport", "route": "transport"}


def __getattr__(name: str) -> object:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES.get(name, 'proxies')}"), name)
