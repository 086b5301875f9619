import pytest

from allotd.events.data import Decision
from allotd.events.vocabulary import TYPES
from allotd.projections.checks.permissions import DAEMON_ONLY
from allotd.projections.event_types import EVENT_TYPES


def test_every_type_of_event_has_a_row():
    assert set(EVENT_TYPES) == set(TYPES.values())


@pytest.mark.parametrize("kind", TYPES.values())
def test_what_callers_post_is_checked_and_what_the_daemon_decides_is_audited(kind):
    row = EVENT_TYPES[kind]
    assert (row.check is None) == (row.permission is DAEMON_ONLY)
    assert row.audits if issubclass(kind, Decision) else row.check
