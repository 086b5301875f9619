"""A control plane with a daemon and bridges, and a stand-in for its kubelets."""

import asyncio
import contextlib
import os
import signal
import subprocess
from collections import Counter

import aiohttp
import msgspec

from allotd.events.quantities import parse_quantity
from tests.kubernetes.objects import GPU, named
from tests.support.processes import ALLOTD
from tests.support.waits import until

_PATHS = {
    "Node": "/api/v1/nodes",
    "Namespace": "/api/v1/namespaces",
    "Pod": "/api/v1/namespaces/{}/pods",
    "Event": "/api/v1/namespaces/{}/events",
    "Job": "/apis/batch/v1/namespaces/{}/jobs",
    "PersistentVolume": "/api/v1/persistentvolumes",
    "PersistentVolumeClaim": "/api/v1/namespaces/{}/persistentvolumeclaims",
    "CSINode": "/apis/storage.k8s.io/v1/csinodes",
    "PodDisruptionBudget": "/apis/policy/v1/namespaces/{}/poddisruptionbudgets",
    "PriorityClass": "/apis/scheduling.k8s.io/v1/priorityclasses",
    "StatefulSet": "/apis/apps/v1/namespaces/{}/statefulsets",
    "StorageClass": "/apis/storage.k8s.io/v1/storageclasses",
    "CSIDriver": "/apis/storage.k8s.io/v1/csidrivers",
    "CSIStorageCapacity": "/apis/storage.k8s.io/v1/namespaces/{}/csistoragecapacities",
    "DeviceClass": "/apis/resource.k8s.io/v1/deviceclasses",
    "ResourceSlice": "/apis/resource.k8s.io/v1/resourceslices",
    "ResourceClaim": "/apis/resource.k8s.io/v1/namespaces/{}/resourceclaims",
    "ResourceClaimTemplate": "/apis/resource.k8s.io/v1/namespaces/{}/resourceclaimtemplates",
    "Queue": "/apis/allotd.io/v1alpha1/queues",
    "Lease": "/apis/coordination.k8s.io/v1/namespaces/{}/leases",
}
_NOW = {"gracePeriodSeconds": 0, "propagationPolicy": "Background"}
ENDS = "test/ends"
"""An annotation with the phase in which the stand-in for kubelets ends a pod at once."""


class Refused(AssertionError):
    pass


class Kubernetes:
    """The API, as its admin. Use it with `async with`."""

    def __init__(self, plane):
        self.plane = plane

    async def __aenter__(self):
        headers = {"Authorization": f"Bearer {self.plane.token}"}
        self.http = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(ssl=False), headers=headers
        )
        return self

    async def __aexit__(self, *_):
        await self.http.close()

    async def request(self, method, path, body=None, patch="strategic-merge", **query):
        kind = f"application/{patch}-patch+json" if method == "PATCH" else "application/json"
        options = {"data": body and msgspec.json.encode(body), "headers": {"Content-Type": kind}}
        async with self.http.request(method, self.plane.url + path, params=query, **options) as got:
            answer = await got.read()
        if got.status >= 300:
            raise Refused(got.status, answer[:1000])
        return msgspec.json.decode(answer)

    async def create(self, *objects):
        for each in objects:
            await self.request(
                "POST", path_of(each["kind"], each["metadata"].get("namespace")), each
            )

    async def get(self, name, kind="Pod", namespace="default"):
        return await self.request("GET", f"{path_of(kind, namespace)}/{name}")

    async def patch(self, name, body, kind="Pod", namespace="default", **options):
        await self.request("PATCH", f"{path_of(kind, namespace)}/{name}", body, **options)

    async def delete(self, name, kind="Pod", namespace="default", now=True):
        await self.request("DELETE", f"{path_of(kind, namespace)}/{name}", _NOW if now else None)

    async def all(self, kind="Pod"):
        return (await self.request("GET", _PATHS[kind].replace("/namespaces/{}", "")))["items"]

    async def bound(self):
        """The node of each pod that has one, and is neither over nor being deleted."""
        pods = (
            p for p in await self.all() if not (is_over(p) or "deletionTimestamp" in p["metadata"])
        )
        return {p["metadata"]["name"]: n for p in pods if (n := p["spec"].get("nodeName"))}

    async def until_bound(self, *names, timeout=30):
        async def all_are():
            return (bound := await self.bound()).keys() >= set(names) and bound

        return await until(all_are, timeout)

    async def until_count(self, count):
        async def has():
            return len(bound := await self.bound()) == count and [bound]

        return (await until(has, 40))[0]

    async def reasons(self):
        """How many pods wait for each reason."""
        waiting = (p for p in await self.all() if "nodeName" not in p["spec"])
        return Counter(c.get("reason") for p in waiting for c in p["status"].get("conditions", ()))

    async def until_waits(self, name, reason, saying="", namespace="default"):
        """Gives its message."""
        seen = []

        async def says():
            pod = await self.get(name, namespace=namespace)
            assert "nodeName" not in pod["spec"], f"{name} was bound"
            seen[:] = pod["status"].get("conditions", ())
            found = (c["message"] for c in seen if (c["status"], c["reason"]) == ("False", reason))
            return next((message for message in found if saying in message), None)

        try:
            return await until(says)
        except (TimeoutError, AssertionError) as error:
            error.add_note(str(seen))
            raise

    async def define(self, api, kind):
        """A kind that another project installs. Its objects may have any fields."""
        (group, version), plural = api.split("/"), f"{kind.lower()}s"
        schema = {
            "openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
        }
        served = {"name": version, "served": True, "storage": True, "schema": schema}
        about = {
            "name": f"{plural}.{group}",
            "annotations": {"api-approved.kubernetes.io": "unapproved"},
        }
        names = {"plural": plural, "kind": kind}
        spec = {"group": group, "scope": "Namespaced", "names": names, "versions": [served]}
        with contextlib.suppress(Refused):
            path = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"
            await self.request("POST", path, {"metadata": about, "spec": spec})

        async def is_served():
            with contextlib.suppress(Refused):
                return await self.request("DELETE", f"/apis/{api}/namespaces/default/{plural}")

        await until(is_served)

    async def custom(self, api, kind, name, spec, **about):
        """Makes one of a kind that is defined. Gives the reference that its pods have to it."""
        path = f"/apis/{api}/namespaces/default/{kind.lower()}s"
        made = await self.request(
            "POST", path, named(kind, name, apiVersion=api, spec=spec, **about)
        )
        return {
            "apiVersion": api,
            "kind": kind,
            "name": name,
            "uid": made["metadata"]["uid"],
            "controller": True,
        }

    async def clear(self):
        await self.request("DELETE", path_of("StatefulSet", "default"), _NOW)
        for kind in (
            *("Job", "PodDisruptionBudget", "Pod", "PersistentVolumeClaim", "PersistentVolume"),
            *("ResourceClaim", "CSIStorageCapacity"),
        ):
            for each in await self.all(kind):
                about = each["metadata"]
                where = about["name"], kind, about.get("namespace")
                with contextlib.suppress(Refused):
                    await self.request("DELETE", f"{path_of(*where[1:])}/{where[0]}", _NOW)
                    await self.patch(
                        where[0], {"metadata": {"finalizers": None}}, *where[1:], patch="merge"
                    )
        for kind in (
            *("Node", "CSINode", "Event", "StorageClass", "CSIDriver", "Queue"),
            *("DeviceClass", "ResourceSlice", "ResourceClaimTemplate"),
        ):
            await self.request("DELETE", path_of(kind, "default"))
        await self.patch("allotd", {"spec": None}, "Lease", "kube-system", patch="merge")

    async def be_kubelets(self):
        """Starts each bound pod, ends those marked `ENDS`, and completes deletions."""
        while True:
            with contextlib.suppress(Refused, aiohttp.ClientError):
                await self.run_pods()
            await asyncio.sleep(0.1)

    async def run_pods(self):
        for pod in await self.all():
            about, phase = pod["metadata"], pod["status"]["phase"]
            path = f"{path_of('Pod', about['namespace'])}/{about['name']}"
            ends = about.get("annotations", {}).get(ENDS)
            if "nodeName" not in pod["spec"]:
                continue
            if phase == "Pending" or (
                phase == "Running" and (ends or "deletionTimestamp" in about)
            ):
                phase = "Running" if phase == "Pending" else ends or "Failed"
                ready = [{"type": "Ready", "status": str(phase == "Running")}]
                status = {"phase": phase, "conditions": ready}
                await self.request(
                    "PATCH", f"{path}/status", {"metadata": {"uid": about["uid"]}, "status": status}
                )
            elif about.get("deletionGracePeriodSeconds"):
                await self.request("DELETE", path, _NOW | {"preconditions": {"uid": about["uid"]}})


