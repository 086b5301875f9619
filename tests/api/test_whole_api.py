"""Every caller gets the same API, and one rule says which agents get tasks."""

import pytest

from allotd.events.facts import AGENT_PROTOCOL
from tests.support.builders import config, event, job, node, path


async def test_a_config_that_is_read_and_posted_back_loses_nothing(cluster):
    queue = {"name": "a", "users": {"ada": {"gpu": 1}}, "user_max_jobs": 2, "namespaces": ["x"]}
    await cluster.step(config(queues=[queue | {"max_grace": 60}], topology=["rack"]))
    before = cluster.state.config
    await cluster.step(event("config.changed", "cluster", await cluster.get("/v1/config")))
    assert cluster.state.config == before


async def test_a_caller_with_no_header_reads_every_reason_and_role(cluster):
    await cluster.step(node("n", cpu=1), job("j", {"cpu": 1}, not_before="1d"))
    await cluster.issue("k", "bridge")
    assert (await cluster.get(path("jobs", "j", "why")))["reason"] == "not_before"
    assert {each["name"]: each["role"] for each in await cluster.items("/v1/tokens")}[
        "k"
    ] == "bridge"


@pytest.mark.parametrize(
    ("version", "gets_tasks"),
    [(None, True), ("v1.2", True), (AGENT_PROTOCOL, True), (99, True), (AGENT_PROTOCOL - 1, False)],
)
async def test_only_an_agent_of_a_lower_protocol_gets_no_tasks(audited, version, gets_tasks):
    labels = {"container.engine": "none"} | ({"agent.version": str(version)} if version else {})
    await audited.step(node("n", labels, cpu=1), job("j", {"cpu": 1}, grace=5))
    assert bool(await audited.items("/v1/allocations")) == gets_tasks
    assert (await audited.get(path("nodes", "n")))["old_agent"] != gets_tasks
    assert ("old_agent" in str(await audited.get(path("jobs", "j", "why")))) != gets_tasks
