"""Worked cases of the state, over HTTP: step by step, in every order, and after a restart."""

import time
from itertools import permutations

import pytest

from tests.support.builders import config, ended, event, job, node, path, report, stamp

NOON = time.time() - 3600


def sized(cpu, memory):
    return {"cpu": cpu, "memory": memory}


# A case is a list of steps, oldest first: an event, and what must be readable after it.
# `~` in a name stands for the order that is being tried, so that all share one daemon.
CASES = {
    "a waiting task is reported running": [
        (node("n~", cpu=10), {}),
        (job("j~", {"cpu": 10}, queue="q~"), {"queues/q~": {"pending": {"cpu": 10}}}),
        (
            report("a~", "n~", {"cpu": 10}, job="j~"),
            {
                "nodes/n~": {"allocated": {"cpu": 10}, "occupied": {"cpu": 0}},
                "jobs/j~": {"status": "running", "allocated": {"cpu": 10}, "pending": {}},
                "queues/q~": {"allocated": {"cpu": 10}, "pending": {}},
                "allocations/a~": {"status": "running", "job": "j~"},
            },
        ),
    ],
    "a task is reported before its job": [
        (node("n~", cpu=20, memory=100), {}),
        (
            report("a~", "n~", sized(1, 100), job="j~"),
            {"nodes/n~": {"allocated": sized(1, 100)}, "queues/q~": {"allocated": {}}},
        ),
        (
            job("j~", sized(1, 100), queue="q~"),
            {
                "nodes/n~": {"allocated": sized(1, 100), "available": sized(19, 0)},
                "queues/q~": {"allocated": sized(1, 100), "pending": {}},
            },
        ),
    ],
    "a task is larger than its node": [
        (node("n~", cpu=100), {}),
        (job("j~", {"cpu": 200}, queue="q~"), {}),
        (
            report("a~", "n~", {"cpu": 200}, job="j~"),
            {"nodes/n~": {"available": {"cpu": -100}, "overcommitted": True}},
        ),
        (
            ended("a~"),
            {
                "nodes/n~": {"available": {"cpu": 100}, "overcommitted": False},
                "jobs/j~": {"status": "succeeded"},
            },
        ),
    ],
    "foreign work is resized and ends": [
        (node("n~", cpu=10, memory=100), {}),
        (
            report("a~", "n~", sized(5, 80)),
            {"nodes/n~": {"available": sized(5, 20), "allocated": sized(0, 0)}},
        ),
        (
            report("a~", "n~", sized(10, 50)),
            {"nodes/n~": {"available": sized(0, 50), "allocated": sized(0, 0)}},
        ),
        (ended("a~"), {"nodes/n~": {"available": sized(10, 100), "allocated": sized(0, 0)}}),
    ],
    "capacity shrinks under foreign work": [
        (node("n~", cpu=10, memory=10), {}),
        (report("a~", "n~", sized(1, 1)), {"nodes/n~": {"available": sized(9, 9)}}),
        (
            event("node.updated", "n~", {"capacity": sized(5, 5)}),
            {"nodes/n~": {"available": sized(4, 4)}},
        ),
        (
            report("a~", "n~", sized(2, 10)),
            {"nodes/n~": {"available": sized(3, -5), "overcommitted": True}},
        ),
    ],
    "a report is older than its node's registration": [
        (report("a~", "n~", {"cpu": 3}), {}),
        (node("n~", cpu=8), {"nodes/n~": {"available": {"cpu": 5}}}),
    ],
    "a resize": [
        (node("n~", cpu=8), {}),
        (report("a~", "n~", {"cpu": 2}), {"nodes/n~": {"occupied": {"cpu": 2}}}),
        (report("a~", "n~", {"cpu": 6}), {"nodes/n~": {"occupied": {"cpu": 6}}}),
    ],
    "an end is older than the report": [
        (node("n~", cpu=8), {}),
        (ended("a~"), {"nodes/n~": {"available": {"cpu": 8}}}),
        (
            report("a~", "n~", {"cpu": 2}),
            {"nodes/n~": {"available": {"cpu": 8}}, "allocations/a~": {"status": "succeeded"}},
        ),
    ],
    "a move": [
        (node("n~", cpu=8), {}),
        (node("m~", cpu=8), {}),
        (report("a~", "n~", {"cpu": 4}), {"nodes/n~": {"occupied": {"cpu": 4}}}),
        (
            report("a~", "m~", {"cpu": 4}),
            {"nodes/n~": {"occupied": {"cpu": 0}}, "nodes/m~": {"occupied": {"cpu": 4}}},
        ),
    ],
    "a node comes back without its task": [
        (node("n~", cpu=4), {}),
        (job("j~", {"cpu": 4}, queue="q~"), {}),
        (report("a~", "n~", {"cpu": 4}, job="j~"), {"nodes/n~": {"available": {"cpu": 0}}}),
        (event("node.removed", "n~"), {"nodes/n~": {"status": "removed"}}),
        (
            node("n~", cpu=4),
            {
                "nodes/n~": {"status": "ready", "available": {"cpu": 4}},
                "allocations/a~": {"status": "lost"},
                "queues/q~": {"allocated": {}, "pending": {"cpu": 4}},
            },
        ),
    ],
}


