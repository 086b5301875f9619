"""From an assignment to the plan that its supervisor follows."""

from pathlib import Path

from msgspec import Struct

from allotd.daemon.agent import containers
from allotd.daemon.agent.folder import RUN_VARIABLE, Container, Plan
from allotd.daemon.agent.messages import Run, Start
from allotd.daemon.agent.scratch import CA_FILE
from allotd.events import hostlists
from allotd.events.commands import Mount
from allotd.events.file_patterns import expand
from allotd.projections.views.assignments import Gang, Stopping


class TaskSettings(Struct, frozen=True):
    """`engine` is the path of podman or docker, and `cgroup` the parent of tasks' cgroups.

    `gpu_indices` has NVML's number for each device, which is the one that an engine knows.
    """

    node: str
    grace: float
    output_limit: int
    engine: str | None = None
    cgroup: Path | None = None
    gpu_indices: tuple[int, ...] = ()
    allowed_mounts: tuple[Mount, ...] = ()
    scratch: Path = Path("/tmp")
    ca_file: Path | None = None


def scratch_of(run: Run, settings: TaskSettings) -> Path:
    return settings.scratch / f"allotd-{run.key}"


def make_plan(
    start: Start,
    settings: TaskSettings,
    attachments: dict[str, str] | None = None,
    credentials: dict[str, str] | None = None,
) -> Plan:
    run, assignment, spec = start.run, start.assignment, start.assignment.spec
    assert spec is not None
    container, command = None, list(spec.arguments)
    if spec.image and settings.engine:
        indices = dict(enumerate(settings.gpu_indices))
        options = containers.gpu_options(settings.engine, [indices.get(d, d) for d in run.devices])
        if spec.entrypoint is not None:
            program = command.pop(0) if spec.entrypoint else None
            options.append(containers.entrypoint_option(settings.engine, program))
        name, mounts = containers.name_of(run.key), (spec.mounts, settings.allowed_mounts)
        container = Container(settings.engine, name, spec.image, options, *mounts)
    # A container is given only its own devices, which it numbers from 0.
    visible = range(len(run.devices)) if container else run.devices
    index = str(assignment.index or 0)
    fixed_env = {
        RUN_VARIABLE: run.key,
        "ALLOTD_JOB": assignment.job,
        "ALLOTD_JOB_NUMBER": str(assignment.number),
        "ALLOTD_TASK_NUMBER": str(assignment.task_number),
        "ALLOTD_CPUS": f"{run.resources.numbers.get('cpu', 0):g}",
        "ALLOTD_RESTARTS": str(assignment.restarts),
        "ALLOTD_TASK": assignment.task or "",
        "ALLOTD_TASK_INDEX": index,
        "ALLOTD_ALLOCATION": run.id,
        "ALLOTD_NODE": settings.node,
        "CUDA_DEVICE_ORDER": "PCI_BUS_ID",
        "CUDA_VISIBLE_DEVICES": ",".join(map(str, visible)),
    }
    fixed_env |= credentials or {}
    scratch = scratch_of(run, settings)
    if ca_file := settings.ca_file if credentials else None:
        fixed_env["ALLOTD_CA_FILE"] = str(scratch / CA_FILE)
    if assignment.gang and assignment.gang.nodes:
        fixed_env["ALLOTD_NODES"] = ",".join(assignment.gang.nodes)
        fixed_env["ALLOTD_HOSTLIST"] = hostlists.compress(assignment.gang.nodes)
    stopping = assignment.stopping or Stopping()
    grace = settings.grace if stopping.grace is None else stopping.grace
    if assignment.stopping:
        grace = min(grace, stopping.max_grace)
    warning = stopping.warning
    gang = assignment.gang
    gang_env = _gang_env(gang, len(run.devices)) if gang and not gang.runs_steps else {}
    # The letters are those of Slurm's file name patterns.
    fields = {"j": assignment.job, "a": index, "N": settings.node, "u": start.user}
    fields |= {"number": str(assignment.number), "index": index}
    fields["task_number"] = str(assignment.task_number)
    return Plan(
        command=command,
        user=start.user,
        env={"PYTHONUNBUFFERED": "1", **gang_env, **(spec.env or {})},
        fixed_env=fixed_env,
        env_file=spec.env_file,
        workdir=spec.workdir,
        output=spec.output and expand(spec.output, fields),
        container=container,
        cgroup=str(settings.cgroup / run.key) if settings.cgroup and not container else None,
        cores=run.resources.numbers.get("cpu", 0),
        memory=run.resources.get("memory", 0),
        grace=grace,
        output_limit=settings.output_limit,
        error=spec.error and expand(spec.error, fields),
        stop_signal=stopping.signal,
        warning=(str(warning.signal), warning.to, min(float(warning.before), grace / 2))
        if warning
        else None,
        interactive=spec.interactive,
        idle=spec.idle,
        overwrite=spec.overwrite,
        attachments=attachments or {},
        scratch=str(scratch) if spec.script or spec.upload or ca_file else None,
        ca_file=str(ca_file) if ca_file else None,
    )


def _gang_env(gang: Gang, gpus: int) -> dict[str, str]:
    """What `torch.distributed` reads, and the PET_ names from which `torchrun` takes its flags."""
    values = {
        "RANK": gang.rank,
        "NODE_RANK": gang.rank,
        "LOCAL_RANK": 0,
        "WORLD_SIZE": gang.size,
        "MASTER_ADDR": gang.address,
        "MASTER_PORT": gang.port,
        "PET_NNODES": gang.size,
        "PET_NODE_RANK": gang.rank,
        "PET_NPROC_PER_NODE": max(gpus, 1),
        "PET_MASTER_ADDR": gang.address,
        "PET_MASTER_PORT": gang.port,
    }
    return {name: str(value) for name, value in values.items()}
