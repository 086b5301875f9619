"""The node table of `why` and forecasts. It is not the scheduler's, so no read sways a decision."""

from contextlib import closing

from allotd.api.backend import Backend
from allotd.projections.explain.why import Explainer
from allotd.projections.fit.live_table import LiveTable
from allotd.projections.state.cluster import State


class Explainers:
    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._table: LiveTable | None = None

    def of(self, state: State) -> Explainer:
        """Use it before the next `await`, when the live state may change."""
        if state is not self._backend.state:
            with closing(LiveTable(state)) as table:
                table.sync()
                return Explainer(table, state.recorded)
        return Explainer(self.live_table(), self._backend.now())

    def live_table(self) -> LiveTable:
        if self._table is None or self._table.is_wasteful:
            self.close()
            self._table = LiveTable(self._backend.state)
        self._table.sync()
        return self._table

    def close(self) -> None:
        if self._table is not None:
            self._table.close()