def named(template, order):
    if isinstance(template, dict):
        return {named(key, order): named(value, order) for key, value in template.items()}
    return template.replace("~", str(order)) if isinstance(template, str) else template


async def check(cluster, expected):
    for route, fields in expected.items():
        view = await cluster.get(path(*route.split("/")))
        assert {name: view[name] for name in fields} == fields, route


@pytest.mark.parametrize("steps", CASES.values(), ids=CASES)
async def test_a_case_holds_at_each_step_and_after_a_restart(audited, steps):
    await audited.step(config(actions=[], queues=[{"name": "q0"}]))
    for fact, expected in steps:
        await audited.step(named(fact, 0))
        await check(audited, named(expected, 0))
    await audited.restart()
    await check(audited, named(expected, 0))


@pytest.mark.parametrize("steps", CASES.values(), ids=CASES)
async def test_a_case_ends_the_same_in_every_order(cluster, steps):
    dated = [{**fact, "time": stamp(NOON + age)} for age, (fact, _) in enumerate(steps)]
    orders = list(permutations(dated))
    await cluster.post(config(actions=[], queues=[{"name": f"q{n}"} for n in range(len(orders))]))
    for turn in zip(*orders, strict=True):
        await cluster.step(*(named(fact, order) for order, fact in enumerate(turn)))
    for _ in range(2):
        for order in range(len(orders)):
            await check(cluster, named(steps[-1][1], order))
        await cluster.restart()


async def test_reports_are_charged_past_a_queues_max_and_all_stay(cluster):
    first = [report(f"a{n}.~", "n~", {"cpu": 2}, job="j~") for n in range(5)]
    facts = [{**fact, "time": stamp(NOON)} for fact in first]
    facts.append({**report("a0.~", "n~", {"cpu": 3}), "time": stamp(NOON + 1)})
    # The five first reports differ only in their ids, so turning them round is enough.
    orders = [[*facts[:5][shift:], *facts[:5][:shift]] for shift in range(5)]
    orders = [[*order[:n], facts[5], *order[n:]] for order in orders for n in range(6)]
    queues = [{"name": f"q{n}", "max": {"cpu": 5}} for n in range(len(orders))]
    await cluster.post(config(actions=[], queues=queues))
    scene = [node("n~", cpu=20), job("j~", {"cpu": 2}, count=5, queue="q~")]
    for turn in zip(*([*scene, *order] for order in orders), strict=True):
        await cluster.post(*(named(fact, order) for order, fact in enumerate(turn)))
    for _ in range(2):
        assert (await cluster.settle())["allocations"]["running"] == 5 * len(orders)
        held = [each["allocated"] for each in await cluster.items("/v1/queues") if each["max"]]
        assert held == [{"cpu": 11}] * len(orders)
        await cluster.restart()
