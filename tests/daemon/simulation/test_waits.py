"""Who waits for whom over hours and weeks: shares, floods, backfill and foresight."""

import random
from collections import Counter

import pytest
from msgspec.structs import replace

from allotd.daemon.simulation.engine import Simulation
from allotd.daemon.simulation.from_trace import from_trace
from allotd.daemon.simulation.scenarios import scenarios
from allotd.events import codec
from allotd.events.config import Config
from allotd.events.parser.traces import Trace
from tests.bench.peers import easy
from tests.daemon.simulation.test_simulation import job, nodes

HOUR, DAY = 3600, 86_400
WEIGHTS = {"a": 1, "b": 3, "c": 2}
LABS = {"queues": [{"name": name, "weight": weight} for name, weight in WEIGHTS.items()]}


def play(machines, jobs, config=(), **options):
    """Each job's times, by its id."""
    trace = Trace(machines, sorted(jobs, key=lambda each: each.arrival), 0)
    workload = from_trace(trace, codec.convert(dict(config), Config))
    result = Simulation(workload, scenarios(workload, {}, {})[0], **options).run()
    return {each.job: each for each in result.jobs}


def wide(id, arrival, seconds, size, **spec):
    return job(id, arrival, seconds, {"cpu": 1}, size, min_available="all", **spec)


def overload(queue, sizes, since, until, chance, limits=True):
    """Enough work for three quarters of the 16 GPUs, from one queue alone."""
    time = since
    while time < until:
        gpus, seconds = chance.choice(sizes), chance.uniform(2, 12) * HOUR
        spec = {"queue": queue, "user": queue, "time_limit": 12 * HOUR if limits else None}
        each, count = min(gpus, 8), max(gpus // 8, 1)
        yield job(
            f"{queue}{time}", time, seconds, {"gpu": each}, count, min_available="all", **spec
        )
        time += seconds * gpus / 16 * 1.3


def parts(jobs, times, since, until):
    """Each queue's part of the GPU hours in the period."""
    used = Counter()
    for each in jobs:
        ran, gpus = times[each.id], each.spec.tasks[0].resources.gpu * each.spec.tasks[0].count
        used[each.spec.queue] += gpus * max(min(ran.ended, until) - max(ran.started, since), 0)
    return {queue: amount / used.total() for queue, amount in used.items()}


@pytest.mark.parametrize(
    ("sizes", "limits"),
    [
        ([[16]] * 3, True),
        ([[1, 2, 4, 8, 16]] * 3, True),
        ([[2, 4], [16], [1, 4, 8]], True),
        ([[16], [2, 4], [1, 4, 8]], False),
    ],
)
def test_over_a_month_of_overload_each_queue_gets_the_part_of_its_weight(sizes, limits):
    chance = random.Random(1)
    each = zip(WEIGHTS, sizes, strict=True)
    jobs = [j for queue, own in each for j in overload(queue, own, 0, 30 * DAY, chance, limits)]
    got = parts(jobs, play(nodes(2, gpu=8), jobs, LABS), 0, 30 * DAY)
    assert got == pytest.approx({queue: weight / 6 for queue, weight in WEIGHTS.items()}, rel=0.05)


def test_a_queue_that_returns_after_a_long_rest_does_not_shut_the_others_out():
    chance = random.Random(2)
    jobs = [*overload("a", [2, 4], 0, 17 * DAY, chance)]
    jobs += overload("c", [2, 4], 14 * DAY, 17 * DAY, chance)
    times = play(nodes(2, gpu=8), jobs, LABS)
    assert 0.25 < parts(jobs, times, 14.5 * DAY, 16.5 * DAY)["a"] < 0.4


def test_a_flood_of_short_jobs_does_not_starve_a_long_one():
    flood = [wide(f"f{n}", 0, 600, 1, user="flo", time_limit=900) for n in range(400)]
    times = play(nodes(4, cpu=1), [*flood, wide("long", 700, DAY, 4, user="lon", time_limit=DAY)])
    assert times["long"].started <= 1800 < max(times[each.id].started for each in flood) - DAY


def test_a_few_short_runs_buy_a_user_only_a_few_early_starts():
    decoys = [wide(f"d{n}", 20 * n, 10, 1, user="sly", time_limit=5 * HOUR) for n in range(5)]
    real = [
        wide(f"{user}{n}", 200, 4 * HOUR, 1, user=user, time_limit=5 * HOUR)
        for user in ("sly", "fair")
        for n in range(4)
    ]
    times = play(nodes(1, cpu=1), decoys + real)
    order = sorted((each.id for each in real), key=lambda name: times[name].started)
    assert order[0] == "sly0"
    assert "fair0" in order[:6]


def test_a_job_that_can_backfill_does_not_wait_at_the_gate():
    jobs = [wide("first", 0, HOUR, 3, time_limit=HOUR), wide("whole", 1, HOUR, 4, time_limit=HOUR)]
    jobs += [wide("long", 400, 2 * HOUR, 1, time_limit=2 * HOUR)]
    times = play(nodes(4, cpu=1), [*jobs, wide("short", 500, 60, 1, time_limit=600)])
    starts = [times[id].started for id in ("short", "whole", "long")]
    assert starts == [500, HOUR, 2 * HOUR]


def some_site(seed, count):
    """Users repeat themselves, and ask for far more time than they need."""
    chance, time, jobs = random.Random(seed), 0, []
    habits = [(chance.choice([1, 2, 4, 8, 24]), 10 ** chance.uniform(1.5, 4.3)) for _ in range(12)]
    mean = sum(size * seconds for size, seconds in habits) / len(habits)
    for id in range(count):
        size, usual = habits[user := chance.randrange(len(habits))]
        time += round(chance.expovariate(32 * 0.75 / mean))
        seconds = round(usual * chance.uniform(0.5, 1.5))
        jobs.append(easy.Job(id, time, seconds, size, 30_000 if usual > 1000 else 7200, user))
    return jobs


def as_jobs(site):
    return [
        wide(str(j.id), j.submitted, j.seconds, j.nodes, time_limit=j.limit, user=f"u{j.user}")
        for j in site
    ]


def test_it_slows_jobs_down_far_less_than_easy_does_and_foresees_their_starts():
    site = some_site(3, 500)
    times = play(nodes(32, cpu=1), as_jobs(site), forecasts=True).values()
    starts = {int(each.job): each.started + site[0].submitted for each in times}
    ours, theirs = (easy.figures(site, 32, each) for each in (starts, easy.schedule(site, 32)))
    assert ours["slowdown"] < 0.7 * theirs["slowdown"]
    assert sum(abs(each.started - each.forecast) <= 600 for each in times) > 0.4 * len(times)
    in_time = [j.started <= j.forecast_latest for j in times if j.started > j.submitted]
    assert 0.8 < sum(in_time) / len(in_time) < 1


def test_neither_the_scheduler_nor_a_forecast_sees_a_run_time_before_it_has_happened():
    jobs = as_jobs(some_site(4, 150))
    first = play(nodes(32, cpu=1), jobs, forecasts=True)
    cut = first["100"].submitted
    longer = [
        replace(each, run_time=each.spec.time_limit) if first[each.id].ended > cut else each
        for each in jobs
    ]
    second = play(nodes(32, cpu=1), longer, forecasts=True)

    def seen_by_then(times):
        known = [each for each in times.values() if each.submitted <= cut]
        return [(j.forecast, j.forecast_latest, j.started <= cut and j.started) for j in known]

    assert any(each.submitted < cut < each.started for each in first.values())
    assert seen_by_then(first) == seen_by_then(second)
    assert first != second
