"""`lookahead`: its terms against values worked out by hand, and the choices that they lead to."""

import random
from collections import Counter
from functools import cache

import numpy as np
import pytest

from allotd.daemon.scheduling.policies.lookahead import Lookahead, policy
from allotd.daemon.scheduling.policies.lookahead.devices import dead_shares, remainders
from allotd.daemon.scheduling.policies.lookahead.mix import WINDOW_TASKS, Mix, Submissions
from allotd.daemon.scheduling.policies.lookahead.waste import Waste, scarcity, stranded
from allotd.events.quantities import Resources
from allotd.projections.constraints.nodes import Selector
from allotd.projections.fit.best_fit import best_fit
from allotd.projections.fit.live_table import LiveTable
from allotd.projections.fit.node_table import Location
from allotd.projections.fit.scratch_table import ScratchTable
from allotd.projections.fit.task_classes import NodeConstraints, TaskClass
from tests.support.packing import INVENTED, Packer, gpu_of, machine, offered


def task_class(model=None, **resources):
    selector = (Selector("model", (model,)),) if model else ()
    return TaskClass(Resources.of(resources), NodeConstraints(selector))


def table_of(*machines):
    table = LiveTable(Packer({f"n{row}": each for row, each in enumerate(machines)}).state)
    table.sync()
    return ScratchTable(table, 0)


def expecting(*task_classes):
    lookahead = Lookahead()
    for each in task_classes:
        lookahead.observe(each, 10)
    return lookahead


def fitting(table, task):
    return table.fitting(task, table.allowed(task.node_constraints))


def chosen(lookahead, table, task):
    return lookahead.choose(table, task, fitting(table, task))


def test_a_share_is_dead_if_nothing_fits_or_the_work_ends_first():
    dead = dead_shares({500: 1.0})
    half = 0.02 * 0.5 / 1.02
    assert dead[[0, 499, 500]] == pytest.approx([0, 0.499, half])
    assert dead[[700, 1000]] == pytest.approx([(0.2 + 0.02 * 0.7) / 1.02, (half + 0.02) / 1.02])


def test_sizes_are_drawn_by_their_count_and_not_by_their_demand():
    dead = dead_shares({300: 0.5, 600: 0.5})
    assert dead[450] == pytest.approx((2 / 3 * 0.15 + 0.02 * 0.45) / (2 / 3 + 0.02))


@pytest.mark.parametrize("sizes", [(7, 333, 1000), (999,), (1000, 8000), (50, 470, 810, 2000)])
def test_dead_shares_agree_with_the_plain_recursion(sizes):
    uses = [min(size, 1000) for size in sizes]
    odds = [1 / use / sum(1 / each for each in uses) for use in uses]

    @cache
    def dead(free):
        fit = [(use, odd) for use, odd in zip(uses, odds, strict=True) if use <= free]
        filled = sum(odd * dead(free - use) for use, odd in fit)
        return (filled + 0.02 * free / 1000) / (sum(odd for _, odd in fit) + 0.02)

    expected = [dead(free) for free in range(1001)]
    assert dead_shares(dict.fromkeys(sizes, 1 / len(sizes))) == pytest.approx(expected)


def test_remainders_are_what_large_tasks_leave_over():
    assert remainders({1000: 0.5, 4000: 0.5})[:6] == pytest.approx([0, 0.05, 0.1, 0.15, 0, 0.05])


@pytest.mark.parametrize(
    ("usable", "fed", "variance", "expected"),
    [(4, 1, 0, 3), (4, 9, 0, 0), (4, 4, 1, 1), (4, 7, 4, 1), (0, 5, 4, 0)],
)
def test_stranded_gpus_are_the_shortfall_and_more_if_tasks_vary(usable, fed, variance, expected):
    assert stranded(*np.array([usable, fed, variance], float)) == pytest.approx(expected)


def test_a_mix_is_measured_per_gpu():
    tasks = {
        task_class(gpu=0.5, cpu=2): 2,
        task_class(gpu=1, cpu=8, rdma=1): 1,
        task_class(cpu=6): 1,
    }
    mix = Mix.of(Counter(tasks))
    assert mix.sizes == {500: 0.5, 1000: 0.5}
    # At 6 cores a GPU, the three tasks are off by 1, 1 and 2.
    assert mix.per_gpu["cpu"] == pytest.approx((1, 6000, (1 + 1 + 4) / 2 / 6**2, 3000))
    assert mix.per_gpu["rdma"].asking == 0.5


def test_scarcity_is_demand_over_supply():
    table = table_of(machine({"model": "rare"}, gpu=2), machine(gpu=6))
    mix = Mix.of(
        Counter([task_class("rare", gpu=1), task_class(gpu=1), task_class("absent", gpu=2)])
    )
    assert scarcity(table, mix) == pytest.approx([0.25 + 0.25 * 8 / 2, 0.25])


