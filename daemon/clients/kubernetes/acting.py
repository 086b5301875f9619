"""What binding and evicting both need."""

import asyncio

from allotd.daemon.clients.kubernetes.announcing import Announcer
from allotd.daemon.clients.kubernetes.api import Api
from allotd.daemon.clients.kubernetes.reconciler import Reconciler


class Actor:
    """It carries out decisions in the background, up to `AT_ONCE` of them at a time."""

    AT_ONCE: int

    def __init__(
        self, api: Api, reconciler: Reconciler, announcer: Announcer, tasks: asyncio.TaskGroup
    ) -> None:
        self._api, self._reconciler, self._announcer = api, reconciler, announcer
        self._spawn, self._turns = tasks.create_task, asyncio.Semaphore(self.AT_ONCE)
