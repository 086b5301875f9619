"""No id is given twice, whatever the log has lost in between."""

from allotd.events.commands import JobSubmitted
from allotd.events.decisions import JobPlaced
from allotd.projections.views.entities import job_view
from tests.faults.broken import Broken


class IdWatch:
    """It remembers the lost records too, as users, files and agents do."""

    def __init__(self):
        self._given = {}

    def stored(self, record, state):
        """Call it once the record is applied."""
        for kind, id in _given_by(record, state):
            first = self._given.setdefault((kind, id), record)
            if first is not record:
                both = f"to {first.subject} and then to {record.subject}"
                raise Broken(f"the same {kind} is given twice: {id}, {both}")


def _given_by(record, state):
    if isinstance(record.data, JobSubmitted) and state.jobs[record.subject].submission is record:
        yield "job number", job_view(state, state.jobs[record.subject]).number
    elif isinstance(record.data, JobPlaced):
        yield from (("allocation id", each.id) for each in record.data.allocations)
