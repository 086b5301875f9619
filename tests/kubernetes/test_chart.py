"""From `helm install` to a first gang. There is no kubelet, so its containers run as processes."""

import asyncio
import base64
import contextlib
import json
import os
import subprocess

from tests.kubernetes.control_plane import CHART, MANIFESTS, end, free_port
from tests.kubernetes.objects import node
from tests.kubernetes.site import until_holds
from tests.support.processes import ALLOTD
from tests.support.waits import until

NAMESPACE = "trial"


class Kubelet(contextlib.ExitStack):
    """Gives a container its volumes under a folder, and loopback in place of each address."""

    def __init__(self, plane, folder):
        super().__init__()
        self._plane, self._folder = plane, folder
        self.ports = {"7480": str(free_port()), "7481": str(free_port())}

    def get(self, kind, name):
        found = json.loads(self._plane.kubectl("get", kind, name, "-n", NAMESPACE, "-o", "json"))
        decoded = {
            key: base64.b64decode(text).decode()
            for key, text in found.get("data", {}).items()
            if kind == "secret"
        }
        return decoded or found.get("data") or found["spec"]["template"]["spec"]

    def prepare(self, pod):
        """Its container's arguments and environment."""
        [container], volumes = pod["containers"], {each["name"]: each for each in pod["volumes"]}
        for mount in container["volumeMounts"]:
            (folder := self._folder / mount["mountPath"][1:]).mkdir(parents=True, exist_ok=True)
            source = volumes.get(mount["name"], {})
            files = (
                self.get("configmap", source["configMap"]["name"]) if "configMap" in source else {}
            )
            files |= (
                self.get("secret", source["secret"]["secretName"]) if "secret" in source else {}
            )
            for name, text in files.items():
                (folder / name).write_text(text)
        env = {"PATH": os.environ["PATH"], "HOME": str(self._folder)}
        for each in container["env"]:
            secret = each.get("valueFrom", {}).get("secretKeyRef")
            env[each["name"]] = (
                self.get("secret", secret["name"])[secret["key"]]
                if secret
                else self._here(each["value"])
            )
        return [*map(self._here, container["args"])], env

    def run(self, pod, **more):
        arguments, env = self.prepare(pod)
        self.callback(end, subprocess.Popen([ALLOTD, *arguments], env=env | more))
        return env

    def _here(self, text):
        for port, ours in self.ports.items():
            for host in ("0.0.0.0", f"mine.{NAMESPACE}.svc"):
                text = text.replace(f"{host}:{port}", f"127.0.0.1:{ours}")
        return text.replace("/etc/", f"{self._folder}/etc/").replace(
            "/data/", f"{self._folder}/data/"
        )


async def test_the_manuals_steps_run_a_gang_under_another_name_and_lease(kube, tmp_path, request):
    plane = kube.plane
    plane.kubectl("create", "namespace", NAMESPACE)
    plane.kubectl("label", "namespace", NAMESPACE, "pod-security.kubernetes.io/warn=restricted")
    values = f"--set=image=none,schedulerName=batch,lease.name=turn,lease.namespace={NAMESPACE}"
    assert "would violate" not in plane.helm("install", "mine", CHART, "-n", NAMESPACE, values)
    plane.helm("lint", CHART, values, "--strict")

    with Kubelet(plane, tmp_path) as kubelet:
        made = kubelet.get("secret", "mine-credentials")
        plane.helm(
            "upgrade", "mine", CHART, "-n", NAMESPACE, values, "--set=config.placement=spread"
        )
        assert kubelet.get("secret", "mine-credentials") == made
        daemon, bridge = (
            kubelet.get("statefulset", "mine"),
            kubelet.get("deployment", "mine-bridge"),
        )
        token = plane.kubectl(
            "create", "token", bridge["serviceAccountName"], "-n", NAMESPACE
        ).strip()
        plane.kubectl("scale", "statefulset/mine", "-n", NAMESPACE, "--replicas=0")
        # The two start in any order.
        kubelet.run(bridge, KUBECONFIG=str(plane.kubeconfig("mine", token)))
        inside = kubelet.run(daemon)
        request.getfixturevalue("controllers")

        await kube.create(node("a", 2))
        plane.kubectl("apply", "-f", MANIFESTS / "queues.yaml")
        plane.kubectl("wait", "--for=condition=Ready", "queues", "--all")
        plane.kubectl(
            "apply",
            "--namespace=vision",
            "-f",
            "-",
            input=(MANIFESTS / "gang.yaml").read_text().replace("Name: allotd", "Name: batch"),
        )
        await kube.until_count(4)

        async def allocated():
            return (
                (await kube.get("research", "Queue"))
                .get("status", {})
                .get("allocated", {})
                .get("cpu")
            )

        async def is_ready():
            async with kube.http.get(f"http://127.0.0.1:{kubelet.ports['7481']}/readyz") as answer:
                return answer.status == 200

        await until_holds(allocated, "2")
        await until(is_ready)
        shown = await asyncio.to_thread(
            subprocess.check_output, [ALLOTD, "config"], env=inside, text=True
        )
        assert "spread" in shown
        assert "vision" in shown
    plane.helm("uninstall", "mine", "-n", NAMESPACE)
