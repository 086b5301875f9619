from allotd.events import limits
from allotd.events.decisions import EDITION
from allotd.events.facts import AGENT_PROTOCOL
from allotd.projections.audit import constraints
from allotd.projections.editions import AUDITS_BY_EDITION, Bounds, Since, audit_name
from allotd.projections.event_types import EVENT_TYPES


def constants(table):
    return {name: value for name, value in vars(table).items() if name.isupper()}


def test_every_audit_has_one_edition():
    used = {audit for row in EVENT_TYPES.values() for audit in row.audits}
    used |= {*constraints.OF_NODES, *constraints.OF_GANGS}
    listed = [name for names in AUDITS_BY_EDITION.values() for name in names]
    assert sorted(listed) == sorted(map(audit_name, used))


def test_no_rule_waits_for_an_edition_that_is_not_written():
    assert max(*AUDITS_BY_EDITION, *constants(Since).values()) == EDITION


def test_the_daemon_works_by_the_bounds_that_it_is_audited_by():
    live = vars(limits) | {"AGENT_PROTOCOL": AGENT_PROTOCOL}
    assert constants(Bounds) == {name: live[name] for name in constants(Bounds)}
