"""What a simulation is given: all that does not depend on the scheduler."""

import math
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from allotd.events.data import Data
from allotd.events.facts import Outcome
from allotd.events.record import Record

SOURCE = "simulation"
BEFORE_ALL = -math.inf


class TimedRecord(NamedTuple):
    """A record to be applied `at` a time. It gets a new `seq` then."""

    at: float
    record: Record[Any]


def step(at: float, subject: str, data: Data) -> TimedRecord:
    return TimedRecord(at, Record(0, "", SOURCE, subject, max(at, 0), 0, SOURCE, data))


class Run(NamedTuple):
    """How an attempt goes if it is left alone. One that never ends takes infinite `seconds`."""

    seconds: float
    outcome: Outcome = "succeeded"


FOR_EVER = Run(math.inf)


class Script(NamedTuple):
    """How a job's tasks go: each attempt of a group's task by its index, or else the `usual`."""

    usual: Run
    attempts: dict[tuple[str, int], list[Run]] | None = None

    def run(self, task: str, index: int, failures: int) -> Run:
        runs = self.attempts.get((task, index), ()) if self.attempts else ()
        return runs[failures] if failures < len(runs) else self.usual


@dataclass
class Workload:
    work: list[TimedRecord] = field(default_factory=list)
    """Jobs, commands about them, and the tokens that say whose they are."""
    scripts: dict[str, Script] = field(default_factory=dict)
    cluster: list[TimedRecord] = field(default_factory=list)
    """Nodes, the events about them, and the foreign allocations on them."""
    configs: list[TimedRecord] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    """What had to be assumed."""
