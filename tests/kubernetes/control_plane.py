"""Kubernetes' real programs on loopback: etcd, the API server, controllers and kube-scheduler."""

import contextlib
import json
import secrets
import socket
import subprocess

from tests.support.outside import CHECKOUT, KUBERNETES

BIN = KUBERNETES / "bin"
MANIFESTS = CHECKOUT / "docs/kubernetes"
CHART = MANIFESTS / "chart"
CONTROLLERS = (
    "job,disruption,replicaset,statefulset,persistentvolume-binder,resourceclaim-controller"
)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def etcd_flags(folder, url):
    peer = f"http://127.0.0.1:{free_port()}"
    return (
        f"--data-dir={folder / 'etcd'}",
        *(f"--{flag}-client-urls={url}" for flag in ("listen", "advertise")),
        *(f"--{flag}-peer-urls={peer}" for flag in ("listen", "initial-advertise")),
        f"--initial-cluster=default={peer}",
    )


class ControlPlane(contextlib.ExitStack):
    """`flags` go to the API server."""

    def __init__(self, folder, *flags):
        super().__init__()
        self.folder, self.token, self._flags = folder, secrets.token_hex(16), flags
        self.url, self._etcd = f"https://127.0.0.1:{free_port()}", f"http://127.0.0.1:{free_port()}"
        self.admin = self.kubeconfig("admin", self.token)

    def start(self):
        key = self.folder / "accounts.key"
        subprocess.run(["openssl", "genrsa", "-out", key, "2048"], check=True, capture_output=True)
        (self.folder / "tokens.csv").write_text(f"{self.token},admin,admin,system:masters\n")
        self.certify("clients")
        self.etcd = self.spawn("etcd", *etcd_flags(self.folder, self._etcd))
        self.start_api_server()
        self.helm(
            "install", "allotd", CHART, "-n", "allotd", "--create-namespace", "--set=image=none"
        )
        self.kubectl("scale", "statefulset/allotd", "--namespace=allotd", "--replicas=0")
        token = self.kubectl(
            "create", "token", "allotd-bridge", "--namespace=allotd", "--duration=3h"
        )
        self.bridge_token = token.strip()
        self.bridge = self.kubeconfig("bridge", self.bridge_token)

    def start_api_server(self):
        key = self.folder / "accounts.key"
        self.api_server = self.spawn(
            "kube-apiserver",
            f"--etcd-servers={self._etcd}",
            *("--bind-address=127.0.0.1", "--advertise-address=127.0.0.1"),
            f"--secure-port={self.url.rpartition(':')[2]}",
            f"--cert-dir={self.folder}",
            f"--client-ca-file={self.folder / 'clients.crt'}",
            f"--token-auth-file={self.folder / 'tokens.csv'}",
            *(f"--service-account-{flag}-file={key}" for flag in ("key", "signing-key")),
            "--service-account-issuer=https://127.0.0.1",
            "--service-cluster-ip-range=10.0.0.0/24",
            *("--authorization-mode=RBAC", "--endpoint-reconciler-type=none"),
            # These two wait for controllers that act for kubelets and their pods.
            "--disable-admission-plugins=ServiceAccount,TaintNodesByCondition",
            *self._flags,
        )
        for _ in range(1200):
            assert self.api_server.poll() is None, self.log("kube-apiserver")[-2000:]
            with contextlib.suppress(AssertionError):
                return self.kubectl("get", "--raw=/readyz", "--request-timeout=5s")
            with contextlib.suppress(subprocess.TimeoutExpired):
                self.api_server.wait(0.1)
        raise TimeoutError("the API server never became ready")

    def start_controllers(self):
        return self.spawn(
            "kube-controller-manager",
            f"--kubeconfig={self.admin}",
            f"--controllers={CONTROLLERS}",
            "--pvclaimbinder-sync-period=1s",
            *("--leader-elect=false", "--secure-port=0", "--kube-api-qps=500"),
        )

    def start_scheduler(self, **profile):
        config = {
            "apiVersion": "kubescheduler.config.k8s.io/v1",
            "kind": "KubeSchedulerConfiguration",
            "leaderElection": {"leaderElect": False},
            "clientConnection": {"kubeconfig": str(self.admin), "qps": 5000, "burst": 5000},
            "profiles": [{"schedulerName": "default-scheduler", **profile}],
        }
        (path := self.folder / "scheduler.json").write_text(json.dumps(config))
        return self.spawn("kube-scheduler", f"--config={path}", "--secure-port=0")

    def spawn(self, program, *flags):
        with (self.folder / f"{program}.log").open("ab") as log:
            process = subprocess.Popen([BIN / program, *flags], stdout=log, stderr=log)
        self.callback(end, process)
        return process

    def log(self, program):
        return (self.folder / f"{program}.log").read_text()

    def kubectl(self, *words, input=None):
        command = [BIN / "kubectl", f"--kubeconfig={self.admin}", f"--cache-dir={self.folder}"]
        done = subprocess.run([*command, *words], input=input, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout + done.stderr

    def helm(self, *words):
        env = {"KUBECONFIG": str(self.admin), "HOME": str(self.folder)}
        done = subprocess.run([BIN / "helm", *words], env=env, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout + done.stderr

    def certify(self, name, user="authority", *signed):
        """Writes NAME.crt and NAME.key."""
        files = "-out", self.folder / f"{name}.crt", "-keyout", self.folder / f"{name}.key"
        key = "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes"
        command = "openssl", "req", "-x509", *key, *files, "-subj", f"/CN={user}", *signed
        subprocess.run(command, check=True, capture_output=True)

    def kubeconfig(self, name, token, url=None):
        cluster = {"server": url or self.url}
        cluster |= {} if url else {"certificate-authority": str(self.folder / "apiserver.crt")}
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "test",
            "clusters": [{"name": "test", "cluster": cluster}],
            "users": [
                {"name": "test", "user": token if isinstance(token, dict) else {"token": token}}
            ],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
        }
        (path := self.folder / f"{name}.kubeconfig").write_text(json.dumps(config))
        return path


def end(process):
    process.kill()
    process.wait()
