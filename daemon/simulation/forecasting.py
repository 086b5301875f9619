"""The forecast that each job would have been given as it was submitted."""

from typing import Any

from allotd.events.commands import JobSubmitted
from allotd.events.decisions import JobPlaced
from allotd.events.record import Record
from allotd.projections.fit.live_table import LiveTable
from allotd.projections.forecast.outlook import look_ahead
from allotd.projections.forecast.track_record import Times, TrackRecord
from allotd.projections.state.cluster import State
from allotd.projections.state.jobs import Job

# Every arrival that waits takes a forecast, so each gets less than the daemon's.
_MOST_EFFORT = 2000


class Forecaster:
    """It sees only the state, and so no run time that has yet to happen."""

    def __init__(self, state: State) -> None:
        self.forecasts: dict[str, Times] = {}
        self._state, self._table, self._track_record = state, LiveTable(state), TrackRecord()
        self._waiting: dict[str, Job] = {}
        self._new: dict[str, None] = {}

    def note(self, record: Record[Any]) -> None:
        """Is shown each record, once it is applied."""
        if isinstance(record.data, JobSubmitted):
            self._waiting[record.subject] = self._state.jobs[record.subject]
            self._new[record.subject] = None
        elif isinstance(record.data, JobPlaced):
            self._track_record.judge(record.subject, record.time)
            if record.subject in self._new:
                del self._new[record.subject]
                self.forecasts[record.subject] = Times(record.time, record.time)

    def look(self, now: float) -> None:
        """Call it once the scheduler has come to rest."""
        if not self._new:
            return
        self._table.sync()
        self._waiting = {id: job for id, job in self._waiting.items() if not job.outcome}
        record, new, self._new = self._track_record, self._new, {}
        outlook = look_ahead(
            self._table,
            now,
            self._waiting.values(),
            only=new,
            cautious=record.needs_caution,
            most_effort=_MOST_EFFORT,
        )
        for id in new:
            record.note(outlook, self._state.jobs[id])
            if id in record.first:
                self.forecasts[id] = record.first[id][1]
