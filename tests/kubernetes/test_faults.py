"""The bridge mends whatever it missed, and no fault leaks or doubles a charge."""

import asyncio
import contextlib
import json
import os
import signal
import sys
from collections import Counter
from itertools import pairwise
from random import Random

import aiohttp
import pytest

from tests.kubernetes.control_plane import end, free_port
from tests.kubernetes.objects import HOST, claimed, foreign, gang, node, pod, required, using
from tests.kubernetes.proxy import Proxy
from tests.kubernetes.site import ENDS, Refused, is_over, logged, until_charged, until_holds
from tests.support.builders import event
from tests.support.builders import node as agents_node
from tests.support.processes import ALLOTD
from tests.support.waits import until

SEEDS = range(int(os.environ.get("ALLOTD_KUBERNETES_SEEDS", 1)))
BRIEF = ("--lease-seconds", "2")


async def bind(kube, name, to):
    body = {"metadata": {"name": name}, "target": {"name": to}}
    await kube.request("POST", f"/api/v1/namespaces/default/pods/{name}/binding", body)


@contextlib.asynccontextmanager
async def refusing_binds(kube, unless):
    """An admission policy refuses to bind g-1."""
    rule = {"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"]}
    policy = {
        "matchConstraints": {"resourceRules": [rule | {"resources": ["pods/binding"]}]},
        "validations": [{"expression": f"request.name != 'g-1' || {unless}", "message": "not it"}],
    }
    binding = {"policyName": "no", "validationActions": ["Deny"]}
    api = "/apis/admissionregistration.k8s.io/v1/validatingadmissionpolic"

    async def is_in_force():
        with pytest.raises(Refused) as refusal:
            await bind(kube, "g-1", "a")
        return "not it" in str(refusal.value)

    await kube.request("POST", f"{api}ies", {"metadata": {"name": "no"}, "spec": policy})
    await kube.request("POST", f"{api}ybindings", {"metadata": {"name": "no"}, "spec": binding})
    try:
        await kube.create(foreign("g-1", "a"))
        await until(is_in_force)
        await kube.delete("g-1")
        yield
    finally:
        await kube.request("DELETE", f"{api}ybindings/no")
        await kube.request("DELETE", f"{api}ies/no")


async def test_a_gang_that_admission_refuses_in_part_loses_no_pod(kube, server, bridge):
    async with refusing_binds(kube, unless="false"):
        await kube.create(node("a"), *gang("g", 3))
        await kube.until_waits("g-1", "BindRefused", "not it")
        assert await kube.bound() == {}
    await kube.until_bound("g-0", "g-1", "g-2")
    await until_charged(kube, server)


async def test_if_one_bind_of_a_gang_fails_the_rest_are_undone(kube, server, bridge, kubelets):
    async def names():
        return [each["metadata"]["name"] for each in await kube.all()]

    async with refusing_binds(kube, unless="request.dryRun"):
        await kube.create(node("a"), *gang("g", 3))
        await until_holds(names, ["g-1"])
    await until_holds(lambda: server.items("/v1/allocations", active="true"), [])
    assert "not it" in (await logged(server, "job.withdrawn"))[0]["data"]["message"]


async def test_lost_answers_and_expired_watches_are_mended(kube, server, bridges):
    async with Proxy(kube.plane) as proxy:
        config = kube.plane.kubeconfig("proxied", kube.plane.bridge_token, proxy.url)
        await kube.create(node("a"), node("b"))
        await bridges(kubeconfig=config).start()
        proxy.answers_to_lose = 3
        await kube.create(pod("again", 3), pod("gone"))
        await kube.until_bound("again", "gone")
        await until(lambda: logged(server, "allocation.status"))
        await until_charged(kube, server)
        assert len(await logged(server, "job.placed")) == 2

        proxy.is_deaf = True
        await kube.delete("gone")
        await kube.delete("again")
        await kube.create(pod("again", 4), node("c"))
        await proxy.expire_watches()
        await kube.until_bound("again")
        await until_charged(kube, server)
        assert len(await server.items("/v1/nodes")) == 3
        assert len(await server.items("/v1/allocations", active="true")) == 1


async def test_a_restart_logs_nothing_for_what_has_not_changed(kube, server, bridges):
    shy = required(
        "podAntiAffinity", {"topologyKey": HOST, "labelSelector": {"matchLabels": {"a": "b"}}}
    )
    await kube.create(node("a", 8, 2), node("b", unschedulable=True), *claimed("data"))
    await kube.create(foreign("other", "a", affinity=shy), pod("p", 0.1, 1, volumes=using("data")))
    await kube.create(*gang("g", 2), *gang("large", 2, cpu=9), pod("huge", 9))
    first = await bridges().start()
    await kube.until_bound("p", "g-0", "g-1")
    await kube.until_waits("huge", "Unschedulable")

    async def unacknowledged():
        return await server.items("/v1/allocations", status="placed")

    await until_holds(unacknowledged, [])
    assert await first.stop() == 0
    before = (await server.settle())["seq"]
    await server.stop()
    await server.start()
    await bridges().start()
    # It is the last thing that a first pass would post.
    await kube.create(pod("marker", 9))
    await kube.until_waits("marker", "Unschedulable")
    news = await server.items("/v1/events", after=before)
    assert {each["subject"].partition(":")[0] for each in news} == {"default/marker"}


