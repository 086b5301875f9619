"""The bridge on a real API server: binds beside kube-scheduler's, a takeover, and its memory."""

import asyncio
import signal
import tempfile
import time
from pathlib import Path
from statistics import median

import psutil

from tests.bench.figures import MIB, parser_of, show
from tests.bench.peers import NODES, TASKS, rows
from tests.bench.peers.kubernetes import (
    FLAGS,
    PODS,
    create,
    last_bind,
    traced_node,
    traced_pod,
    warm_up,
)
from tests.kubernetes.control_plane import BIN, ControlPlane, end
from tests.kubernetes.objects import HOST, node, pod, required
from tests.kubernetes.site import Bridge, Kubernetes
from tests.support.outside import TRACES
from tests.support.processes import Server, peak_memory

EVENTS = "/api/v1/namespaces/default/events"


async def last_event(kube, wanted):
    """When each pod had its Event, which both schedulers write after the bind."""
    for _ in range(2400):
        page = await kube.request("GET", EVENTS, limit="1")
        if page["metadata"].get("remainingItemCount", 0) + 1 >= wanted:
            return time.monotonic()
        await asyncio.sleep(0.25)
    raise TimeoutError("some pods got no Event")


async def empty(kube, *paths):
    for path in paths:
        while (await kube.request("GET", path, limit="1"))["items"]:
            await kube.request("DELETE", path, {"gracePeriodSeconds": 0}, limit="2000")


async def bind_rate(kube, folder, tasks, who, is_backlog):
    """From the first pod's creation, or for a backlog from the scheduler's start, until the last
    bind and the last Event.
    """
    name = "allotd" if who == "allotd" else "default-scheduler"
    pods = [traced_pod(row, name) for row in tasks]
    async with Server(Path(tempfile.mkdtemp(dir=folder)) / "data") as server:
        bridge = Bridge(server, await server.issue("bridge", "bridge"), kube.plane.bridge)
        await create(kube, pods if is_backlog else ())
        began = time.monotonic()
        if who == "allotd":
            processes = [(await bridge.start()).process, server.process]
        else:
            processes = [kube.plane.start_scheduler()]
        try:
            if not is_backlog:
                await warm_up(kube, name)
                began = time.monotonic()
            watching = asyncio.gather(last_bind(kube, len(pods)), last_event(kube, len(pods)))
            await create(kube, () if is_backlog else pods)
            (bound, last), announced = await watching
            cpu = sum(sum(psutil.Process(each.pid).cpu_times()[:2]) for each in processes)
        finally:
            await bridge.stop() if who == "allotd" else end(processes[0])
    await empty(kube, PODS, EVENTS)
    per_s = bound / (max(last, announced) - began)
    show("binds", scheduler=who, backlog=is_backlog, bound=bound, per_s=per_s, cpu_s=cpu)
    return per_s


async def compare(kube, folder, quick):
    await create(kube, map(traced_node, rows(NODES)[:: 4 if quick else 1]))
    tasks = rows(TASKS)[: 200 if quick else 5000]
    for is_backlog in (False, True):
        ratios = []
        for _ in range(1 if quick else 3):
            theirs = await bind_rate(kube, folder, tasks, "kube-scheduler", is_backlog)
            ratios.append(await bind_rate(kube, folder, tasks, "allotd", is_backlog) / theirs)
        spread = {"least": min(ratios), "median": median(ratios), "most": max(ratios)}
        show("binds, times kube-scheduler's", backlog=is_backlog, **spread)


async def take_over(kube, folder, quick):
    async with Server(folder / "takeover") as server:
        token = await server.issue("bridge", "bridge")
        leader, standby = (Bridge(server, token, kube.plane.bridge) for _ in range(2))
        await create(kube, [node("spare")])
        await leader.start()
        await standby.start("stands by")
        await leader.stop(signal.SIGKILL)
        began = time.monotonic()
        await create(kube, [pod("next")])
        await kube.until_bound("next", timeout=60)
        show("takeover", killed_to_bound_s=time.monotonic() - began)
        await standby.stop()


def running_pod(number, nodes):
    """One of a StatefulSet of 50. A third are allotd's, and a fifth of the sets shun themselves."""
    app, name = f"app-{number // 50}", f"app-{number // 50}-{number % 50}"
    labels = {
        "app": app,
        "team": f"team-{number // 5000}",
        "controller-revision-hash": f"{app}-7d9",
    }
    labels |= {
        "statefulset.kubernetes.io/pod-name": name,
        "apps.kubernetes.io/pod-index": f"{number % 50}",
    }
    shy = required(
        "podAntiAffinity", {"topologyKey": HOST, "labelSelector": {"matchLabels": {"app": app}}}
    )
    return pod(
        name,
        0.1 * (1 + number // 50 % 10),
        labels=labels,
        nodeName=f"node-{number % nodes}",
        schedulerName="default-scheduler" if number % 3 else "allotd",
        affinity=None if number // 50 % 5 else shy,
    )


async def scale(kube, folder, quick):
    nodes, pods = (100, 2000) if quick else (5000, 150_000)
    labels = {f"example.com/feature-{number}": "true" for number in range(20)}
    await create(kube, (node(f"node-{number}", 64, 8, labels) for number in range(nodes)))
    await create(kube, (running_pod(number, nodes) for number in range(pods)))
    async with Server(folder / "scale") as server:
        bridge, seq = Bridge(server, await server.issue("bridge", "bridge"), kube.plane.bridge), 0
        for start in ("first", "again"):
            began = time.monotonic()
            await bridge.start(timeout=1200)
            seconds = time.monotonic() - began
            before, seq = seq, (await server.settle(600))["seq"]
            show(
                f"{nodes} nodes and {pods} pods",
                start=start,
                in_step_s=seconds,
                events_logged=seq - before,
                bridge_peak_mib=peak_memory(bridge.process) / MIB,
                daemon_peak_mib=server.peak_memory() / MIB,
            )
            await bridge.stop()


PARTS = {"binds": compare, "takeover": take_over, "scale": scale}


async def main(options):
    if not (BIN / "etcd").exists():
        show("kubernetes", skipped="run `make kubernetes`")
        return
    for name in options.parts or PARTS:
        if name == "binds" and not TRACES.is_dir():
            show(name, skipped="set ALLOTD_TRACES to the folder of Alibaba's traces")
            continue
        with (
            tempfile.TemporaryDirectory() as made,
            ControlPlane(Path(made), *FLAGS) as plane,
        ):
            plane.start()
            async with Kubernetes(plane) as kube:
                await PARTS[name](kube, Path(made), options.quick)


if __name__ == "__main__":
    parser = parser_of(__doc__)
    parser.add_argument("parts", nargs="*", help=f"any of: {', '.join(PARTS)}")
    asyncio.run(main(parser.parse_args()))
