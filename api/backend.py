"""What the API needs from the daemon."""

from collections.abc import Callable, Sequence
from typing import Any, Protocol

from allotd.events.as_of import AsOf
from allotd.events.decisions import TokenIssued
from allotd.events.envelope import Event
from allotd.events.log.checkpoint import Keyring
from allotd.events.log.store import Store
from allotd.events.log.tiles import Tiles
from allotd.events.record import Receipt, Record
from allotd.projections.projection import Projection


class Backend(Protocol):
    """The API reads `state` and `store`, and changes them only through `submit`."""

    on_timing: Callable[[str, float], None]
    """Told how long each `commit` and each scheduling `cycle` took."""

    @property
    def clock_lead(self) -> float:
        """How far the log's clock is ahead of the system's."""

    async def follow_clock(self) -> None: ...

    @property
    def scheduler_failures(self) -> int:
        """How often the scheduler has raised an error or made an illegal decision."""

    @property
    def state(self) -> Projection: ...

    @property
    def store(self) -> Store: ...

    @property
    def is_leader(self) -> bool:
        """This daemon writes the log."""

    @property
    def settled(self) -> bool:
        """The scheduler has seen this state, and has nothing to do now."""

    @property
    def listeners(self) -> list[Callable[[Sequence[Record[Any]], Sequence[bytes]], None]]:
        """Each is given a commit's records and their lines, once it is applied."""

    async def submit(
        self, events: Sequence[Event], principal: str, size: int, token: Record[TokenIssued] | None
    ) -> Receipt:
        """Log all of them durably, if `token` still allows it, or raise a `Refusal`.

        `size` is their size in bytes. Only the daemon's own events come with no token.
        """

    async def rehearse(
        self, event: Event, principal: str, token: Record[TokenIssued]
    ) -> Record[Any]:
        """The record that `submit` would log, or its `Refusal`."""

    def now(self) -> float:
        """The daemon's clock, to which agents correct their own."""

    def heartbeat(self, node: str) -> None: ...


class Past(Protocol):
    """Earlier states, and what proves the log."""

    keys: Keyring
    tiles: Tiles

    async def state(self, moment: AsOf, head: int) -> Projection:
        """The state at a moment of the first `head` records. It is shared, so only read it."""

    async def resolve(self, moment: AsOf, head: int) -> int:
        """The last `seq` that was known at the moment."""
