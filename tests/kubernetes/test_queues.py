"""`Queue` objects, and how they share one config with an admin."""

import pytest

from tests.kubernetes.objects import GPU, node, pod, queue
from tests.kubernetes.site import logged, until_holds
from tests.support.builders import config
from tests.support.waits import until

pytestmark = pytest.mark.usefixtures("bridge")

SHARED = {"queues_from": ["kubernetes"]}


async def status_of(kube, name, ready="True", saying=""):
    async def current():
        found = await kube.get(name, "Queue")
        for each in found.get("status", {}).get("conditions", ()):
            is_current = each["observedGeneration"] == found["metadata"]["generation"]
            return (
                is_current
                and each["status"] == ready
                and saying in each["message"]
                and found["status"]
            )
        return None

    return await until(current)


async def maxima(server):
    return {each["name"]: each["max"] for each in await server.items("/v1/queues")}


async def test_objects_make_queues_and_show_their_use(kube, server):
    await server.post(config(**SHARED))
    budget = {"cpuHours": 100, "per": "month"}
    await kube.create(
        queue("vision", parent="lab", defaultTimeLimit="1h", budget=budget),
        queue("lab", max={GPU: 1}),
    )
    assert (await status_of(kube, "vision"))["path"] == "lab.vision"
    await kube.create(node("a", 4, 4), *(pod(f"p{n}", gpu=1, namespace="vision") for n in range(3)))

    async def use():
        status = await status_of(kube, "lab")
        return status["allocated"], status["waiting"], status["share"]

    await until_holds(use, ({"cpu": "1", "gpu": "1"}, 2, "25%"))
    assert (await status_of(kube, "vision"))["budget"] == {"cpuHoursLeft": 100}
    assert "25%" in kube.plane.kubectl("get", "queues")


async def test_one_that_is_wrong_says_why_and_changes_nothing(kube, server):
    await server.post(config(**SHARED))
    await kube.create(queue("lab", max={"cpu": 4}))
    await status_of(kube, "lab")
    wrong = {
        "typo": ({"maxx": {"cpu": 1}}, "unknown field `maxx`"),
        "plural": ({"max": {"gpus": 1}}, "did you mean `gpu`"),
        "orphan": ({"parent": "none"}, "`parent` none"),
        "circle": ({"parent": "circle"}, "leads back"),
        "greedy": ({"parent": "lab", "guarantee": {"cpu": 5}}, "is over lab's max"),
        "a.b": ({}, "a `name` is"),
    }
    await kube.create(*(queue(name, **spec) for name, (spec, _) in wrong.items()), queue("fine"))
    await kube.patch("lab", {"spec": {"weight": -1, "max": {"cpu": 1}}}, "Queue", patch="merge")
    for name, (_, cause) in (wrong | {"lab": (None, "spec.weight")}).items():
        await status_of(kube, name, "False", cause)
    await status_of(kube, "fine")
    assert await maxima(server) == {"default": {}, "fine": {}, "lab": {"cpu": 4}}


async def test_neither_side_undoes_the_other(kube, server, bridge):
    await kube.create(queue("lab", max={"cpu": 4}), queue("ops", max={"cpu": 2}))
    await status_of(kube, "lab", "False", "queues_from: [kubernetes]")
    await server.post(config(queues=[{"name": "ops"}], **SHARED))
    await status_of(kube, "lab")
    await status_of(kube, "ops", "False", "managed_by: kubernetes")

    await server.post(
        config(queues=[{"name": "ops", "managed_by": "kubernetes"}], placement="spread")
    )
    await status_of(kube, "ops")
    await server.post(config(**await server.get("/v1/config")), config(placement="binpack"))
    assert await maxima(server) == {"default": {}, "lab": {"cpu": 4}, "ops": {"cpu": 2}}
    refused = await server.try_post(config(queues=[{"name": "lab"}]))
    assert "change it there" in refused.json["detail"]

    await kube.create(node("a"), pod("p", labels={"allotd/queue": "lab"}))
    await kube.until_bound("p")
    for name in ("lab", "ops"):
        await kube.delete(name, "Queue")
    await until_holds(lambda: maxima(server), {"default": {}, "lab": {"cpu": 4}})
    await kube.delete("p")
    await until_holds(lambda: maxima(server), {"default": {}})
    assert (await logged(server, "config.changed"))[-1]["data"]["placement"] == "binpack"
    bridge.warnings_are_expected = True