async def test_what_was_bound_while_the_bridge_was_away_is_a_late_report(kube, server, bridges):
    await kube.create(node("a"), pod("waiting", 9, labels={"x": "y"}), pod("misled", 5))
    first = await bridges().start()
    await kube.until_waits("waiting", "Unschedulable")
    await first.stop()
    # The daemon places one on a node that will be full when the bridge is back.
    await server.post(event("node.updated", "a", {"capacity": {"cpu": 5}}))
    await until(lambda: logged(server, "job.placed"))
    await bind(kube, "waiting", "a")
    await kube.create(pod("unknown", nodeName="a"))
    await bridges().start()
    await until_charged(kube, server)

    async def jobs():
        return sorted((j["name"], j["counts"]["active"]) for j in await server.items("/v1/jobs"))

    late = [("default/unknown", 1), ("default/waiting", 1)]
    await until_holds(jobs, [("default/misled", 0)] * 2 + late)
    assert "misled" not in await kube.bound()
    assert not any((await server.get("/v1/nodes/a"))["occupied"].values())


async def test_a_standby_takes_over(kube, bridges):
    await kube.create(node("a"))
    leader, standby = await bridges(*BRIEF).start(), await bridges(*BRIEF).start("stands by")
    leader.process.send_signal(signal.SIGSTOP)
    await kube.create(pod("p"))
    await kube.until_bound("p")
    leader.process.send_signal(signal.SIGCONT)
    await leader.until_says("stands by")
    await standby.stop()
    await kube.create(pod("q"))
    await kube.until_bound("q")


async def test_it_adopts_what_was_imported_and_leaves_an_agents_node(kube, server, bridges):
    await kube.create(node("a"), node("metal"), foreign("stays", "a"), foreign("goes", "a", 2))
    listing = kube.plane.kubectl("get", "nodes,pods", "--output=json")
    importing = await asyncio.create_subprocess_exec(
        ALLOTD, "import", "-", stdin=asyncio.subprocess.PIPE, env=os.environ | server.environment
    )
    await importing.communicate(listing.encode())
    await server.post(agents_node("metal", cpu=1))
    await kube.delete("goes")
    bridge = await bridges().start()
    await until_charged(kube, server)
    nodes = {each["id"]: each for each in await server.items("/v1/nodes")}
    assert (nodes["a"]["occupied"]["cpu"], nodes["metal"]["capacity"]) == (1, {"cpu": 1})
    assert "another node of this name" in bridge.log

    [stays] = await server.items("/v1/allocations", active="true")
    await server.post(event("allocation.ended", stays["id"], {"outcome": "stopped"}))
    await until_charged(kube, server)


async def test_a_credential_plugin_is_run_again_once_its_token_is_refused(kube, bridges, tmp_path):
    def credential(token):
        found = {"kind": "ExecCredential", "apiVersion": api, "status": {"token": token}}
        (tmp_path / "credential").write_text(json.dumps(found))

    api, reading = "client.authentication.k8s.io/v1", "import sys; print(open(sys.argv[1]).read())"
    plugin = {"apiVersion": api, "command": sys.executable}
    plugin["args"] = ["-c", reading, str(tmp_path / "credential")]
    credential("expired")
    bridge = bridges(kubeconfig=kube.plane.kubeconfig("plugin", {"exec": plugin}))
    await bridge.start("Unauthorized")
    credential(kube.plane.bridge_token)
    await bridge.until_says("in step")


async def test_a_plugin_that_fails_and_a_renewed_certificate_do_not_stop_it(
    kube, bridges, tmp_path
):
    plane, api, user = (
        kube.plane,
        "client.authentication.k8s.io/v1",
        "system:serviceaccount:allotd:allotd-bridge",
    )
    signed = "-CA", plane.folder / "clients.crt", "-CAkey", plane.folder / "clients.key"

    def certify(*flags):
        plane.certify("own", user, *flags)
        pair = {"clientCertificateData": "crt", "clientKeyData": "key"}
        status = {key: (plane.folder / f"own.{end}").read_text() for key, end in pair.items()}
        (tmp_path / "credential").write_text(
            json.dumps({"kind": "ExecCredential", "apiVersion": api, "status": status})
        )

    plugin = {"apiVersion": api, "command": "cat", "args": [str(tmp_path / "credential")]}
    bridge = await bridges(kubeconfig=plane.kubeconfig("renewed", {"exec": plugin})).start(
        "can't get credentials"
    )
    certify()  # The API server knows nothing of this one.
    await bridge.until_says("Unauthorized")
    (tmp_path / "credential").unlink()
    failures = bridge.log.count("can't get credentials")
    await until(lambda: bridge.log.count("can't get credentials") > failures)
    certify(*signed)
    await bridge.until_says("in step")


