"""Random clusters, queues and jobs, and what must hold whatever they are."""

import contextlib
import json
from collections import Counter, defaultdict
from itertools import count

from allotd.daemon.scheduling.scheduler import Scheduler
from allotd.events.errors import Forbidden, Unprocessable
from allotd.projections.fit.waiting import requests_of
from tests.daemon.scheduling.free_room import assert_nothing_waits_while_its_room_is_free
from tests.support.builders import EVERY_RULE, config, ended, event, job, node, report
from tests.support.rig import Rig

EITHER = {
    "affinity": [[{"label": "rack", "operator": "not_in", "values": ["p"]}], [{"values": ["n0"]}]]
}
WINDOWS = ({"start": 0, "end": 20}, {"start": 40, "end": 50}, {"start": 0, "end": 30, "queue": "r"})
POOLS = ({}, {}, {"dedicated": True}, {"queues": ["r", "default"]})
QUEUES = ("default", "a", "r", "r.x", "r.y")


def some_config(random, actions):
    def queue(name, room, **more):
        spec = {"name": name, "weight": random.choice([1, 1, 2, 5]), **more}
        resource = random.choice(["cpu", "gpu"])
        if random.random() < 0.4 and room:
            spec["guarantee"] = {resource: random.randint(1, room)}
        if random.random() < 0.3:
            spec["max"] = {resource: 8 if "queues" in more else random.randint(4, 8)}
        if random.random() < 0.1:
            spec[random.choice(["user_max", "non_preemptible_max"])] = {resource: 4}
        if random.random() < 0.1:
            spec["users"] = {"ada": {resource: random.choice([4, 8])}}
        if random.random() < 0.2:
            spec["user_max_jobs"] = random.randint(1, 3)
        return spec

    return config(
        actions=[*actions, *["consolidate"] * (random.random() < 0.5)],
        evict_for=random.sample(EVERY_RULE, random.choice([1, 2, 3, 3])),
        topology=random.choice([[], ["rack"]]),
        placement=random.choice(["lookahead", "binpack", "spread"]),
        preemption_delay=random.choice([0, 0, 10]),
        reserve_after=random.choice([0, 20, "never"]),
        pools=[{"name": "p", "nodes": ["n1"], **random.choice(POOLS)}],
        queues=[queue("a", 4), queue("r", 0, queues=[queue("x", 3), queue("y", 3)])],
    )


def some_node(random, name):
    size = {"cpu": random.choice([4, 8, 8]), "gpu": random.choice([0, 2, 4])}
    made = node(name, {"rack": random.choice("pq")}, **size)
    made["data"]["device_groups"] = random.choice([None, [[0, 2], [1, 3]]])
    return made


def some_job(random, name):
    tasks = []
    for _ in range(random.choice([1, 1, 1, 2])):
        size = {"cpu": random.choice([0, 1, 1, 2, 4]), "gpu": random.choice([0, 0, 0.3, 0.5, 1, 2])}
        tasks.append({"resources": size, "count": random.choice([1, 1, 2, 4])})
        if random.random() < 0.1:
            tasks[-1] |= random.choice(
                [{"selector": {"rack": "p"}}, {"max_per_node": 1}, {"min_available": 1}, EITHER]
            )
        elif random.random() < 0.2:
            indices = ",".join(str(3 * n + 1) for n in range(tasks[-1]["count"]))
            tasks[-1] |= random.choice(
                [{"exclusive": True}, {"exclude": ["n0"]}, {"indices": indices}, {"leader": True}]
            )
        if random.random() < 0.25:
            tasks[-1] |= some_rules(random)
    total = sum(task["count"] for task in tasks)
    spec = {
        "tasks": tasks,
        "queue": random.choice(QUEUES),
        "priority": random.choice([0, 0, 1, 2]),
        "min_available": random.choice([1, "all", random.randint(1, total)]),
        "preemptible": random.random() > 0.15,
        "retries": 1,
        "user": random.choice([None, "ada"]),
        "time_limit": random.choice(["never", 30, 500]),
        "within": random.choice([None] * 6 + ["rack"]),
    }
    least = sum(task.get("min_available", 0) for task in tasks)
    if spec["min_available"] == 1 and not least:
        spec["max_running"] = random.choice([None, None, 1, 2])
        if random.random() < 0.5 and not any(task.get("leader") for task in tasks):
            spec |= {"on_failure": "continue", "on_lost": random.choice(["retry", "fail"])}
    if random.random() < 0.3:
        spec |= random.choice(
            [
                {"on_timeout": "requeue", "max_restarts": 1},
                {"warning": {"signal": "USR1", "before": 10}},
                {"on_evicted": "fail"},
                {"not_before": 4},
                {"max_per_node": 2},
                {"preempts": False},
                {"pool": "p"},
            ]
        )
    return event("job.submitted", name, spec)


def some_rules(random):
    match = [{"label": "app", "values": [random.choice("uv")]}]
    rule = {"match": match, "within": random.choice([None, "rack"])}
    kind = random.choice(["near", "apart", "spread", None])
    return {"labels": {"app": random.choice("uv")}} | ({kind: [rule]} if kind else {})


