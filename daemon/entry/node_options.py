"""The flags that describe a node, and the agent's settings that follow from them."""

import os
import socket
import stat
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from cyclopts import Parameter
from msgspec.structs import replace

from allotd.api.client.transport import Transport
from allotd.daemon.agent.hardware import discovery, engines
from allotd.daemon.agent.hardware.gpus import Gpus
from allotd.daemon.agent.linux import cgroups, device_filter
from allotd.daemon.agent.service.loop import Settings
from allotd.daemon.agent.service.plans import TaskSettings
from allotd.daemon.clients.cli.errors import Failure
from allotd.daemon.clients.cli.options import arguments
from allotd.daemon.clients.cli.options.arguments import Repeated
from allotd.daemon.common.routes import find_address
from allotd.events import codec
from allotd.events.commands import Mount
from allotd.events.facts import ENGINE_LABEL, ONLY_USER_LABEL, NodeRegistered
from allotd.events.limits import USUAL_GRACE_SECONDS
from allotd.events.parser.dialects.slurm.topology import topology_in
from allotd.events.parser.text.source import Source
from allotd.events.quantities import WHOLE_GPU, Resources, to_units
from allotd.events.times import NEVER, Duration


@Parameter(name="*", group="Node")
@dataclass(frozen=True, kw_only=True)
class NodeOptions:
    """What this machine offers, and how it runs tasks.

    Parameters
    ----------
    node
        The node's name. By default, the host's.
    cpu
        Cores to offer, in place of those found.
    memory
        Memory to offer, such as 64Gi.
    gpu
        GPUs to offer, counted from device 0.
    resource
        Any other resource, as NAME=AMOUNT. Repeat it for more.
    reserve
        Keep this much back for the system, as NAME=AMOUNT.
    label
        NAME=VALUE, for jobs to select.
    taint
        KEY or KEY=VALUE. Only tasks that tolerate it come here.
    address
        Where other members of a gang reach this machine.
    max_tasks
        The most tasks to be placed here.
    user
        If the agent is root, the Unix user for jobs whose token names none. By default `nobody`,
        but under `allotd up` the jobs of its own admin.token run as root.
    shared
        If the agent is not root, run everyone's jobs, as the agent's user.
    engine
        What runs tasks that have an image.
    cgroup
        A cgroup v2 folder with no processes, for tasks' cgroups. By default, the one that systemd
        delegates.
    allow_mount
        A folder that containers may mount, with all below it. FOLDER:ro allows only reading.
    scratch
        Where each task gets a folder for its TMPDIR, script and uploaded code. By default, TMPDIR.
    grace
        The time from SIGTERM to SIGKILL, for jobs that give none.
    heartbeat
        The longest time between two words with the daemon.
    survey
        The time between looks at what the machine's processes use.
    health_check
        A shell command. While it fails, the node gets no work, and its last line is the reason.
    health_interval
        The time between health checks. One also follows each task that fails.
    prolog
        A shell command to run before each task, as the agent's user. If it fails, the node is
        cordoned, and the task goes elsewhere.
    epilog
        The same after each task. If it fails, the node is cordoned, and the task's result stands.
    hook_timeout
        How long either may take.
    topology
        Slurm's topology.conf, from which the node takes its labels.
    open_gpus
        Let a task open every GPU, even where the kernel could keep it to its own.
    ignore_foreign
        Do not report processes that the agent did not start.
    task_output
        How much of each task's newest output to keep.
    kept_output
        How much output to keep of all the tasks that have ended.
    """

    node: str | None = None
    cpu: str | None = None
    memory: str | None = None
    gpu: str | None = None
    resource: Repeated = ()
    reserve: Repeated = ()
    label: Repeated = ()
    taint: Repeated = ()
    address: str | None = None
    max_tasks: int | None = None
    user: str | None = None
    shared: bool = False
    engine: Literal["auto", "podman", "docker", "none"] = "auto"
    cgroup: Path | None = None
    allow_mount: Repeated = ()
    scratch: Path | None = None
    grace: str = f"{USUAL_GRACE_SECONDS}s"
    heartbeat: str = "15s"
    survey: str = "10s"
    health_check: str | None = None
    health_interval: str = "1m"
    prolog: str | None = None
    epilog: str | None = None
    hook_timeout: str = "5m"
    topology: Path | None = None
    open_gpus: bool = False
    ignore_foreign: bool = False
    task_output: str = "16Mi"
    kept_output: str = "1Gi"

    @property
    def name(self) -> str:
        return socket.gethostname() if self.node is None else self.node


