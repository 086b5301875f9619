"""The client for streams into tasks. Commands that need none never import it, and start sooner."""

from allotd.api.client import Client
from allotd.api.client.concurrent import ConcurrentTransport
from allotd.daemon.clients.slurm.api import Daemon


def client_of(daemon: Daemon) -> Client:
    return Client.over(ConcurrentTransport(daemon.credentials, timeout=10, patience=30))
