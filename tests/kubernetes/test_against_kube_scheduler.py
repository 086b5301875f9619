"""On clusters made from a seed, allotd finds a pod a node exactly when kube-scheduler does.

Each pod goes to allotd first. Its twin then goes to kube-scheduler, which scores nothing but a
preference for allotd's choice, and so picks that node unless a filter rules it out.
"""

import contextlib
import os
import time
from collections import Counter
from random import Random

import pytest

from tests.kubernetes.control_plane import end
from tests.kubernetes.objects import (
    GPU,
    HOST,
    at_least,
    claimed,
    device_class,
    devices,
    fresh_claim,
    gpus_on,
    named,
    node,
    pod,
    required,
    storage_class,
    using,
    volume,
)
from tests.kubernetes.site import Refused, until_charged
from tests.support.waits import until

SEEDS = range(int(os.environ.get("ALLOTD_KUBERNETES_SEEDS", 3)))
ZONE = "topology.kubernetes.io/zone"
NAMESPACES = ("default", "default", "vision", "speech")
# Each scheduler may see a pod before its claim.
_NOT_SEEN_YET = ("does not exist", "not found", "could not find", "being deleted")
ONLY_PREFERENCE = {
    "score": {"disabled": [{"name": "*"}], "enabled": [{"name": "NodeAffinity"}]},
    "postFilter": {"disabled": [{"name": "*"}]},
}


