"""On clusters made from a seed, allotd finds a pod a node exactly when kube-scheduler does.

Each pod goes to allotd first. Its twin then goes to kube-scheduler, which scores nothing but a
preference for allotd's choice, and so picks that node unless a filter rules it out.
"""

import os
from collections import Counter
from random import Random

import pytest

from tests.kubernetes.control_plane import end
from tests.kubernetes.objects import HOST, claimed, named, node, pod, required, using
from tests.kubernetes.site import until_charged
from tests.support.waits import until

SEEDS = range(int(os.environ.get("ALLOTD_KUBERNETES_SEEDS", 3)))
ZONE = "topology.kubernetes.io/zone"
NAMESPACES = ("default", "default", "vision", "speech")
ONLY_PREFERENCE = {
    "score": {"disabled": [{"name": "*"}], "enabled": [{"name": "NodeAffinity"}]},
    "postFilter": {"disabled": [{"name": "*"}]},
}


class World:
    def __init__(self, seed):
        self.random = Random(seed)
        # allotd puts nothing on a cordoned node, even a pod that tolerates everything.
        self.has_cordons = seed % 2 == 0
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
            size = pick([4, 8, 16]), pick([0, 4]), labels, pick([3, 110, 110])
            yield node(name, *size, taints=taints, unschedulable=cordoned)
            driver = {"name": "few.test", "nodeID": name, "allocatable": {"count": pick([0, 1, 2])}}
            yield named("CSINode", name, spec={"drivers": self.some(driver, chance=0.8)})
        for space in dict.fromkeys(NAMESPACES):
            near = {"required": {"nodeSelectorTerms": [{"matchExpressions": [self.node_test()]}]}}
            yield from claimed(f"{space}-near", space, nodeAffinity=near)
            yield from claimed(f"{space}-zoned", space, labels={ZONE: pick(["a", "b__c"])})
            yield from claimed(f"{space}-sole", space, modes=["ReadWriteOncePod"])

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


async def verdict(kube, made):
    """The pod's node, or else why it has none."""
    about = made["metadata"]

    async def decided():
        now = await kube.get(about["name"], namespace=about["namespace"])
        why = [each["message"] for each in now["status"].get("conditions", ()) if "message" in each]
        return (now["spec"].get("nodeName") or why) and (now["spec"].get("nodeName"), why)

    await kube.create(made)
    return await until(decided, 60)


@pytest.mark.parametrize("seed", SEEDS)
async def test_allotd_finds_a_node_exactly_when_kube_scheduler_does(kube, server, bridges, seed):
    world, outcomes = World(seed), Counter()
    probes = [world.pod(f"p{number}") for number in range(40)]
    await kube.create(*world.objects(), *(each for *needed, _ in probes for each in needed))
    scheduler = kube.plane.start_scheduler(plugins=ONLY_PREFERENCE)
    try:
        await bridges().start()
        for *_, made in probes:
            name, space, spec = (
                made["metadata"]["name"],
                made["metadata"]["namespace"],
                made["spec"],
            )
            ours, why = await verdict(kube, made)
            await kube.delete(name, namespace=space)
            choice = {"key": HOST, "operator": "In", "values": [ours or "none"]}
            spec["affinity"].setdefault("nodeAffinity", {})[
                "preferredDuringSchedulingIgnoredDuringExecution"
            ] = [{"weight": 100, "preference": {"matchExpressions": [choice]}}]
            spec["schedulerName"] = "default-scheduler"
            theirs, why_not = await verdict(kube, made)
            assert ours == theirs, (made, why, why_not)
            outcomes[bool(ours)] += 1
            # Most stay, and some of those are left terminating.
            if not theirs or (fate := world.random.random()) < 0.3:
                await kube.delete(name, namespace=space, now=not theirs or fate < 0.15)
        await until_charged(kube, server)
    finally:
        end(scheduler)
    print(f"seed {seed}: {outcomes[True]} placed, {outcomes[False]} not")
    assert len(outcomes) == 2
