import random
from contextlib import closing
from itertools import permutations

import pytest
from msgspec.structs import replace

from allotd.api.queries.index.tables import Tables
from allotd.api.queries.index.usage import sum_usage
from allotd.events.times import to_datetime
from allotd.projections.history.usage import Hours, Question, UsageRow
from allotd.projections.projection import Projection
from allotd.projections.state.ledger import REPORTS_KEPT
from tests.support.records import (
    HOUR,
    MIDNIGHT,
    archived,
    at,
    ended,
    logged,
    placed,
    registered,
    reported,
    submitted,
)


def question_about(records, since=None, until=24, by=("job",), **filters):
    start = None if since is None else to_datetime(MIDNIGHT + since * HOUR)
    return Question(len(records), start, to_datetime(MIDNIGHT + until * HOUR), by, **filters)


def measure(events, is_archived=False, **question):
    """The report, which must be the same however the index is fed, and agree with the ledger."""
    records, views = logged(events), []
    for step in (len(records), 1 + len(records) % 3):
        with closing(Tables(None)) as tables:
            for start in range(0, len(records), step):
                tables.apply(records[start : start + step], start + step, b"")
            views.append(sum_usage(tables.select, question_about(records, **question)))
            whole = sum_usage(tables.select, question_about(records, until=99, by=("queue",)))
    assert views[0] == views[1]
    if not is_archived:
        reported = {row.queue: row.cpu_hours for row in whole.items if row.queue and row.cpu_hours}
        assert booked(records, MIDNIGHT + 99 * HOUR) == pytest.approx(reported, abs=1e-6)
    return views[0]


def booked(records, now):
    """CPU hours in the ledger, by each queue that has jobs of its own."""
    state = Projection()
    for record in records:
        state.apply(record)
    used = {path: each.used(0, now).get("cpu", 0) for path, each in state.ledger.queues.items()}
    for path in sorted(used):
        if parent := path.rpartition(".")[0]:
            used[parent] -= used[path]
    return {path: units / 3.6e12 for path, units in used.items() if units}


def in_every_order(before, facts, **question):
    """The one answer that all orders of the facts give."""
    first, *others = (measure([*before, *order], **question) for order in permutations(facts))
    assert all(other == first for other in others)
    return first


N1 = registered(0, "n1")
RUNNING = [N1, submitted(0, "j"), placed(1, "j", {"a": "n1"}, cpu=2)]

TEAM = [
    N1,
    at(0, "token.issued", "laptop", role="submitter", sha256="0", user="ada"),
    submitted(0, "train", queue="ml.vision", principal="laptop"),
    submitted(0, "tune", queue="ml", principal="laptop"),
    submitted(0, "etl", queue="mlops", principal="bob"),
    placed(1, "train", {"t0": "n1", "t1": "n1"}, cpu=4, memory="16Gi", gpu=1),
    placed(2, "tune", {"u": "n1"}, cpu="500m", memory="512Mi", gpu=0.25),
    placed(2, "etl", {"e": "n1"}, cpu=3),
    reported(0, "backup", "n1", cpu=1),
    *(ended(4, "t0"), ended(3.5, "t1"), ended(10, "u"), ended(2.5, "e", "failed")),
]


def test_hours_are_size_times_time():
    view = measure(TEAM)
    assert view.items == [
        UsageRow(4, 4, 2, "ml", "ada", "tune"),
        UsageRow(22, 88, 5.5, "ml.vision", "ada", "train"),
        UsageRow(1.5, 0, 0, "mlops", "bob", "etl"),
    ]
    assert (view.total, view.foreign) == (Hours(27.5, 92, 7.5), Hours(24, 0, 0))


def test_grouping_and_filters():
    assert measure(TEAM, by=("user",)).items == [
        UsageRow(26, 92, 7.5, None, "ada", None),
        UsageRow(1.5, 0, 0, None, "bob", None),
    ]
    below = measure(TEAM, by=("queue",), queue="ml")
    assert [(row.queue, row.cpu_hours) for row in below.items] == [("ml", 4), ("ml.vision", 22)]
    assert measure(TEAM, user="bob").total == Hours(1.5, 0, 0)


def test_periods_add_up():
    early, late = measure(TEAM, until=3), measure(TEAM, since=3)
    assert (early.total, late.total) == (Hours(18, 64.5, 4.25), Hours(9.5, 27.5, 3.25))
    assert [row.job for row in late.items] == ["tune", "train"]


@pytest.mark.parametrize(
    ("facts", "hours"),
    [
        pytest.param([], 2 * 23, id="still running"),
        pytest.param([ended(5, "a"), ended(9, "a", "failed")], 2 * 4, id="the first end is final"),
        pytest.param([ended(0.5, "a")], 0, id="an end before the start"),
        pytest.param(
            [reported(2, "a", "n1", cpu=8), reported(4, "a", "n1", cpu=1), ended(7, "a")],
            2 * 1 + 8 * 2 + 1 * 3,
            id="resizes",
        ),
        pytest.param(
            [reported(0.5, "a", "n1", cpu=4), ended(2, "a")], 4 * 1.5, id="a report outranks"
        ),
        pytest.param(
            [reported(6, "a", "n1", cpu=9), ended(3, "a")], 2 * 2, id="a report after the end"
        ),
        pytest.param([at(3, "node.removed", "n1"), ended(9, "a")], 2 * 2, id="a removal"),
        pytest.param(
            [at(3, "node.removed", "n1"), registered(4, "n1"), ended(9, "a")],
            2 * 2,
            id="a new node inherits nothing",
        ),
        pytest.param(
            [at(3, "node.removed", "n1"), reported(5, "a", "n1", cpu=2), ended(9, "a")],
            2 * 2,
            id="a report after a removal stays parked",
        ),
        pytest.param(
            [
                *(at(3, "node.removed", "n1"), reported(5, "a", "n1", cpu=2)),
                *(registered(6, "n1"), ended(9, "a")),
            ],
            2 * 2 + 2 * 4,
            id="and is charged when the node registers",
        ),
        pytest.param(
            [
                *(registered(0, "n2"), reported(2, "a", "n2", cpu=2)),
                *(at(3, "node.removed", "n1"), at(6, "node.removed", "n2")),
            ],
            2 * 5,
            id="a move escapes the removal of the old node",
        ),
        pytest.param([reported(2, "a", "nowhere", cpu=5)], 2 * 1, id="a move to an unknown node"),
    ],
)
def test_late_facts_correct_it_in_any_order(facts, hours):
    assert in_every_order(RUNNING, facts).total.cpu_hours == hours


