"""From an assignment to the plan that its supervisor follows."""

import re
from pathlib import Path

from msgspec import Struct

from allotd.daemon.agent import containers
from allotd.daemon.agent.folder import RUN_VARIABLE, Container, Plan
from allotd.daemon.agent.messages import Start
from allotd.projections.views.assignments import Gang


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


def make_plan(start: Start, settings: TaskSettings) -> Plan:
    run, assignment, spec = start.run, start.assignment, start.assignment.spec
    assert spec is not None
    container, command = None, list(spec.arguments)
    if spec.image and settings.engine:
        indices = dict(enumerate(settings.gpu_indices))
        options = containers.gpu_options(settings.engine, [indices.get(d, d) for d in run.devices])
        if spec.entrypoint is not None:
            program = command.pop(0) if spec.entrypoint else None
            options.append(containers.entrypoint_option(settings.engine, program))
        container = Container(settings.engine, containers.name_of(run.key), spec.image, options)
    # A container is given only its own devices, which it numbers from 0.
    visible = range(len(run.devices)) if container else run.devices
    index = str(assignment.index or 0)
    fixed_env = {
        RUN_VARIABLE: run.key,
        "ALLOTD_JOB": assignment.job,
        "ALLOTD_TASK": assignment.task or "",
        "ALLOTD_TASK_INDEX": index,
        "ALLOTD_ALLOCATION": run.id,
        "ALLOTD_NODE": settings.node,
        "CUDA_DEVICE_ORDER": "PCI_BUS_ID",
        "CUDA_VISIBLE_DEVICES": ",".join(map(str, visible)),
    }
    gang_env = _gang_env(assignment.gang, len(run.devices)) if assignment.gang else {}
    # The letters are those of Slurm's file name patterns.
    fields = {"j": assignment.job, "a": index, "N": settings.node, "u": start.user}
    return Plan(
        command=command,
        user=start.user,
        env={"PYTHONUNBUFFERED": "1", **gang_env, **(spec.env or {})},
        fixed_env=fixed_env,
        env_file=spec.env_file,
        workdir=spec.workdir,
        output=spec.output and _expand(spec.output, fields),
        container=container,
        cgroup=str(settings.cgroup / run.key) if settings.cgroup and not container else None,
        cores=run.resources.numbers.get("cpu", 0),
        memory=run.resources.get("memory", 0),
        grace=settings.grace,
        output_limit=settings.output_limit,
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


def _expand(pattern: str, fields: dict[str, str]) -> str:
    def value(match: re.Match[str]) -> str:
        return "%" if match[1] == "%" else fields.get(match[1], match[0]).replace("/", "_")

    return re.sub(r"%(.)", value, pattern)
