"""The accounts of a task's steps."""

from typing import Annotated

from msgspec import Meta

from allotd.events.data import Command, Count, Name
from allotd.events.facts import Measure
from allotd.events.times import Time

Text = Annotated[str, Meta(max_length=4096)]


class StepReported(Command, frozen=True):
    """What a job says of one of its steps, under its first task. A later one with the same `step`
    and `started` takes its place.

    `nodes` is a host list. `cpu_seconds` is of all its tasks, and `peak_memory` of the largest.
    """

    TYPE = "allocation.step"
    ABOUT = "allocation"

    step: Count
    name: Name
    started: Time
    command: Text = ""
    nodes: str = ""
    tasks: Count = 1
    cpus: Count = 0
    gpus: Count = 0
    ended: Time | None = None
    exit_code: Annotated[int, Meta(ge=0, lt=256)] = 0
    signal: Annotated[int, Meta(ge=0, lt=128)] = 0
    out_of_memory: bool = False
    cpu_seconds: Measure | None = None
    peak_memory: Measure | None = None

    @property
    def status(self) -> int:
        return self.exit_code << 8 | self.signal
