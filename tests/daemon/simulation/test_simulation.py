import pytest

from allotd.daemon.simulation.engine import Simulation
from allotd.daemon.simulation.fairness import jain
from allotd.daemon.simulation.from_log import LogReader
from allotd.daemon.simulation.from_trace import from_trace
from allotd.daemon.simulation.measures import Curve, Waits
from allotd.daemon.simulation.plots import over_time
from allotd.daemon.simulation.scenarios import scenarios
from allotd.events import codec
from allotd.events.commands import JobSubmitted
from allotd.events.config import Config
from allotd.events.errors import Invalid
from allotd.events.facts import NodeRegistered
from allotd.events.parser.traces import TimedJob, Trace
from allotd.events.quantities import Resources
from allotd.projections.state.validate import validate
from tests.support.records import (
    HOUR,
    archived,
    at,
    ended,
    logged,
    placed,
    registered,
    reported,
    submitted,
)


def job(id, arrival, run_time, resources, count=1, selector=None, **spec):
    tasks = [{"resources": resources, "count": count, "selector": selector}]
    return TimedJob(id, codec.convert({"tasks": tasks, **spec}, JobSubmitted), arrival, run_time)


def nodes(count, **capacity):
    return {f"n{n}": NodeRegistered(Resources.of(capacity)) for n in range(count)}


def trace(nodes, *jobs):
    return from_trace(Trace(nodes, list(jobs), 0), Config())


def log(*events):
    reader = LogReader()
    for record in logged(events):
        reader.apply(record)
    return reader.workload()


def simulate(workload, configs=(), node_lists=(), additions=()):
    named = {f"c{n}": codec.convert(keys, Config) for n, keys in enumerate(configs)}
    summaries = []
    for scenario in scenarios(workload, named, dict(node_lists), additions):
        simulation = Simulation(workload, scenario, stop_seconds=10)
        summaries.append(simulation.run().summary)
        validate(simulation.state)
    return summaries


def test_jobs_take_turns_and_another_node_ends_the_wait():
    jobs = [job("a", 50, 100, {"cpu": 4}), job("b", 60, 100, {"cpu": 4})]
    jobs.append(job("c", 70, 200, {"cpu": 2}))
    one, two = simulate(trace(nodes(1, cpu=4), *jobs), additions=["1"])

    assert (one.duration, one.finished, one.waits) == (400, 3, Waits(90, 90, 180, 180))
    assert one.utilisation == {"cpu": (400 + 400 + 400) / (4 * 400)}
    assert one.job_fairness == pytest.approx(jain([1, 100 / 190, 200 / 380]))
    assert (two.name, two.nodes, two.duration) == ("+1 node", 2, 300)
    assert (two.waits.longest, two.utilisation) == (80, {"cpu": 0.5})


def test_a_victim_takes_time_to_stop_and_starts_again():
    jobs = job("low", 0, 7200, {"gpu": 2}), job("high", 1770, 600, {"gpu": 2}, priority=1)
    patient, evicting = simulate(trace(nodes(1, gpu=2), *jobs), [{"evict_for": ["priority"]}])

    assert (evicting.evictions, evicting.waits.longest) == (1, 30 + 10)
    assert evicting.duration == 1810 + 600 + 7200
    assert evicting.wasted_gpu_hours == pytest.approx(2 * 1810 / HOUR)
    assert (patient.evictions, patient.waits.longest, patient.duration) == (0, 5430, 7800)


def test_weights_move_the_shares():
    jobs = [job(f"{q}{n}", 0, None, {"cpu": 1}, queue=q) for q in "ab" for n in range(8)]
    workload = trace(nodes(1, cpu=8), *jobs, job("end", 100, 0, {}))
    even, skewed = simulate(workload, [{"queues": [{"name": "a", "weight": 3}]}])

    assert [(q.share, q.never_started) for q in even.queues.values()][:2] == [(0.5, 4), (0.5, 4)]
    assert [q.share for q in skewed.queues.values()][:2] == [0.75, 0.25]
    assert even.queue_fairness == skewed.queue_fairness == 1
    assert "c0 gets these queues with no limits: b." in workload.notes


def test_a_queue_that_is_shut_out_is_unfair():
    jobs = job("a", 0, 1000, {"cpu": 2}, 2, queue="a"), job("b", 500, 1, {"cpu": 2}, queue="b")
    _, shut_out = simulate(trace(nodes(1, cpu=4), *jobs), [{"actions": ["allocate"]}])
    assert (shut_out.queue_fairness, shut_out.queues["b"].waits.mean) == (0.5, 500)


def test_it_ends_though_jobs_never_do_or_never_fit():
    jobs = job("server", 0, None, {"cpu": 1}), job("huge", 10, 5, {"cpu": 99})
    (summary,) = simulate(trace(nodes(1, cpu=4), *jobs, job("last", 50, 50, {"cpu": 1})))
    assert (summary.duration, summary.finished, summary.never_started) == (100, 1, 1)
    assert summary.waits.longest == 90


def test_a_time_limit_ends_a_job():
    jobs = job("a", 0, None, {"cpu": 1}, time_limit="30d"), job("b", 1, 5, {"cpu": 1})
    (summary,) = simulate(trace(nodes(1, cpu=1), *jobs))
    assert (summary.finished, summary.waits.longest) == (2, pytest.approx(30 * 24 * HOUR + 9))


