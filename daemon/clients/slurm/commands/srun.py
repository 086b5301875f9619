"""`srun`."""

import os
from collections.abc import Mapping
from pathlib import Path

from allotd.daemon.clients.slurm.api import Daemon
from allotd.daemon.clients.slurm.arguments import Command, Found, layered
from allotd.daemon.clients.slurm.messages import Failure, tell, unsupported
from allotd.daemon.clients.slurm.steps import claims
from allotd.daemon.clients.slurm.steps.allocations import Job, enclosing_job, new_job
from allotd.daemon.clients.slurm.steps.layout import Layout
from allotd.daemon.clients.slurm.steps.tasks import Step
from allotd.daemon.clients.slurm.submitting import environment
from allotd.daemon.clients.slurm.submitting.flags import JOB_FLAGS, variables_of
from allotd.daemon.clients.slurm.submitting.request import refused_as
from allotd.events.slurm import values
from allotd.events.slurm.options import Options, flags

COMMAND = Command(
    "srun [OPTIONS] PROGRAM [ARGUMENTS]",
    JOB_FLAGS,
    flags(
        """e,error= exact export= h,help I,immediate? i,input= jobid= K,kill-on-bad-exit? l,label
        mpi= open-mode= o,output= overlap s,share,oversubscribe E,preserve-env pty r,relative=
        u,unbuffered W,wait= whole container-image= container-mounts= container-workdir=
        container-env= container-name= container-mount-home""",
        ignored="""accel-bind= compress? cpu_bind,cpu-bind= X,disable-status external-launcher
        msg-timeout= quit-on-interrupt resv-ports? slurmd-debug= T,threads= no-container-mount-home
        container-writable container-readonly no-container-entrypoint no-container-remap-root""",
        refused="""bcast? epilog= het-group= multi-prog Z,no-allocate prolog= task-epilog=
        task-prolog= test-only container-entrypoint container-remap-root container-save=""",
    ),
)

_FOR_ANY_STEP = {
    **{"SRUN_CPUS_PER_TASK": "cpus-per-task", "SLURM_KILL_BAD_EXIT": "kill-on-bad-exit"},
    **{"SLURM_EXPORT_ENV": "export", "SRUN_EXPORT_ENV": "export", "SLURM_LABELIO": "label"},
    **{"SLURM_EXACT": "exact", "SLURM_OVERLAP": "overlap", "SLURM_UNBUFFEREDIO": "unbuffered"},
    **{"SLURM_MPI_TYPE": "mpi", "SLURM_WAIT": "wait"},
}
_FROM_THE_JOB = {
    f"SLURM_{option.upper().replace('-', '_')}": option
    for option in ("distribution", "gpu-bind", "gpus-per-task", "ntasks-per-gpu", "open-mode")
} | {"SLURM_OVERCOMMIT": "overcommit"}
# A job of srun's own is its one step, which takes all of it.
_OF_THE_JOB_ALONE = "nodes nodelist exclude gpus gpus-per-node gres exclusive time"


def run(words: list[str]) -> int:
    found, command = COMMAND.read(words)
    if layered(found).values.get("mpi") == "list":
        print("MPI plugin types are...", "none", "pmi2", sep="\n\t")
        return 0
    if not command:
        raise Failure("No command given to execute.")
    found = [*COMMAND.variables(_FOR_ANY_STEP), *found]
    options, daemon = layered(found), Daemon()
    if not (mpi := options.values.get("mpi", "none")).startswith(("none", "pmi")):
        raise unsupported(f"--mpi={mpi}", "use pmi2, or start the program with mpirun")
    if ":" in command:
        raise unsupported("heterogeneous jobs, which a lone : asks for")
    if "pty" in options and not os.isatty(0):
        tell("error: Not using a pseudo-terminal, disregarding --pty option")
    if job := enclosing_job(daemon, options):
        return _in_job(daemon, job, found, command)
    defaults = variables_of("SLURM") if "SLURM_JOB_ID" not in os.environ else {}
    options = layered(COMMAND.variables(defaults), found)
    with new_job(daemon, options, Path(command[0]).name) as job:
        kept = [each for each in options.given if each[0] not in _OF_THE_JOB_ALONE.split()]
        own = Options([*kept, ("ntasks", job.variables.get("SLURM_NTASKS", str(len(job.hosts))))])
        with refused_as(f"Unable to create step for job {job.number}"):
            layout = Layout(own, job.hosts, None)
            step = Step(job, 0, layout, layout.on_idle_nodes())
        exported = environment.outside_any_job(_exported(daemon, own)) | job.variables
        return _launch(daemon, step, own, command, exported, holds=True)


def _in_job(daemon: Daemon, job: Job, found: Found, command: list[str]) -> int:
    options = layered(COMMAND.variables(_FROM_THE_JOB if job.is_own else {}), found)
    exported = _exported(daemon, options)
    exported = job.variables | (exported if job.is_own else environment.outside_any_job(exported))
    tasks = exported.get("SLURM_NTASKS")
    with refused_as(f"Unable to create step for job {job.number}"):
        layout = Layout(options, job.hosts, values.positive(tasks) if tasks else None)
        alone = layout.on_idle_nodes()
    file = os.environ.get(claims.FILE_VARIABLE) if job.is_own else None
    with claims.claimed(layout, alone, job, file) as (number, parts):
        return _launch(daemon, Step(job, number, layout, parts), options, command, exported)


def _exported(daemon: Daemon, options: Options) -> dict[str, str]:
    return environment.exported(options.values.get("export", ""), daemon.credentials.token)


def _launch(
    daemon: Daemon,
    step: Step,
    options: Options,
    command: list[str],
    exported: Mapping[str, str],
    *,
    holds: bool = False,
) -> int:
    # Imported late: many of these may wait for their turn in one job, and should be small.
    from allotd.daemon.clients.slurm.steps.launching import launch

    first = daemon.node(step.job.hosts[0].name)
    address = {"SLURM_LAUNCH_NODE_IPADDR": first["address"] or first["id"]}
    return launch(daemon, step, options, command, {**exported, **address}, holds=holds)
