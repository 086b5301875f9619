"""kube-scheduler and its API server, with client rate limits lifted."""

import asyncio
import time

import msgspec

from tests.bench.figures import MIB
from tests.kubernetes.control_plane import BIN, ControlPlane
from tests.kubernetes.objects import pod
from tests.kubernetes.site import Kubernetes
from tests.support.processes import peak_memory

NEEDS = BIN / "kube-scheduler"
FLAGS = "--enable-priority-and-fairness=false", "--delete-collection-workers=16"
# Kubernetes has no shares of a GPU, so both schedulers get one pool of thousandths on each node.
GPU = "example.com/gpu-milli"
PODS = "/api/v1/namespaces/default/pods"
ONLY_METADATA = {"Accept": "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1"}


def traced_node(row):
    size = {"cpu": f"{row['cpu_milli']}m", "memory": f"{row['memory_mib']}Mi", "pods": "1000"}
    size[GPU] = str(int(row["gpu"]) * 1000)
    return {"kind": "Node", "metadata": {"name": row["sn"]}, "status": {"capacity": size}}


def traced_pod(row, scheduler):
    size = {"cpu": f"{row['cpu_milli']}m", "memory": f"{row['memory_mib']}Mi"}
    size[GPU] = str(int(row["num_gpu"]) * int(row["gpu_milli"]))
    containers = [{"name": "main", "image": "none", "resources": {"limits": size}}]
    spec = {"schedulerName": scheduler, "containers": containers}
    return {"kind": "Pod", "metadata": {"name": row["name"]}, "spec": spec}


async def create(kube, objects):
    async def client():
        for each in objects:
            await kube.create(each)

    objects = iter(objects)
    await asyncio.gather(*(client() for _ in range(16)))


async def last_bind(kube, wanted):
    """How many pods were bound, and when the last was. Ten quiet seconds end the wait."""
    bound, last, query = set(), 0, {"watch": "1", "fieldSelector": "spec.nodeName!="}
    while len(bound) < wanted:  # The server drops a watch that lags.
        url = kube.plane.url + PODS
        async with kube.http.get(url, params=query, headers=ONLY_METADATA) as changes:
            try:
                while len(bound) < wanted and (
                    line := await asyncio.wait_for(changes.content.readline(), 10)
                ):
                    about = msgspec.json.decode(line)["object"]["metadata"]
                    bound.add(about["name"])
                    query["resourceVersion"], last = about["resourceVersion"], time.monotonic()
            except TimeoutError:
                break
    return len(bound), last


async def warm_up(kube, scheduler):
    await create(kube, [pod("warm", 0, schedulerName=scheduler)])
    await kube.until_bound("warm")
    await kube.delete("warm")


async def measure(folder, nodes, tasks):
    """From the first pod's creation to the last bind."""
    pods = [traced_pod(row, "default-scheduler") for row in tasks]
    with ControlPlane(folder, *FLAGS) as plane:
        plane.start()
        async with Kubernetes(plane) as kube:
            await create(kube, map(traced_node, nodes))
            scheduler = plane.start_scheduler()
            await warm_up(kube, "default-scheduler")
            began = time.monotonic()
            (placed, last), _ = await asyncio.gather(last_bind(kube, len(pods)), create(kube, pods))
        peak = sum(map(peak_memory, (plane.etcd, plane.api_server, scheduler)))
    return {"placed": placed, "per_second": placed / (last - began), "peak_mib": peak / MIB}