@contextlib.asynccontextmanager
async def proxied(kube, bridges, *flags):
    async with Proxy(kube.plane) as proxy:
        config = kube.plane.kubeconfig("proxied", kube.plane.bridge_token, proxy.url)
        yield proxy, await bridges(*flags, kubeconfig=config).start()


async def test_a_gang_that_is_throttled_half_way_waits_as_told_and_loses_no_pod(
    kube, server, bridges
):
    async with proxied(kube, bridges) as (proxy, _):
        proxy.binds_until_throttled = 2
        await kube.create(node("a"), *gang("g", 4))
        await kube.until_count(4)
    times = [at for path, at in proxy.throttled if path == proxy.throttled[0][0]]
    assert len(times) == 3
    assert min(later - earlier for earlier, later in pairwise(times)) > 2.9
    assert not await logged(server, "job.withdrawn")


async def test_a_silent_watch_is_noticed_and_the_probe_says_so(kube, server, bridges):
    async def readiness():
        async with kube.http.get(f"http://{address}/readyz") as answer:
            return answer.status

    address = f"127.0.0.1:{free_port()}"
    async with proxied(kube, bridges, *BRIEF, "--probes", address) as (proxy, bridge):
        assert await readiness() == 200
        proxy.is_deaf = proxy.hangs = True
        await kube.create(node("a"), pod("p"))
        await kube.until_bound("p")
        assert "can't follow Kubernetes" in bridge.log
        proxy.is_deaf = proxy.hangs = False
        await server.kill()
        await until_holds(readiness, 503)
        await server.start()
        await until_holds(readiness, 200)


@pytest.mark.timeout(400)
@pytest.mark.parametrize("seed", SEEDS)
async def test_killing_any_part_at_any_moment_leaves_the_charges_right(
    kube, server, bridges, kubelets, seed
):
    random, nodes = Random(seed), [f"n{number}" for number in range(6)]
    await kube.create(*(node(name, 8) for name in nodes))
    bridge, made = await bridges(*BRIEF).start(), Counter()

    async def change_something(name):
        live = [each["metadata"]["name"] for each in await kube.all() if not is_over(each)]
        if (roll := random.random()) < 0.55 and len(live) < 45:
            new = random.choice(
                [[pod(name, random.choice([1, 2]))]] * 4
                + [gang(f"g{made.total()}", 3), [foreign(name, random.choice(nodes), 0.5)]]
            )
            await kube.create(*new)
        elif live and roll < 0.8:
            await kube.delete(random.choice(live), now=random.random() < 0.5)
        elif live:
            ends = {ENDS: random.choice(["Succeeded", "Failed"])}
            await kube.patch(random.choice(live), {"metadata": {"annotations": ends}})
        made["changes"] += 1

    async def come_and_go():
        for _ in range(20_000):
            with contextlib.suppress(Refused, aiohttp.ClientError):
                await change_something(f"p{random.randrange(150)}")  # Names are used again.
            await asyncio.sleep(0.02)

    churn = asyncio.create_task(come_and_go())
    victims = ["bridge"] * 3 + ["daemon"] * 3 + ["api"]
    for victim in random.sample(victims, len(victims)):
        due = made["changes"] + random.randint(20, 80)
        await until(lambda due=due: made["changes"] >= due, 60)
        if victim == "bridge":
            await bridge.stop(signal.SIGKILL)
            bridge = await bridges(*BRIEF).start("leads")
        elif victim == "daemon":
            await server.kill()
            await server.start()
        else:
            end(kube.plane.api_server)
            await asyncio.to_thread(kube.plane.start_api_server)
    churn.cancel()

    async def none_that_fits_waits():
        free, waiting, gangs = Counter(dict.fromkeys(nodes, 8)), [], {}
        for each in await kube.all():
            cpu = each["spec"]["containers"][0]["resources"]["requests"]["cpu"]
            cpu, on = 0.5 if cpu == "500m" else int(cpu), each["spec"].get("nodeName")
            if on and not is_over(each):
                free[on] -= cpu
            if name := each["metadata"].get("labels", {}).get("allotd/gang"):
                gangs.setdefault(name, []).extend([] if is_over(each) else [on])
            elif not on:
                waiting.append(cpu)
        room = sum(int(max(left, 0)) for left in free.values())
        whole = [on.count(None) for on in gangs.values() if len(on) == 3 and None in on]
        return all(cpu > max(free.values()) for cpu in waiting) and all(n > room for n in whole)

    await until(none_that_fits_waits, 60)
    await until_charged(kube, server)
    for each in await kube.all():
        with contextlib.suppress(Refused):
            await kube.delete(each["metadata"]["name"])
    await until_holds(lambda: server.items("/v1/jobs", active="true"), [])
    await until_holds(lambda: server.items("/v1/allocations", active="true"), [])
    assert len(await logged(server, "job.placed")) > 20
