"""A cluster with Slurm's commands: allotd with real agents, or a real Slurm.

Both have the nodes g1 and g2, with 16 CPUs, four A100s and the features ib and nvlink, and c1, with
8 CPUs. The partition `gpu` has the first two.
"""

import json
import os
import pwd
import subprocess
import time

from tests.release.wheel import UV, build, run
from tests.support.agents import QUIET_NODE, environment, kill_tasks
from tests.support.processes import ALLOTD

IS_ROOT = os.getuid() == 0
BECOME_NOBODY = ["setpriv", "--reuid=nobody", "--regid=nogroup", "--clear-groups"]
_GPU_NODE = ["--cpu=16", "--memory=125Gi", "--resource=gpu=4", "--label=gpu.model=a100"]
_GPU_NODE += [f"--label={each}=true" for each in ("feature.ib", "feature.nvlink", "partition.gpu")]
NODES = {"g1": _GPU_NODE, "g2": _GPU_NODE, "c1": ["--cpu=8", "--memory=32000Mi"]}
CONFIG = "{evict_for: [priority], preemption_delay: 0, queues: [{name: default, max_priority: 9}]}"


def until(condition, seconds=90):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "it did not happen in time"
        time.sleep(0.1)
    return found


class Site:
    """`enter` starts a command as the site's user, in its network."""

    def __init__(self, commands, user, enter=(), **variables):
        self.commands, self.user, self.enter = commands, user, list(enter)
        self.env = {"PATH": f"{commands}:/usr/bin:/bin", "LANG": "C.UTF-8", "TZ": "UTC"}
        self.env |= {"USER": user, "LOGNAME": user, **variables}


class Allotd(Site):
    """Its users' programs listen on every interface, so as root it has a network of its own."""

    def __init__(self, data, public, stack, nodes=NODES):
        self.data, self._stack, self.agents, self._tokens = data, stack, {}, {}
        self._network = _private_network(stack) if IS_ROOT else []
        self._listen = "127.0.0.1:0"
        data.with_suffix(".yaml").write_text(CONFIG)
        self.start_daemon()
        stack.callback(kill_tasks, data)
        user = "nobody" if IS_ROOT else pwd.getpwuid(os.getuid()).pw_name
        run(installed_for_all(public), "slurm", "link", public / "bin")
        become = BECOME_NOBODY * IS_ROOT
        variables = {"ALLOTD_URL": f"http://{self._listen}", "ALLOTD_TOKEN": self.token(user)}
        super().__init__(public / "bin", user, self._network + become, **variables)
        for node, flags in nodes.items():
            self.start_agent(node, *flags)
        until(lambda: len(json.loads(self.admin("nodes", "--json"))) == len(nodes))

    def admin(self, *arguments):
        return run(*self._network, ALLOTD, *arguments, env=environment(ALLOTD_DATA=str(self.data)))

    def token(self, user):
        if user not in self._tokens:
            self._tokens[user] = json.loads(self.admin("token", "--user", user, "--json"))["token"]
        return self._tokens[user]

    def start_daemon(self):
        (url := self.data / "url").unlink(missing_ok=True)
        self.daemon = self._start(
            "serve", "--listen", self._listen, "--config", self.data.with_suffix(".yaml")
        )
        until(lambda: url.exists() and (self.data / "admin.token").exists())
        self._listen = url.read_text().strip().partition("//")[2]

    def start_agent(self, node, *flags):
        engine = "podman" if "--allow-mount" in flags else "none"
        quiet = (engine if word == "none" else word for word in QUIET_NODE)
        self.agents[node] = self._start("agent", "--node", node, "--shared", *quiet, *flags)

    def _start(self, *arguments):
        env = environment(ALLOTD_DATA=str(self.data))
        with self.data.with_suffix(".log").open("ab") as log:
            process = subprocess.Popen([*self._network, ALLOTD, *arguments], env=env, stderr=log)
        self._stack.callback(_end, process)
        return process


def real_slurm(folder):
    """One that `slurm-up.sh` has started. Its commands are found by the PATH in jobs too."""
    holder = (folder / "slurm/pids").read_text().split()[0]
    return Site(folder / "slurm/bin", "root", ["nsenter", "-t", holder, "-n", "-u"])


def _private_network(stack):
    # Names resolve only if there is an address besides 127.0.0.1.
    script = "ip link set lo up && ip address add 127.0.0.2/8 dev lo && echo && exec sleep infinity"
    holder = subprocess.Popen(["unshare", "--net", "sh", "-c", script], stdout=subprocess.PIPE)
    stack.callback(_end, holder)
    assert holder.stdout.readline()
    return ["nsenter", "-t", str(holder.pid), "-n"]


def installed_for_all(public):
    """Root's own Python and checkout may be closed to other users."""
    if not IS_ROOT:
        return ALLOTD
    venv = public / "venv"
    run(UV, "venv", "--python", "/usr/bin/python3", venv)
    wheel = build(public / "source")
    run(UV, "pip", "install", "--python", venv, "--link-mode=copy", "--compile-bytecode", wheel)
    return venv / "bin/allotd"


def _end(process):
    process.kill()
    process.communicate()