class World:
    def __init__(self, seed):
        self.random = Random(seed)
        # allotd puts nothing on a cordoned node, even a pod that tolerates everything.
        self.has_cordons = seed % 2 == 0
        self.has_claims = seed % 3 != 0
        self.names = [f"n{number}" for number in range(self.random.randint(3, 6))]

    def some(self, *options, chance=0.3):
        return [option for option in options if self.random.random() < chance]

    def objects(self):
        pick = self.random.choice
        for name in self.names:
            labels = (ZONE, pick("abc")), ("rack", pick("12345")), ("gpu.model", pick("xy"))
            taints = [
                {"key": key, "value": pick(["", "v"]), "effect": effect}
                for key in ("t", "u")
                for effect in self.some("NoSchedule", "NoExecute", "PreferNoSchedule", chance=0.07)
            ]
            cordoned = self.has_cordons and self.random.random() < 0.15
            labels = dict(self.some(*labels, chance=0.8)) | {"nvidia.com/gpu.product": "x"}
            size = (
                pick([4, 8, 16]),
                0 if self.has_claims and name in self.names[::2] else pick([0, 4]),
                labels,
                pick([3, 110, 110]),
            )
            yield node(name, *size, taints=taints, unschedulable=cordoned)
            driver = {"name": "few.test", "nodeID": name, "allocatable": {"count": pick([0, 1, 2])}}
            yield named("CSINode", name, spec={"drivers": self.some(driver, chance=0.8)})
            if self.has_claims:
                yield from self.storage_of(name)
        if self.has_claims:
            zones = [{"matchLabelExpressions": [{"key": ZONE, "values": ["a", "c"]}]}]
            yield from (device_class(), storage_class("local"))
            yield storage_class(
                "cloud", "few.test", allowedTopologies=self.some(*zones, chance=0.5)
            )
            yield named("CSIDriver", "few.test", spec={"storageCapacity": pick([True, False])})
        for space in dict.fromkeys(NAMESPACES):
            near = {"required": {"nodeSelectorTerms": [{"matchExpressions": [self.node_test()]}]}}
            yield from claimed(f"{space}-near", space, nodeAffinity=near)
            yield from claimed(f"{space}-zoned", space, labels={ZONE: pick(["a", "b__c"])})
            yield from claimed(f"{space}-sole", space, modes=["ReadWriteOncePod"])

    def storage_of(self, name):
        pick = self.random.choice
        for n in range(pick([0, 1, 2])):
            yield volume(f"{name}-{n}", "local", name, pick([1, 2, 4]), labels={"disk": pick("xy")})
        room = {"nodeTopology": {"matchLabels": {HOST: name}}, "capacity": pick(["1Gi", "8Gi"])}
        yield named("CSIStorageCapacity", name, storageClassName="cloud", **room)
        if name in self.names[::2]:  # The others have the device plugin.
            yield gpus_on(name, *self.random.choices([24, 80], k=pick([1, 3])))

    def claims_of(self, made):
        """Those that wait for it. They are made anew for each scheduler."""
        pick, about = self.random.choice, made["metadata"]
        name, space = f"{about['name']}-own", about["namespace"]
        if not self.has_claims or self.random.random() < 0.4:
            return []
        if pick([True, False]) and GPU not in made["spec"]["containers"][0]["resources"]["limits"]:
            made["spec"]["resourceClaims"] = [{"name": "gpu", "resourceClaimName": name}]
            return [
                named(
                    "ResourceClaim",
                    name,
                    namespace=space,
                    spec=devices(pick([1, 2]), *self.some(at_least(40))),
                )
            ]
        made["spec"]["volumes"] += using(name)
        labelled = {"selector": {"matchLabels": {"disk": "x"}}}
        kind, more = pick([("local", {}), ("local", labelled), ("cloud", {})])
        return [fresh_claim(name, kind, pick([1, 2]), space, **more)]

    def node_test(self):
        key, operator, *values = self.random.choice(
            [
                *((ZONE, "In", "a", "b"), (ZONE, "NotIn", "a"), (ZONE, "Exists")),
                *(("rack", "Gt", "2"), ("rack", "Lt", "4"), ("rack", "DoesNotExist")),
                *(("gpu.model", "In", "x"), ("gpu.model", "NotIn", "x")),
            ]
        )
        return {"key": key, "operator": operator, "values": values}

    def selector(self):
        key, operator, *values = self.random.choice(
            [
                ("app", "In", "p", "q"),
                ("app", "NotIn", "p"),
                ("tier", "Exists"),
                ("tier", "DoesNotExist"),
            ]
        )
        test = {"matchExpressions": [{"key": key, "operator": operator, "values": values}]}
        exact = {"matchLabels": {"app": self.random.choice("pqr")}}
        return self.random.choice([exact, exact, exact, test, test, exact | test, {}, None])

    def pod_term(self):
        pick = self.random.choice
        term = {"topologyKey": pick([HOST, HOST, ZONE, "rack"]), "labelSelector": self.selector()}
        scopes = ({"namespaces": ["vision"]}, {"namespaceSelector": {}})
        term |= pick(
            [{}, {}, {}, *scopes, {"namespaceSelector": {"matchLabels": {"team": "speech"}}}]
        )
        keys = ({"matchLabelKeys": ["shard"]}, {"mismatchLabelKeys": ["shard"]})
        return term | (pick([{}, {}, {}, *keys]) if term["labelSelector"] is not None else {})

    def spread(self, key):
        pick, selector = self.random.choice, self.selector()
        return {
            **{"topologyKey": key, "maxSkew": pick([1, 1, 2]), "labelSelector": selector},
            "whenUnsatisfiable": "DoNotSchedule",
            "minDomains": pick([None, None, 3]),
            "nodeAffinityPolicy": pick([None, "Honor", "Ignore"]),
            "nodeTaintsPolicy": pick([None, "Honor", "Ignore"]),
            "matchLabelKeys": self.some("shard") if selector is not None else None,
        }

    def pod(self, name):
        """The objects that it needs, and then itself."""
        pick, some, space = self.random.choice, self.some, self.random.choice(NAMESPACES)
        affinity, by_name = {}, {"key": "metadata.name", "values": [pick(self.names)]}
        terms = [{"matchExpressions": [self.node_test(), *some(self.node_test())]} for _ in "ab"]
        terms += {}, {"matchFields": [by_name | {"operator": pick(["In", "NotIn"])}]}
        for kind, found in (
            ("nodeAffinity", some(*terms, chance=0.15)),
            ("podAffinity", some(self.pod_term(), self.pod_term(), chance=0.15)),
            ("podAntiAffinity", some(self.pod_term(), self.pod_term(), chance=0.1)),
        ):
            affinity |= required(kind, *found) if found else {}
        tolerations = some(
            *({"key": key, "operator": "Exists"} for key in "tu"),
            *({"key": "t", "value": "v"}, {"key": "u"}),
            *([] if self.has_cordons else [{"operator": "Exists"}]),
        )
        port = {
            "containerPort": 1,
            "hostPort": pick([80, 80, 81]),
            "protocol": pick(["TCP", "UDP"]),
        }
        claims = some(f"{space}-near", f"{space}-zoned", f"{space}-sole", name, chance=0.1)
        made = pod(
            name,
            pick([0, 0.5, 0.5, 1, 3]),
            pick([0, 0, 0, 1, 3]),
            {"app": pick("pqr"), **dict(some(("tier", "x"), ("shard", pick("12")), chance=0.5))},
            namespace=space,
            ports=some(port | {"hostIP": pick(["", "0.0.0.0", "10.0.0.1", "10.0.0.2"])}),
            affinity=affinity,
            nodeSelector=dict(some((ZONE, pick("abc")), ("gpu.model", "x"), chance=0.07)),
            tolerations=[
                t | {"effect": pick(["", "NoSchedule", "NoExecute"])} for t in tolerations
            ],
            topologySpreadConstraints=[self.spread(key) for key in some(ZONE, HOST, chance=0.25)],
            volumes=using(*claims),
        )
        return *(claimed(name, space, driver="few.test") if name in claims else ()), made


