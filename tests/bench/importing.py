"""Imports `kubectl get nodes,pods -A -o json` of a large cluster into a real daemon, twice.

    python -m tests.bench.importing [--quick]

The aim is 5,000 nodes and 150,000 pods in under a minute and 1 GiB. Objects are as wordy as a real
server's, so the full list takes about 1.2 GB of disk.
"""

import asyncio
import json
import os
import subprocess
import tempfile
import textwrap
import time
import uuid
from pathlib import Path

from tests.bench.figures import MIB, is_quick, show
from tests.support.processes import ALLOTD, Server

WHEN = "2026-01-05T09:30:00Z"


def conditions(*kinds):
    return [
        {"lastProbeTime": None, "lastTransitionTime": WHEN, "status": "True", "type": kind}
        for kind in kinds
    ]


def metadata(name, **more):
    return {"creationTimestamp": WHEN, "name": name, "resourceVersion": "1", "uid": "@UID", **more}


def node():
    size = {"cpu": "64", "memory": "527988372Ki", "nvidia.com/gpu": "8", "pods": "110"}
    labels = {"kubernetes.io/hostname": "@NODE", "nvidia.com/gpu.product": "A100"}
    images = [
        {"names": [f"example.com/image-{n}@sha256:{n:064}"], "sizeBytes": n} for n in range(30)
    ]
    return {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": metadata("@NODE", labels=labels),
        "spec": {"podCIDR": "10.0.0.0/24"},
        "status": {
            "allocatable": size,
            "capacity": size,
            "conditions": conditions("Ready"),
            "images": images,
        },
    }


def pod():
    resources = {"limits": {"memory": "2Gi"}, "requests": {"cpu": "@CPU", "memory": "2Gi"}}
    mounts = [{"mountPath": "/var/run/secrets", "name": "access", "readOnly": True}]
    container = {
        "env": [{"name": f"SETTING_{n}", "value": "on"} for n in range(5)],
        "image": "example.com/shop/web:1.2.3",
        "imagePullPolicy": "IfNotPresent",
        "name": "main",
        "ports": [{"containerPort": 8080, "protocol": "TCP"}],
        "resources": resources,
        "terminationMessagePath": "/dev/termination-log",
        "volumeMounts": mounts,
    }
    status = {
        "allocatedResources": resources["requests"],
        "containerID": f"containerd://{0:064}",
        "imageID": f"example.com/shop/web@sha256:{0:064}",
        "lastState": {},
        "name": "main",
        "ready": True,
        "resources": resources,
        "restartCount": 0,
        "state": {"running": {"startedAt": WHEN}},
        "volumeMounts": mounts,
    }
    owner = {"apiVersion": "apps/v1", "controller": True, "kind": "ReplicaSet", "name": "web"}
    sources = [
        {"serviceAccountToken": {"expirationSeconds": 3607, "path": "token"}},
        {"configMap": {"items": [{"key": "ca.crt", "path": "ca.crt"}], "name": "root-ca"}},
        {"downwardAPI": {"items": [{"fieldRef": {"fieldPath": "metadata.namespace"}}]}},
    ]
    tolerations = [
        {"effect": "NoExecute", "key": key, "operator": "Exists", "tolerationSeconds": 300}
        for key in ("node.kubernetes.io/not-ready", "node.kubernetes.io/unreachable")
    ]
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": metadata("@POD", namespace="shop", labels={"a": "b"}, ownerReferences=[owner]),
        "spec": {
            "containers": [container],
            "dnsPolicy": "ClusterFirst",
            "nodeName": "@NODE",
            "restartPolicy": "Always",
            "schedulerName": "default-scheduler",
            "tolerations": tolerations,
            "volumes": [{"name": "access", "projected": {"defaultMode": 420, "sources": sources}}],
        },
        "status": {
            "conditions": conditions("Initialized", "Ready", "ContainersReady", "PodScheduled"),
            "containerStatuses": [status],
            "phase": "Running",
            "podIPs": [{"ip": "10.0.0.7"}],
            "startTime": WHEN,
        },
    }


def write_list(file, nodes, pods):
    """Gives the millicores that its pods hold, and the file's bytes."""
    texts = [textwrap.indent(json.dumps(each, indent=4), " " * 8) for each in (node(), pod())]
    held = 0
    with file.open("w") as out:
        out.write('{\n    "apiVersion": "v1",\n    "items": [')
        for n in range(nodes + pods):
            cpu = 0 if n < nodes else 10 * (n % 200 + 1)
            held += cpu
            text = (
                texts[n >= nodes].replace("@NODE", f"node-{n % nodes}").replace("@CPU", f"{cpu}m")
            )
            text = text.replace("@POD", f"web-{n}").replace("@UID", str(uuid.UUID(int=n)))
            out.write(f"{',' * bool(n)}\n{text}")
        out.write('\n    ],\n    "kind": "List"\n}\n')
    return held, file.stat().st_size


def run_import(file, server):
    """Its seconds, those on a CPU, and its peak of resident bytes."""
    began, quiet = time.perf_counter(), subprocess.DEVNULL
    command, environment = [ALLOTD, "import", file], os.environ | server.environment
    with subprocess.Popen(command, env=environment, stdout=quiet, stderr=quiet) as process:
        _, status, usage = os.wait4(process.pid, 0)
    assert status == 0, "the import failed"
    return time.perf_counter() - began, usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024


async def main(nodes, pods):
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "cluster.json")
        held, size = write_list(file, nodes, pods)
        async with Server(Path(folder, "data")) as server:
            for measurement in ("import", "import again"):
                before = server.cpu_seconds()
                seconds, busy, peak = await asyncio.to_thread(run_import, file, server)
                cluster = await server.get("/v1/cluster")
                assert cluster["occupied"]["cpu"] == held / 1000
                assert cluster["allocations"]["running"] == pods
                figures = {
                    "nodes": nodes,
                    "pods": pods,
                    "file_mib": round(size / MIB),
                    "seconds": round(seconds, 1),
                    "importer_cpu_seconds": round(busy, 1),
                    "daemon_cpu_seconds": round(server.cpu_seconds() - before, 1),
                    "importer_peak_mib": round(peak / MIB),
                    "daemon_peak_mib": round(server.peak_memory() / MIB),
                    "importer_peak_to_file": round(peak / size, 2),
                }
                show(measurement, **figures)


if __name__ == "__main__":
    asyncio.run(main(500, 15_000) if is_quick(__doc__) else main(5_000, 150_000))
