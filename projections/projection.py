"""The state as a fold of the log."""

from typing import Any

from allotd.events import decisions
from allotd.events.record import Applied, Record
from allotd.projections.event_types import EVENT_TYPES
from allotd.projections.folds import nodes
from allotd.projections.history.trend import Trend
from allotd.projections.state.cluster import State


class Projection(State):
    """A state that records can be applied to. Code that only reads takes a `State`."""

    def __init__(self) -> None:
        super().__init__()
        self.trend = Trend()
        self.set_back: list[tuple[int, float]] = []
        """The `seq` and time of each record that set the clock back."""

    def apply(self, record: Record[Any]) -> Applied:
        if record.recorded >= self.trend.due:
            self.trend.advance(self, record.recorded)
        elif record.recorded < self.recorded and isinstance(record.data, decisions.ClockStepped):
            self.trend = Trend(began=record.recorded)
            self.set_back.append((record.seq, record.recorded))
        self.seq, self.recorded = record.seq, record.recorded
        for id, removal in record.archived.nodes.items() if record.archived else ():
            if id not in self.nodes:
                nodes.restore_archived(self, id, removal, record)
        return EVENT_TYPES[type(record.data)].fold(self, record)