def test_a_task_without_gpus_costs_the_gpus_that_it_starves():
    table = table_of(machine(gpu=4, cpu=40), machine(gpu=4, cpu=16), machine(gpu=4, cpu=8))
    waste = Waste(Mix.of(Counter([task_class(gpu=1, cpu=4)])))
    waste.survey(table)
    added = waste.added(table, waste.step(Resources.of({"cpu": 8})), np.arange(3))
    assert added == pytest.approx([0, 4 / 1.02 - 2, 2], abs=1e-5)


def test_the_mix_follows_submissions_but_not_their_noise():
    table, submissions = table_of(machine(gpu=8)), Submissions()
    assert submissions.mix(table) is None
    submissions.add(task_class(gpu=1), 100)
    first = submissions.mix(table)
    submissions.add(task_class(gpu=1), 99)
    submissions.add(task_class(gpu=2), 1)
    assert submissions.mix(table) is first
    for _ in range(WINDOW_TASKS):
        submissions.add(task_class(gpu=0.5), 1)
    assert submissions.mix(table).sizes == {500: 1}


def test_one_huge_array_does_not_displace_the_mix():
    submissions = Submissions()
    submissions.add(task_class(gpu=3), 1024)
    submissions.add(task_class(gpu=1), 10**6)
    assert submissions.mix(table_of(machine(gpu=8))).sizes == {1000: 0.25, 3000: 0.75}


def test_a_task_that_no_node_could_hold_is_not_expected_until_one_can():
    submissions = Submissions()
    submissions.add(task_class(gpu=1, cpu=1), 1)
    submissions.add(task_class(gpu=1, cpu=999), 1)
    assert submissions.mix(table_of(machine(gpu=8, cpu=8))).per_gpu["cpu"].mean == 1000
    assert submissions.mix(table_of(machine(gpu=8, cpu=999))).per_gpu["cpu"].mean == 500_000


def test_a_share_leaves_room_that_other_tasks_can_use():
    table, small = table_of(machine(gpu=2)), task_class(gpu=0.3)
    table.take(task_class(gpu=0.5).resources, Location(0, (0,)))
    table.take(task_class(gpu=0.2).resources, Location(0, (1,)))
    assert best_fit(table, small, fitting(table, small)) == Location(0, (0,))
    assert chosen(expecting(small, task_class(gpu=0.5)), table, small) == Location(0, (1,))


def test_a_hungry_task_goes_where_it_strands_no_gpu():
    table, hungry = (
        table_of(machine(gpu=4, cpu=16), machine(gpu=4, cpu=64)),
        task_class(gpu=1, cpu=16),
    )
    assert best_fit(table, hungry, fitting(table, hungry)).row == 0
    assert chosen(expecting(task_class(gpu=1, cpu=4)), table, hungry).row == 1


def test_a_single_gpu_does_not_break_up_a_set():
    table = table_of(machine(gpu=4), machine(gpu=5))
    assert (
        chosen(expecting(task_class(gpu=4), task_class(gpu=1)), table, task_class(gpu=1)).row == 1
    )


@pytest.mark.parametrize(("wanted", "row"), [("a", 1), ("b", 0)])
def test_a_model_in_demand_is_left_to_those_that_need_it(wanted, row):
    table = table_of(machine({"model": "a"}, gpu=1), machine({"model": "b"}, gpu=1))
    assert chosen(expecting(task_class(wanted, gpu=1)), table, task_class(gpu=1)).row == row


def test_without_gpu_work_it_is_best_fit():
    table = table_of(machine(cpu=8), machine(cpu=2), machine(cpu=4))
    assert chosen(expecting(task_class(cpu=3)), table, task_class(cpu=3)) == Location(2, ())


def test_remembered_scores_choose_as_fresh_ones_do(monkeypatch):
    monkeypatch.setattr(policy, "REMEMBERED_SIZES", 4)
    draw = random.Random(0)
    table = table_of(*(machine(gpu=4, cpu=draw.randint(20, 60)) for _ in range(40)))
    tasks = [task_class(gpu=gpu, cpu=cpu) for gpu in (0.3, 0.5, 1) for cpu in (2, 7)]
    veteran = expecting(*tasks)
    for task in draw.choices(tasks, k=120):
        location = chosen(veteran, table, task)
        assert location == chosen(expecting(*tasks), table, task)
        table.take(task.resources, location)
        if draw.random() < 0.2:
            table.rollback(table.savepoint() - 1)


def test_a_large_cluster_is_scored_over_several_choices(monkeypatch):
    monkeypatch.setattr(policy, "NODES_SCORED_AT_ONCE", 2)
    table = table_of(machine(cpu=1), *(machine(gpu=gpus) for gpus in (4, 5, 4, 4)))
    lookahead = expecting(task_class(gpu=4))
    assert [chosen(lookahead, table, task_class(gpu=1)).row for _ in range(2)] == [1, 2]


@pytest.mark.parametrize("name", INVENTED)
def test_it_allocates_more_than_binpack(name):
    nodes, jobs = INVENTED[name](random.Random(name))
    packers = Packer(nodes, "lookahead"), Packer(nodes, "binpack")
    for packer in packers:
        packer.offer(offered(jobs, gpu_of(nodes), seed=0), batch=100)
    assert packers[0].percent_allocated > packers[1].percent_allocated + 1