async def node_of_claim(kube, about):
    """No controller binds claims here, so a scheduler's choice shows on the claim or its volume."""
    claim = (await kube.get(about["name"], "PersistentVolumeClaim", about["namespace"]))["metadata"]
    volumes = await kube.all("PersistentVolume")
    taken = (v for v in volumes if v["spec"].get("claimRef", {}).get("uid") == claim["uid"])
    selected = claim.get("annotations", {}).get("volume.kubernetes.io/selected-node")
    return selected or next((each["metadata"]["name"].partition("-")[0] for each in taken), None)


async def take_back(kube, made, own):
    await kube.delete(made["metadata"]["name"], namespace=made["metadata"]["namespace"])
    for each in own:
        where = each["metadata"]["name"], each["kind"], each["metadata"]["namespace"]
        await kube.delete(*where)
        with contextlib.suppress(Refused):
            await kube.patch(
                where[0], {"metadata": {"finalizers": None}}, *where[1:], patch="merge"
            )
    await free_volumes(kube) if own else None


async def free_volumes(kube):
    for each in await kube.all("PersistentVolume"):
        is_taken = each["spec"].get("claimRef") or each["status"]["phase"] != "Available"
        if each["spec"].get("storageClassName") == "local" and is_taken:
            name = each["metadata"]["name"]
            await kube.patch(name, {"spec": {"claimRef": None}}, "PersistentVolume")
            await kube.patch(
                f"{name}/status", {"status": {"phase": "Available"}}, "PersistentVolume"
            )


async def verdict(kube, made, own):
    """The pod's node, or else why it has none."""
    about = made["metadata"]

    async def decided():
        now = await kube.get(about["name"], namespace=about["namespace"])
        for claim in (each for each in own if each["kind"] == "PersistentVolumeClaim"):
            if chosen := await node_of_claim(kube, claim["metadata"]):
                return chosen, []
        why = [each["message"] for each in now["status"].get("conditions", ()) if "message" in each]
        why = [each for each in why if not any(words in each for words in _NOT_SEEN_YET)]
        return (now["spec"].get("nodeName") or why) and (now["spec"].get("nodeName"), why)

    await kube.create(*own, made)
    return await until(decided, 60)


@pytest.mark.parametrize("seed", SEEDS)
async def test_allotd_finds_a_node_exactly_when_kube_scheduler_does(kube, server, bridges, seed):
    world, outcomes = World(seed), Counter()
    probes = [world.pod(f"p{number}") for number in range(40)]
    await kube.create(*world.objects(), *(each for *needed, _ in probes for each in needed))
    await free_volumes(kube)
    scheduler = kube.plane.start_scheduler(plugins=ONLY_PREFERENCE)
    try:
        await bridges().start()
        for *_, made in probes:
            name, space, spec = (
                made["metadata"]["name"],
                made["metadata"]["namespace"],
                made["spec"],
            )
            ours, why = await verdict(kube, made, own := world.claims_of(made))
            await take_back(kube, made, own)
            choice = {"key": HOST, "operator": "In", "values": [ours or "none"]}
            spec["affinity"].setdefault("nodeAffinity", {})[
                "preferredDuringSchedulingIgnoredDuringExecution"
            ] = [{"weight": 100, "preference": {"matchExpressions": [choice]}}]
            spec["schedulerName"] = "default-scheduler"
            theirs, why_not = await verdict(kube, made, own)
            # kube-scheduler holds a deleted pod's room until its binder of volumes next looks.
            give_up = time.monotonic() + 10
            while theirs != ours and time.monotonic() < give_up:
                await take_back(kube, made, own)
                theirs, why_not = await verdict(kube, made, own)
            assert ours == theirs, (made, why, why_not)
            outcomes[bool(ours)] += 1
            # Most stay, and some of those are left terminating.
            if own and not (theirs and "resourceClaims" in spec):
                await take_back(kube, made, own)
            elif not theirs or (fate := world.random.random()) < 0.3:
                await kube.delete(
                    name, namespace=space, now=not (theirs and own) and (not theirs or fate < 0.15)
                )
        await until_charged(kube, server, only="cpu" if world.has_claims else None)
    finally:
        end(scheduler)
    print(f"seed {seed}: {outcomes[True]} placed, {outcomes[False]} not")
    assert len(outcomes) == 2