def test_time_on_a_lost_node_is_free_until_a_newer_report():
    lost = [*RUNNING, at(3, "node.lost", "n1"), at(5, "node.returned", "n1")]
    facts = [reported(2, "a", "n1", cpu=4), reported(6, "a", "n1", cpu=4), ended(8, "a")]
    assert in_every_order(lost, facts).total.cpu_hours == 2 * 1 + 4 * 1 + 4 * 2


def test_a_clock_that_runs_ahead_does_not_outlive_a_loss():
    events = [*RUNNING, reported(3.05, "a", "n1", cpu=2), at(3, "node.lost", "n1")]
    assert measure(events).total.cpu_hours == 2 * 2


def test_history_imported_before_its_node_and_job_is_charged():
    facts = [registered(20, "n1"), submitted(21, "j"), reported(1, "a", "n1", "j", gpu=2)]
    view = in_every_order([], [*facts, ended(4, "a")])
    assert view.items == [UsageRow(0, 0, 6, "default", "admin", "j")]


def test_a_job_that_was_never_submitted_has_no_queue():
    view = measure([N1, reported(22, "a", "n1", "j", cpu=1)])
    assert view.items == [UsageRow(2, 0, 0, None, None, "j")]


def test_archived_work_is_counted_and_still_corrected():
    done = [*RUNNING, ended(9, "a"), *archived(12, "j", "a")]
    assert measure(done).items == [UsageRow(16, 0, 0, "default", "admin", "j")]
    facts = [
        *(reported(2, "a", "n1", cpu=4), ended(6, "a"), at(5, "node.removed", "n1")),
        reported(3, "b", "n1", "j", cpu=10),
    ]
    corrected = [UsageRow(2 * 1 + 4 * 3 + 10 * 2, 0, 0, "default", "admin", "j")]
    assert in_every_order(done, facts, is_archived=True).items == corrected
    assert measure([*RUNNING, *facts, *done[len(RUNNING) :]]).items == corrected


def test_archived_work_leaves_memory():
    events = [N1]
    for n in range(100):
        job, start = f"j{n}", n / 10
        events += [submitted(start, job), placed(start, job, {f"a{n}": "n1"}, cpu=1)]
        events += [ended(start + 0.05, f"a{n}"), *archived(start + 0.1, job, f"a{n}")]
    records = logged(events)
    state = Projection()
    for record in records:
        state.apply(record)
        assert len(state.ledger.by_node.get("n1", ())) <= 1
    assert measure(events).total.cpu_hours == 5


def test_the_ledger_keeps_few_of_a_services_reports():
    reports = [reported(1 + n / 100, "a", "n1", cpu=1 + n % 3) for n in range(2 * REPORTS_KEPT)]
    measure(events := [*RUNNING, *reports, ended(7, "a")])
    state = Projection()
    for record in logged(events):
        state.apply(record)
    assert len(state.allocations["a"].stays) <= REPORTS_KEPT


@pytest.mark.parametrize("seed", range(30))
def test_it_is_the_area_under_what_the_books_charged(seed):
    """Facts fall on whole hours, so the totals of each hour, added up, are the answer."""
    chance = random.Random(seed)
    events = [registered(-1, node) for node in "xy"] + [submitted(0, "j")]
    for node in "xy":
        for hour in chance.sample(range(24), 2):
            events += [at(hour, "node.removed", node), registered(hour + 0.001, node)]
    for _ in range(40):
        hour, id = chance.randrange(24), f"a{chance.randrange(8)}"
        size, job = chance.randrange(1, 9), "j" if id < "a5" else None
        report = reported(hour, id, chance.choice("xy"), job, cpu=size)
        events.append(ended(hour, id) if chance.random() < 0.1 else report)
    chance.shuffle(events)

    allocated = occupied = 0
    for hour in range(24):
        state = Projection()
        for record in logged(events):
            if record.time < MIDNIGHT + (hour + 0.5) * HOUR:
                state.apply(replace(record, seq=state.seq + 1))
        allocated += state.allocated.get("cpu", 0) / 1000
        occupied += state.occupied.get("cpu", 0) / 1000
    view = measure(events)
    assert (view.total.cpu_hours, view.foreign.cpu_hours) == (allocated, occupied)
    assert allocated > 0


def test_a_report_costs_the_index_the_same_however_many_came_before(tmp_path):
    records = logged([N1, *(reported(n / 100, "service", "n1", cpu=1 + n) for n in range(300))])
    changed = []
    with closing(Tables(tmp_path / "index")) as tables:
        for record in records:
            before = tables._db.total_changes
            tables.apply([record], record.seq, b"")
            changed.append(tables._db.total_changes - before)
    assert changed[-1] == changed[5]