class Bridge:
    """A real `allotd kubernetes`, under the shipped RBAC and with a bridge's token."""

    def __init__(self, server, token, kubeconfig, *flags):
        self._command = [ALLOTD, "kubernetes", "--kubeconfig", kubeconfig, *flags]
        self._environment = os.environ | server.environment | {"ALLOTD_TOKEN": token}
        self._log = server.data.with_name(f"bridge-{id(self)}.log")
        self.process, self.warnings_are_expected = None, False

    @property
    def log(self):
        return self._log.read_text()

    async def start(self, saying="in step", timeout=60):
        with self._log.open("wb") as log:
            self.process = subprocess.Popen(self._command, stderr=log, env=self._environment)  # noqa: ASYNC220
        await self.until_says(saying, timeout)
        return self

    async def until_says(self, words, timeout=60):
        def says():
            assert self.process.poll() is None, self.log
            return words in self.log

        await until(says, timeout)

    async def stop(self, number=signal.SIGTERM):
        self.process.send_signal(number)
        return await asyncio.to_thread(self.process.wait, 30)


def path_of(kind, namespace):
    return _PATHS[kind].format(namespace or "default")


def is_over(pod):
    return pod["status"]["phase"] in ("Succeeded", "Failed")


async def charges_differ(kube, server):
    """What each node is charged by the daemon and by its pods, where they differ."""
    ours, theirs, nodes = Counter(), Counter(), await server.items("/v1/nodes")
    for node in nodes:
        for name in ("cpu", "gpu"):
            ours[node["id"], name] = sum(node[k].get(name, 0) for k in ("allocated", "occupied"))
    for pod in await kube.all():
        requests = pod["spec"]["containers"][0]["resources"].get("requests", {})
        for name, key in (("cpu", "cpu"), ("gpu", GPU)):
            if (pod["spec"].get("nodeName"), name) in ours and not is_over(pod):
                theirs[pod["spec"]["nodeName"], name] += parse_quantity(requests.get(key, 0))
    return {k: (ours[k], theirs[k]) for k in ours if abs(ours[k] - float(theirs[k])) > 1e-6}


async def until_charged(kube, server, timeout=30, only=None):
    last = []

    async def agree():
        found = await charges_differ(kube, server)
        last[:] = [{key: pair for key, pair in found.items() if only in (None, key[1])}]
        return not last[0]

    try:
        await until(agree, timeout)
    except (TimeoutError, AssertionError) as error:
        error.add_note(str(last))
        raise


async def logged(server, type):
    return await server.items("/v1/events", type=type)


async def until_holds(get, expected):
    async def holds():
        return await get() == expected

    await until(holds, 40)