def test_an_array_goes_on_past_a_failure_and_keeps_to_its_max_running():
    array = submitted(0, "a", count=3, on_failure="continue", max_running=1)
    ran = placed(0, "a", dict.fromkeys("xyz", "n1"), cpu=1), ended(1, "x", "failed")
    workload = log(registered(0, "n1"), array, *ran, ended(2, "y"), ended(3, "z"))
    assert simulate(workload)[0].duration == pytest.approx(6 * HOUR)


def test_a_run_in_slices_keeps_what_it_has_done():
    long = job("j", 0, 250, {"cpu": 1}, time_limit=100, on_timeout="requeue")
    [result] = simulate(trace(nodes(1, cpu=1), long))
    assert (result.finished, result.duration) == (1, 250 + 2 * 10)


def test_a_cluster_is_made_up_from_the_peak_demand():
    gpu = [job(f"g{n}", n, 100, {"gpu": 4, "cpu": 10}, selector={"x": "y"}) for n in range(4)]
    workload = trace({}, *gpu, job("c", 5, 10, {"cpu": 5}, 20), job("late", 500, 1, {"cpu": 5}))
    (summary,) = simulate(workload)
    # 16 GPUs fill 2 nodes. 20 tasks share 3 nodes of 34 cores, but only 6 fit on each.
    assert "3 of 20 cpu, 8 GPUs; 5 of 34 cpu." in workload.notes[0]
    assert (summary.nodes, summary.finished, summary.waits.longest) == (8, 6, 0)


def test_given_nodes_are_the_baseline_of_a_trace_without_any():
    workload = trace({}, job("a", 0, 1, {"cpu": 1}))
    results = simulate(workload, node_lists={"rack": nodes(2, cpu=1)}, additions=["3:n1"])
    assert [(each.name, each.nodes) for each in results] == [("rack", 2), ("+3 like n1", 5)]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"additions": ["many"]}, "takes COUNT or COUNT:NODE"),
        ({"additions": ["2:n9"]}, "no node 'n9'"),
        ({"node_lists": {"empty": {}}}, "empty lists no node"),
        ({"configs": [{}] * 4, "additions": ["1"]}, "10 scenarios; the limit is 8"),
    ],
)
def test_bad_scenarios(options, cause):
    with pytest.raises(Invalid, match=cause):
        simulate(trace(nodes(1, cpu=1), job("a", 0, 1, {"cpu": 1})), **options)


def test_a_log_keeps_its_inputs_and_forgets_its_decisions():
    workload = log(
        registered(0, "n1", cpu=4),
        reported(0, "backup", "n1", cpu=4),
        submitted(1, "a", {"cpu": 4}),
        submitted(1, "b", {"cpu": 4}),
        ended(2, "backup"),
        *(placed(5, "a", {"a/0": "n1"}, cpu=4), ended(8, "a/0")),
        *(at(8, "job.finished", "a", status="succeeded"), *archived(8.5, "a", "a/0")),
        *(placed(9, "b", {"b/0": "n1"}, cpu=4), at(10, "job.cancelled", "b")),
        ended(10.5, "b/0", "stopped"),
    )
    own, roomy = simulate(workload, node_lists={"roomy": nodes(2, cpu=4)})
    # The backup holds the node until 2, `a` until 5, and `b` until it is cancelled at 10.
    assert (own.waits.mean, own.duration, own.utilisation) == (
        2.5 * HOUR,
        9 * HOUR + 10,
        {"cpu": 1},
    )
    assert (roomy.waits.longest, roomy.finished) == (0, 2)


def test_failures_are_replayed_and_evictions_are_not():
    workload = log(
        at(0, "config.changed", "cluster", retry_backoff=0),
        *(registered(0, "n1"), submitted(0, "j", retries=1)),
        *(placed(0, "j", {"first": "n1"}, cpu=1), ended(1, "first", "failed")),
        placed(1, "j", {"second": "n1"}, cpu=1),
        *(at(2, "allocation.preempted", "second", by="x", rule="priority"), ended(2, "second")),
        *(placed(3, "j", {"third": "n1"}, cpu=1), ended(7, "third")),
    )
    (summary,) = simulate(workload)
    assert (summary.duration, summary.finished) == ((1 + 4) * HOUR, 1)


def test_a_task_on_a_removed_node_starts_again():
    workload = log(
        *(registered(0, "n1"), submitted(0, "j"), at(1, "node.removed", "n1")),
        *(registered(2, "n2"), placed(2, "j", {"a": "n2"}, cpu=1), ended(5, "a")),
    )
    (summary,) = simulate(workload)
    assert (summary.duration, summary.finished, summary.waits.longest) == (5 * HOUR, 1, 0)


def test_imported_history_runs_though_it_is_held_and_older_than_its_nodes():
    workload = log(
        at(20, "node.registered", "n1", capacity={"cpu": 1}, taints=["no-agent"]),
        *(submitted(1, "a", held=True), reported(3, "a/0", "n1", "a", cpu=1), ended(5, "a/0")),
        submitted(2, "never-ran"),
    )
    (summary,) = simulate(workload)
    assert (summary.finished, summary.waits.longest, summary.duration) == (2, HOUR, 4 * HOUR)
    assert workload.notes[0].endswith("take the median time of the rest: 1.")


def test_a_plot_keeps_the_area_of_its_curve():
    curve = Curve([10, 10.5, 70], [100, 2, 0])
    line = over_time("", 0, curve, duration=100, span=200)
    assert (line.xs[0], line.xs[-1]) == (0, 0.5)
    assert sum(line.ys) / len(line.ys) * 100 == pytest.approx(curve.area(100)) == 50 + 119
