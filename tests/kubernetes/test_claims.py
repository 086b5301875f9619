"""Volumes that wait for their first pod, and resource claims, with Kubernetes' own controllers."""

import pytest

from tests.kubernetes.objects import (
    DRIVER,
    at_least,
    device_class,
    devices,
    fresh_claim,
    gang,
    gpus_on,
    named,
    node,
    pod,
    storage_class,
    using,
    volume,
)
from tests.kubernetes.site import logged, until_holds
from tests.support.builders import config
from tests.support.waits import until

pytestmark = pytest.mark.usefixtures("bridge", "controllers")

ZONE, SELECTED = "topology.kubernetes.io/zone", "volume.kubernetes.io/selected-node"
OWN_GPUS = [{"name": "gpu", "resourceClaimTemplateName": "gpus"}]


def template(spec, name="gpus"):
    return named("ResourceClaimTemplate", name, spec={"spec": spec})


async def selected_node(kube, claim):
    async def selected():
        return (
            (await kube.get(claim, "PersistentVolumeClaim"))["metadata"]
            .get("annotations", {})
            .get(SELECTED)
        )

    return await until(selected)


async def test_a_stateful_set_gets_local_disks_one_each(kube, server):
    disks = [
        volume(f"{on}-{size}", "local", on, size)
        for on, size in (("a", 9), ("a", 2), ("b", 2), ("c", 1))
    ]
    await kube.create(node("a"), node("b"), node("c"), storage_class("local"), *disks)
    pods = {"metadata": {"labels": {"app": "db"}}, "spec": pod("any")["spec"]}
    claim = {"metadata": {"name": "data"}, "spec": fresh_claim("data", "local", 2)["spec"]}
    spec = {
        "replicas": 4,
        "podManagementPolicy": "Parallel",
        "selector": {"matchLabels": {"app": "db"}},
    }
    await kube.create(
        named("StatefulSet", "db", spec=spec | {"template": pods, "volumeClaimTemplates": [claim]})
    )
    bound = await kube.until_count(3)
    for name, on in bound.items():
        assert (await kube.get(f"data-{name}", "PersistentVolumeClaim"))["spec"]["volumeName"][
            0
        ] == on
    await until_holds(kube.reasons, {"Unschedulable": 1})


@pytest.mark.parametrize("label", ["kubernetes.io/hostname", ZONE])
async def test_a_gang_spreads_as_far_as_its_disks_demand(kube, label):
    await kube.create(storage_class("local"))
    pods = gang("g", 3)
    for name, each in zip("abc", pods, strict=True):
        await kube.create(
            node(name, labels={ZONE: name}),
            volume(name, "local", name, label=label),
            fresh_claim(name, "local"),
        )
        each["spec"]["volumes"] = using(name)
    await kube.create(*pods)
    assert set((await kube.until_count(3)).values()) == set("abc")


async def test_a_volume_is_provisioned_for_the_chosen_node_and_again_if_that_fails(kube, server):
    zones = [{"matchLabelExpressions": [{"key": ZONE, "values": ["y"]}]}]
    await kube.create(node("a", labels={ZONE: "x"}), node("b", 64, labels={ZONE: "y"}))
    await kube.create(
        storage_class("cloud", "csi.test", allowedTopologies=zones), fresh_claim("data", "cloud")
    )
    await kube.create(pod("p", volumes=using("data")))
    assert await selected_node(kube, "data") == "b"
    await until(lambda: logged(server, "job.placed"))
    await kube.patch(
        "data", {"metadata": {"annotations": {SELECTED: None}}}, "PersistentVolumeClaim"
    )
    await until(lambda: logged(server, "job.withdrawn"))
    assert await selected_node(kube, "data") == "b"
    assert await kube.bound() == {}

    holder = {"namespace": "default", "name": "data"}
    holder["uid"] = (await kube.get("data", "PersistentVolumeClaim"))["metadata"]["uid"]
    await kube.create(volume("made", "cloud", "y", label=ZONE, claimRef=holder))
    assert await kube.until_count(1) == {"p": "b"}


async def test_claimed_gpus_count_under_a_quota_and_come_back_when_their_pod_goes(kube, server):
    settings = [{"opaque": {"driver": DRIVER, "parameters": {"sharing": "none"}}}]
    await server.post(config(queues=[{"name": "default", "max": {"gpu": 4}}]))
    await kube.create(
        node("a", 8), gpus_on("a", *[80] * 8), device_class(config=settings), template(devices(2))
    )
    await kube.create(*(pod(f"p{n}", resourceClaims=OWN_GPUS) for n in range(3)))
    await until_holds(kube.reasons, {"QueueLimit": 1})
    bound = await kube.until_count(2)
    given = [
        c["status"]["allocation"]["devices"] for c in await kube.all("ResourceClaim") if c["status"]
    ]
    assert len({each["device"] for one in given for each in one["results"]}) == 4
    assert given[0]["config"] == [{"source": "FromClass", "requests": ["gpu"], **settings[0]}]
    await kube.delete(min(bound))
    await kube.until_bound(*{"p0", "p1", "p2"} - {min(bound)})


async def test_a_selector_chooses_among_unlike_devices_and_a_plugins_pod_stays_off_them(kube):
    newer = f"device.attributes['{DRIVER}'].driverVersion.isGreaterThan(semver('550.0.0'))"
    await kube.create(
        node("a"), node("b"), gpus_on("a", 24, 24), gpus_on("b", 24, 80), device_class()
    )
    await kube.create(template(devices(1, at_least(40), newer)), pod("plugin", gpu=1))
    await kube.create(*(pod(f"p{n}", resourceClaims=OWN_GPUS) for n in range(2)))
    await until_holds(kube.reasons, {"Unschedulable": 2})
    assert set((await kube.until_count(1)).values()) == {"b"}
    [claim] = [each for each in await kube.all("ResourceClaim") if each["status"]]
    assert claim["status"]["allocation"]["devices"]["results"][0]["device"] == "gpu-1"


async def test_an_urgent_pod_takes_the_device_of_the_one_that_it_evicts(kube, server, kubelets):
    await server.post(config(preemption_delay=0))
    await kube.create(node("a"), gpus_on("a", 80), device_class(), template(devices()))
    await kube.create(pod("low", resourceClaims=OWN_GPUS))
    await kube.until_bound("low")
    await kube.create(pod("urgent", resourceClaims=OWN_GPUS, priorityClassName="high"))
    assert (await kube.until_bound("urgent")).keys() == {"urgent"}


async def test_other_forms_of_claim_wait_and_say_so(kube):
    forms = {
        "allocationMode": devices(None, allocationMode="All"),
        "there is no 'colour'": devices(1, f"device.attributes['{DRIVER}'].colour == 'red'"),
        "constraints": {
            "devices": devices(2)["devices"] | {"constraints": [{"matchAttribute": "a.b/c"}]}
        },
    }
    await kube.create(node("a"), gpus_on("a", 80, 80), device_class())
    for n, (words, spec) in enumerate(forms.items()):
        await kube.create(named("ResourceClaim", f"c{n}", spec=spec))
        await kube.create(
            pod(f"p{n}", resourceClaims=[{"name": "gpu", "resourceClaimName": f"c{n}"}])
        )
        await kube.until_waits(f"p{n}", "Unsupported", words)
