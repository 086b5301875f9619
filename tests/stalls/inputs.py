"""Large inputs that once held up, or could hold up, every other caller's writes.

Each is a function of a scale, where 1 is the full size. It yields batches of events.
"""

from tests.support.builders import config, event, job, node

_EVICTING = {"evict_for": ["priority"], "preemption_delay": 0}


def submit(name, tasks, **spec):
    return event("job.submitted", name, {"tasks": tasks, **spec})


def racks(count, cpu, size=1):
    return [node(f"r{n}", {"rack": str(n // size)}, cpu=cpu) for n in range(count)]


def gang_of_groups(groups):
    def batches(scale):
        yield racks(100, 64 * scale)
        task = {"resources": {"cpu": 0.32}, "max_per_node": 1}
        yield [submit("j", [task] * round(groups * scale), min_available="all", within="rack")]

    return batches


def gang_that_just_misses_every_rack(scale):
    """Each rack has enough in all and for each group, so only a search shows that it won't do."""
    size = round(100 * scale)
    yield racks(20 * size, 10, size)
    tasks = [{"resources": {"cpu": cpu}, "count": size} for cpu in (6, 3)]
    yield [
        submit(
            "j",
            [*tasks, {"resources": {"cpu": 2}, "count": size // 4}],
            min_available="all",
            within="rack",
        )
    ]


def updates_of_a_large_job(scale):
    yield [*racks(10, 1000), job("j", {"cpu": 1}, round(10_000 * scale))]
    yield [event("job.updated", "j", {"priority": n}) for n in range(100)]


def a_priority_for_each_job(scale):
    count = round(1000 * scale)
    yield [config(queues=[{"name": "default", "max": {"cpu": count}}]), *racks(1, count)]
    yield [job(f"runs{n}", {"cpu": 1}, priority=count + n) for n in range(count)]
    yield [job(f"waits{n}", {"cpu": 1}, priority=n) for n in range(count)]


def a_large_env_for_many_tasks(scale):
    task = {"resources": {"cpu": 1}, "count": round(8000 * scale), "env": {"A": "x" * 250_000}}
    yield [*racks(8, 1000), submit("j", [task])]


def a_job_of_many_groups(scale):
    yield racks(100, 64)
    yield [submit("j", [{"resources": {"cpu": 1}}] * round(5000 * scale))]


def a_gang(tasks, nodes):
    def batches(scale):
        yield racks(round(nodes * scale), tasks / nodes)
        yield [job("j", {"cpu": 1}, round(tasks * scale), min_available="all")]
        yield [event("job.cancelled", "j")]

    return batches


def a_gang_that_takes_over(victims_as_one, **rules):
    def batches(scale):
        count = round(10_000 * scale)
        yield [config(**rules), *racks(count // 4, 4)]
        yield [job("low", {"cpu": 1}, count, min_available="all" if victims_as_one else 1)]
        yield [job("j", {"cpu": 1}, count, min_available="all", priority=1)]

    return batches


def an_array_with_one_task_a_node(scale):
    count = round(10_000 * scale)
    yield racks(count, 2)
    yield [submit("j", [{"resources": {"cpu": 1}, "count": count, "max_per_node": 1}])]


def jobs_that_name_many_resources(scale):
    count = round(2000 * scale)
    yield [job(f"j{n}", {f"r{n}.{k}": 1 for k in range(64)}) for n in range(count)]


def a_full_body_of_unlike_amounts(scale):
    count = round(10_000 * scale)
    yield [job(f"j{n}", {f"r{k}": f"{n}.{k}m" for k in range(64)}) for n in range(count)]


def nodes_that_come_and_go(scale):
    nodes = racks(round(2000 * scale), 1)
    yield [config(retention=0), *nodes]
    yield [event("node.removed", each["subject"]) for each in nodes]
    for turn in range(20):
        yield [node("n", **{f"r{turn}.{k}": 1 for k in range(63)}), job(f"j{turn}", {"cpu": 9})]


def a_node_that_flaps(scale):
    yield [*racks(1, 1000), job("j", {"cpu": 1}, 1000)]
    yield [event("node.removed", "r0"), *racks(1, 1000)] * round(5000 * scale)


def configs_over_many_jobs(scale):
    yield [job(f"j{n}", {"cpu": 9}) for n in range(round(10_000 * scale))]
    yield [
        config(queues=[{"name": "default", "weight": 1 + n}]) for n in range(round(1000 * scale))
    ]


def the_end_of_the_largest_array(scale):
    yield [*racks(100, 1000), job("j", {"cpu": 1}, round(100_000 * scale))]
    yield [event("job.cancelled", "j")]


INPUTS = {
    "a gang of 300 groups within a rack": gang_of_groups(300),
    "a gang of 3,000 groups within a rack": gang_of_groups(3000),
    "a mixed gang that just misses every rack": gang_that_just_misses_every_rack,
    "100 updates of a job of 10,000 tasks": updates_of_a_large_job,
    "2,000 jobs, each with its own priority": a_priority_for_each_job,
    "250 KB of env for 8,000 tasks, polled": a_large_env_for_many_tasks,
    "a job of 5,000 groups": a_job_of_many_groups,
    "a gang of 100,000 tasks": a_gang(100_000, 100),
    "a gang of 10,000 tasks on as many nodes": a_gang(10_000, 10_000),
    "a gang of 10,000 that evicts an array": a_gang_that_takes_over(False, **_EVICTING),
    "a gang of 10,000 that evicts another": a_gang_that_takes_over(True, **_EVICTING),
    "a gang of 10,000 that reserves": a_gang_that_takes_over(False, reserve_after=0),
    "an array of 10,000, one task a node": an_array_with_one_task_a_node,
    "jobs that name 128,000 resources": jobs_that_name_many_resources,
    "10,000 jobs, each with 64 amounts of its own": a_full_body_of_unlike_amounts,
    "2,000 nodes removed, and 1,260 resource names": nodes_that_come_and_go,
    "a full node removed and registered 5,000 times": a_node_that_flaps,
    "1,000 configs over 10,000 jobs": configs_over_many_jobs,
    "cancelling an array of 100,000": the_end_of_the_largest_array,
}