def some_upset(random, rig, nodes, actions):
    target, jobs = random.choice(nodes), list(rig.state.jobs) or ["none"]
    return random.choice(
        [
            report("stray", target, {"cpu": random.randint(0, 4), "gpu": random.choice([0, 0.5])}),
            event(random.choice(["node.cordoned", "node.uncordoned", "node.removed"]), target),
            event("node.drained", target, {"deadline": random.choice([0, 15])}),
            some_node(random, target),
            event("node.updated", target, {"unhealthy_devices": random.choice([[], [0], [1, 2]])}),
            event("node.updated", target, {"health_problem": random.choice(["", "a fan"])}),
            event(
                "window.opened", random.choice("vw"), {"nodes": [target], **random.choice(WINDOWS)}
            ),
            event("job.cancelled", random.choice(jobs)),
            event("job.updated", random.choice(jobs), {"priority": random.randint(0, 3)}),
            event("job.updated", random.choice(jobs), {"held": random.random() < 0.5}),
            report(f"extra{rig.state.seq}", target, {"cpu": 1}, job=random.choice(jobs)),
            event("job.cancelled", random.choice(jobs), {"indices": random.choice("014")}),
            event(
                "job.requeue_requested",
                random.choice(jobs),
                {"indices": random.choice([None, "1"])},
            ),
            event("job.signalled", random.choice(jobs), {"signal": "HUP"}),
            some_config(random, actions),
        ]
    )


def run_workload(random, actions, rounds, upsets=True, steps=None):
    """If it fails, the error's note has its steps, to be saved as a file in `regressions/`."""
    rig, played = Rig(), []
    try:
        for step in (steps or some_steps)(random, rig, actions, rounds, upsets):
            played.append(step)
            play(rig, step)
    except AssertionError as error:
        error.add_note("\n".join(map(json.dumps, played)))
        raise
    return rig


def some_steps(random, rig, actions, rounds, upsets):
    nodes = [f"n{number}" for number in range(random.randint(1, 4))]
    yield {"post": [some_config(random, actions), *(some_node(random, name) for name in nodes)]}
    yield {"advance": 0}
    for number in range(rounds):
        ending = [task for task in _active_tasks(rig) if random.random() < 0.15]
        yield {"end": {task: random.choice(["succeeded"] * 3 + ["failed"]) for task in ending}}
        yield {"post": [some_job(random, f"j{number}.{n}") for n in range(random.randint(0, 4))]}
        if upsets and random.random() < 0.5:
            yield {"post": [some_upset(random, rig, nodes, actions)]}
        if random.random() < 0.3:
            # As in the daemon, where requests are committed together with a cycle's decisions.
            ending = [task for task in _active_tasks(rig) if random.random() < 0.3]
            yield {"cycle": True}
            yield {"end": dict.fromkeys(ending, "succeeded")}
        yield {"advance": random.choice([0, 0, 12]), "stop_victims": random.random() < 0.6}


def fragmenting_steps(random, rig, actions, rounds, upsets):
    """Small jobs are spread over like nodes, and large ones need them moved. `some_steps` seldom
    leads to a move, and hardly ever to one that fills the moved task's new node.
    """
    nodes = [f"n{number}" for number in range(random.randint(2, 4))]
    moving = config(actions=[*actions, "consolidate"], placement="spread", preemption_delay=0)
    yield {"post": [moving, *(node(name, {"rack": "p"}, cpu=8, gpu=4) for name in nodes)]}
    for number in range(rounds):
        sizes = [random.choice([1, 2, 2]) for _ in nodes]
        yield {"post": [job(f"j{number}.{n}", {"gpu": gpu}) for n, gpu in enumerate(sizes)]}
        yield {"advance": 0}
        yield {"post": [job(f"large{number}", {"gpu": random.choice([3, 4])})]}
        yield {"advance": 0}
        if upsets and random.random() < 0.5:
            yield {"post": [some_upset(random, rig, nodes, actions)]}
        yield {"advance": 0, "stop_victims": True}
        yield {"end": {task: "succeeded" for task in _active_tasks(rig) if random.random() < 0.9}}


def play(rig, step):
    if "post" in step:
        with contextlib.suppress(Forbidden, Unprocessable):
            rig.post(*step["post"])
    elif "cycle" in step:
        rig.cycle()
    elif "end" in step:
        ids = _active_tasks(rig)
        rig.post(*(ended(ids[task], how) for task, how in step["end"].items() if task in ids))
    else:
        mark = len(rig.records)
        rig.advance(step["advance"])
        if step.get("stop_victims"):
            rig.stop_victims()
            assert_every_eviction_paid_off(rig, mark)
        assert_at_rest(rig)


def _active_tasks(rig):
    """By names such as `j1 #0`, which, unlike ids, do not depend on earlier decisions."""
    numbers = defaultdict(count)
    return {f"{each.job} #{next(numbers[each.job])}": each.id for each in rig.active()}


def assert_every_eviction_paid_off(rig, mark):
    claimed, lost_interest = Counter(), set()
    for record in rig.records[mark:]:
        if record.type in ("allocation.preempted", "allocation.moved"):
            claimed[record.data.by] = 1
        elif record.type == "job.placed":
            claimed[record.subject] = 0
        elif record.type in ("job.finished", "job.requeued"):
            lost_interest.add(record.subject)
    # A task that is placed meanwhile can rule out the nominated node.
    shunned = {id for id in claimed if any(task.labels for task in rig.state.jobs[id].spec.tasks)}
    assert not (+claimed).keys() - lost_interest - shunned, rig.records[mark:]


def assert_at_rest(rig):
    """Nothing that fits is left waiting, and a scheduler with no memory would start nothing."""
    state = rig.state
    assert_nothing_waits_while_its_room_is_free(state, rig.now)
    for each in state.jobs.values():
        is_broken = each.launched and each.is_gang and each.below_minimum
        assert not is_broken or each.outcome or each.spec.pods
        if "allocate" in state.config.actions and requests_of(each):
            assert rig.why(each).reason, each
    fresh = Scheduler(state)
    decided = fresh.decide(rig.now).decisions
    fresh.close()
    moves = {"job.placed", "job.admitted", "allocation.preempted", "job.finished"}
    assert not [each for each in decided if each.type in moves], decided
