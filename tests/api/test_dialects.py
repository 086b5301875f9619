import pytest

from tests.support.builders import node, path, report


async def post(cluster, dialect, body, token=None, **query):
    params = {"dialect": f"kudo-{dialect}", **query}
    return await cluster.request("POST", "/v1/events", json=body, params=params, token=token)


async def test_a_kudo_node_registers_fails_and_leaves(cluster):
    async def state():
        seen = await cluster.get(path("nodes", "k"))
        return seen["status"], seen["capacity"], seen["taints"]

    size = {"cpu": 4, "memory": 8 * 10**9}
    await post(cluster, "scheduler", {"certificate": "k"})
    await post(
        cluster, "scheduler", {"id": "k", "resource": {"limit": {"cpu": 4000, "memory": 8000}}}
    )
    assert await state() == ("ready", size, [])
    await post(cluster, "controller", {"id": "k", "state": "FAILING"})
    assert await state() == ("ready", size, ["failing"])
    await post(cluster, "scheduler", {"id": "k"}, message="NodeUnregisterRequest")
    assert await cluster.items("/v1/nodes") == []


async def test_an_instance_is_resized_and_crashes(cluster):
    await cluster.post(node("k", cpu=8))
    instance = {"id": "i", "ip": "10.0.0.2", "resource": {"limit": {"cpu": "500"}}}
    answer = await post(cluster, "agent", instance, node="k")
    assert "`address` is dropped" in answer.json["warnings"][0]
    await post(cluster, "agent", {"id": "i", "resource": {"limit": {"cpu": "1500"}}})
    assert (await cluster.get(path("nodes", "k")))["occupied"] == {"cpu": 1.5}
    await post(cluster, "agent", {"id": "i", "status": 5, "description": "signal 11"})
    seen = await cluster.get(path("allocations", "i"))
    assert (seen["status"], seen["message"]) == ("failed", "signal 11")


async def test_a_status_never_takes_a_gpu_off_the_books(cluster):
    await cluster.post(node("k", cpu=8, gpu=1), report("i", "k", {"cpu": 1, "gpu": 1}))
    await post(cluster, "agent", {"id": "i", "resource": {"limit": {"cpu": "1000"}}})
    assert (await cluster.get(path("nodes", "k")))["occupied"] == {"cpu": 1, "gpu": 1}


@pytest.mark.parametrize(
    ("dialect", "role", "body", "status", "cause"),
    [
        ("agent", "admin", [{"id": "a"}, {"id": "b", "status": 12}], 400, "not one of"),
        ("other", "admin", {"id": "a"}, 400, "dialect"),
        ("scheduler", "submitter", {"certificate": "k"}, 403, "node.registered"),
    ],
)
async def test_a_refused_request_logs_nothing(cluster, dialect, role, body, status, cause):
    token = await cluster.issue("t", role)
    before = cluster.state.seq
    answer = await post(cluster, dialect, body, token)
    assert (answer.status, cluster.state.seq) == (status, before)
    assert cause in answer.json["detail"]