THIS_MACHINE = NodeOptions()


def settings_of(
    options: NodeOptions, home: Path, gpus: Gpus, transport: Transport, own_token: int | None
) -> Settings:
    users = discovery.find_users(options.user or "nobody", shared=options.shared)
    users = users if options.user else replace(users, roots_token=own_token)
    engine = engines.find_engine(options.engine, has_gpus=bool(gpus.devices))
    named = {"cpu": options.cpu, "memory": options.memory, "gpu": options.gpu}
    given = arguments.resources("--resource", options.resource, **named)
    reserved = arguments.resources("--reserve", options.reserve)
    fields = {
        "capacity": discovery.find_capacity(gpus, given, reserved, home),
        "labels": {
            **(_place_in(options.topology, options.name) if options.topology else {}),
            **arguments.pairs("--label", options.label),
            ENGINE_LABEL: Path(engine).name if engine else "none",
            **({ONLY_USER_LABEL: users.only} if users.only else {}),
        },
        "taints": options.taint or None,
        "heartbeat": _interval("--heartbeat", options.heartbeat),
        "max_tasks": options.max_tasks,
        "address": options.address or find_address(transport.url),
    }
    registration = codec.convert(fields, NodeRegistered)
    registration.check()

    def describe() -> NodeRegistered:
        """GPUs may be found later. The rest stays as it was, or each change would be an event."""
        units = registration.capacity.units
        if "gpu" not in given and (found := len(gpus.devices) * WHOLE_GPU - reserved.gpu) > 0:
            units = units | {"gpu": found}
        labels = discovery.find_labels(gpus) | (registration.labels or {})
        return replace(registration, capacity=Resources(units), labels=labels)

    if options.cgroup:
        try:
            cgroups.enable(options.cgroup)
        except OSError as error:
            raise Failure(
                f"can't use the cgroup {options.cgroup}: {error.strerror or error}",
                "--cgroup takes a cgroup v2 folder with no processes. Without it, the agent "
                "measures tasks' memory itself.",
            ) from None
    cgroup = options.cgroup.absolute() if options.cgroup else cgroups.find_delegated()
    tasks = TaskSettings(
        options.name,
        float(_interval("--grace", options.grace)),
        to_units("bytes", arguments.size(options.task_output)),
        engine,
        cgroup,
        bool(cgroup and not options.open_gpus and device_filter.works_below(cgroup)),
        tuple(map(_allowed_mount, options.allow_mount)),
        _folder("--scratch", options.scratch or _temporary_folder()),
        Path(transport.credentials.ca_file).absolute() if transport.credentials.ca_file else None,
        options.prolog,
        options.epilog,
        float(_interval("--hook-timeout", options.hook_timeout)),
    )
    survey = _interval("--survey", options.survey)
    kept_output = to_units("bytes", arguments.size(options.kept_output))
    health = options.health_check, float(_interval("--health-interval", options.health_interval))
    strays = not options.ignore_foreign
    return Settings(home, describe, users, tasks, survey, kept_output, strays, *health)


def _place_in(topology: Path, node: str) -> dict[str, str]:
    labels = topology_in(Source.open(topology)).labels
    if found := labels.get(node) or labels.get(node.partition(".")[0]):
        return found
    raise Failure(f"{topology} does not name the node {node}", "Give another --node.")


def _temporary_folder() -> Path:
    """Root's own TMPDIR may be closed to the users that its tasks run as."""
    own = Path(tempfile.gettempdir())
    return own if os.getuid() or own.stat().st_mode & stat.S_IWOTH else Path("/tmp")


def _allowed_mount(text: str) -> Mount:
    folder = _folder("--allow-mount", Path(text.removesuffix(":ro")))
    return Mount(str(folder), read_only=text.endswith(":ro"))


def _folder(flag: str, path: Path) -> Path:
    if not path.is_dir():
        raise Failure(f"{flag} {path}: there is no such folder")
    return path.resolve()


def _interval(flag: str, text: str) -> Duration:
    if (duration := Duration.of(text)) in (0, NEVER):
        raise Failure(f"{flag} must be longer than 0, and not `never`")
    return duration
