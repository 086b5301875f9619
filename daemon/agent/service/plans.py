"""From an assignment to the plan that its supervisor follows."""

from collections.abc import Sequence
from pathlib import Path

from msgspec import Struct

from allotd.daemon.agent.core.messages import Run, Start
from allotd.daemon.agent.hardware.gpus import Gpus
from allotd.daemon.agent.runs.folder import RUN_VARIABLE, Container, Engine, Gpu, Plan
from allotd.daemon.agent.supervisor import containers, passthrough
from allotd.daemon.agent.supervisor.scratch import CA_FILE, CHECKPOINT, PREFIX
from allotd.events import hostlists
from allotd.events.commands import Mount, Task
from allotd.events.file_patterns import expand
from allotd.projections.views.assignments import Gang, Stopping


class TaskSettings(Struct, frozen=True):
    """`engine` is the path of podman or docker, and `cgroup` the parent of tasks' cgroups.

    With `closes_gpus`, the kernel keeps a task from the GPUs that are not its own.
    """

    node: str
    grace: float
    output_limit: int
    engine: str | None = None
    cgroup: Path | None = None
    closes_gpus: bool = False
    allowed_mounts: tuple[Mount, ...] = ()
    scratch: Path = Path("/tmp")
    ca_file: Path | None = None
    prolog: str | None = None
    epilog: str | None = None
    hook_seconds: float = 300


def scratch_of(run: Run, settings: TaskSettings) -> Path:
    return settings.scratch / f"{PREFIX}{run.key}"


def make_plan(
    start: Start,
    settings: TaskSettings,
    gpus: Gpus,
    attachments: dict[str, str] | None = None,
    credentials: dict[str, str] | None = None,
) -> Plan:
    run, assignment, spec = start.run, start.assignment, start.assignment.spec
    assert spec is not None
    container, command = None, list(spec.arguments)
    # NCCL reaches a peer's GPU directly, so a gang's tasks on one node can open each other's.
    reachable = sorted(
        {*run.devices, *(assignment.gang.devices if assignment.gang and run.devices else ())}
    )
    if spec.image and settings.engine:
        options = passthrough.gpu_options(settings.engine, _described(reachable, gpus))
        if spec.entrypoint is not None:
            program = command.pop(0) if spec.entrypoint else None
            options.append(containers.entrypoint_option(settings.engine, program))
        name, mounts = containers.name_of(run.key), (spec.mounts, settings.allowed_mounts)
        container = Container(settings.engine, name, spec.image, options, *mounts)
    closed = _closed_gpus(reachable, gpus) if settings.closes_gpus and not container else ()
    visible = gpus.for_cuda(run.devices, reachable if container or closed else None)
    index = str(assignment.index or 0)
    fixed_env = {
        RUN_VARIABLE: run.key,
        "ALLOTD_JOB": assignment.job,
        "ALLOTD_JOB_NUMBER": str(assignment.number),
        "ALLOTD_TASK_NUMBER": str(assignment.task_number),
        "ALLOTD_CPUS": f"{run.resources.numbers.get('cpu', 0):g}",
        "ALLOTD_GPUS": ",".join(map(str, run.devices)),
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
    if has_scratch := bool(spec.script or spec.upload or ca_file or not container):
        fixed_env["ALLOTD_CHECKPOINT"] = f"{scratch}/{CHECKPOINT}"
    if assignment.gang and assignment.gang.nodes:
        fixed_env["ALLOTD_NODES"] = ",".join(assignment.gang.nodes)
        fixed_env["ALLOTD_NODES_CPUS"] = ",".join(map(str, assignment.gang.cpus))
        fixed_env["ALLOTD_HOSTLIST"] = hostlists.compress(assignment.gang.nodes)
    stopping = assignment.stopping or Stopping()
    grace = settings.grace if stopping.grace is None else stopping.grace
    if assignment.stopping:
        grace = min(grace, stopping.max_grace)
    warning = stopping.warning
    gang = assignment.gang
    gang_env = (
        _gang_env(gang, len(run.devices)) if gang and not (gang.runs_steps or spec.slurm) else {}
    )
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
        scratch=str(scratch) if has_scratch else None,
        ca_file=str(ca_file) if ca_file else None,
        default_env=_default_env(start, spec),
        cpus=run.cpus,
        closed_gpus=closed,
        spare_memory=start.spare_memory,
        paced=spec.paced,
        as_root=start.as_root,
        signed_in=assignment.signed_in,
        prolog=settings.prolog,
        epilog=settings.epilog,
        hook_seconds=settings.hook_seconds,
        engine=Engine(settings.engine, _described(run.devices, gpus), settings.allowed_mounts)
        if settings.engine
        else None,
        slurm=spec.slurm,
    )


def _closed_gpus(reachable: Sequence[int], gpus: Gpus) -> tuple[int, ...]:
    """A GPU that was lost from the start has no known file, but can't be opened anyway."""
    if any(each.minor is None and each.uuid for each in gpus.devices):
        return ()
    own = {gpus.devices[n].minor for n in reachable if n < len(gpus.devices)}
    others = {each.minor for each in gpus.devices} - own
    return tuple(sorted(minor for minor in others if minor is not None))


def _described(numbers: Sequence[int], gpus: Gpus) -> tuple[Gpu, ...]:
    """An admin may offer more than were found."""
    found = {n: gpus.devices[n] for n in numbers if n < len(gpus.devices)}
    return tuple(Gpu(n, found[n].uuid, found[n].minor) if n in found else Gpu(n) for n in numbers)


def _default_env(start: Start, spec: Task) -> dict[str, str]:
    gpus, env = len(start.run.devices), {}
    # Under Slurm's commands, as under Slurm, a script divides its cores among its own steps.
    if (cores := start.run.resources.numbers.get("cpu", 0)) and not spec.slurm:
        # As a rule each GPU has a process, and each of those would start this many threads.
        env["OMP_NUM_THREADS"] = str(max(int(cores) // max(gpus, 1), 1))
    if gpus > 1 and not spec.slurm:
        env["PET_NPROC_PER_NODE"] = str(gpus)
    if spec.image:  # The image knows nothing of this user.
        env |= {"HOME": "/tmp", "USER": start.user, "LOGNAME": start.user}
    return env


def _gang_env(gang: Gang, gpus: int) -> dict[str, str]:
    """What `torch.distributed` reads, and the PET_ names from which `torchrun` takes its flags."""
    values = {
        "RANK": gang.rank,
        "NODE_RANK": gang.rank,
        # Lightning takes this to mean that the node's other processes are started for it.
        **({"LOCAL_RANK": 0} if gpus <= 1 else {}),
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
