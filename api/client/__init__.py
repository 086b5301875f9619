"""A typed, async client. Importing it loads neither the server nor numpy."""

from allotd.api.client.client import Client
from allotd.api.client.proxies import IllegalChange, InstanceScheduled, NodeRegistered
from allotd.api.client.transport import Unreachable, route

__all__ = ["Client", "IllegalChange", "InstanceScheduled", "NodeRegistered", "Unreachable", "route"]
