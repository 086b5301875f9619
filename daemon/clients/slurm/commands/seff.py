"""`seff`."""

from collections.abc import Iterator

from allotd.daemon.clients.slurm import times
from allotd.daemon.clients.slurm.api import Daemon
from allotd.daemon.clients.slurm.arguments import CLUSTER, Command
from allotd.daemon.clients.slurm.display import users
from allotd.daemon.clients.slurm.jobs import lookup
from allotd.daemon.clients.slurm.jobs.records import Record
from allotd.daemon.clients.slurm.jobs.steps import cpu_seconds_of, steps_of
from allotd.daemon.clients.slurm.messages import Failure
from allotd.events.quoting import printable
from allotd.events.slurm.options import flags

COMMAND = Command("seff JOB", flags("h,help", ignored="d,debug"), anywhere=True)


def run(words: list[str]) -> int:
    _, others = COMMAND.read(words)
    if len(ids := lookup.read_ids(others)) != 1:
        raise Failure("give one job's id")
    daemon = Daemon()
    records = list(lookup.named(daemon, ids, ended=True))
    if not records:
        raise Failure("Job not found.", 2)
    record = next((each for each in records if each.number == ids[0].number), records[0])
    print(*map(printable, _lines(daemon, record)), sep="\n")
    return 0


def _lines(daemon: Daemon, record: Record) -> Iterator[str]:
    user = record.user(daemon.aliases)
    yield f"Job ID: {record.number}"
    if record.array is not None:
        yield f"Array Job ID: {record.id}"
    yield f"Cluster: {CLUSTER}"
    yield f"User/Group: {user}/{users.group_of(user)[0]}"
    yield f"State: {record.lasting_state}" + f" (exit code {record.exit[0]})" * bool(record.outcome)
    if record.cpus == 1:
        yield "Cores: 1"
    else:
        yield f"Nodes: {record.node_count}"
        yield f"Cores per node: {record.cpus // record.node_count}"
    if not record.tasks:
        yield f"Efficiency not available for jobs in the {record.lasting_state} state."
        return
    yield from _efficiency(daemon, record)


def _efficiency(daemon: Daemon, record: Record) -> Iterator[str]:
    cpu, memory = cpu_seconds_of(record), sum(task["peak_memory"] or 0 for task in record.tasks)
    if record.active:
        steps = steps_of(daemon, record, measured=True)
        cpu = sum(step.cpu_seconds for step in steps)
        memory = sum(sum(step.peaks) for step in steps if step.state == "RUNNING")
    held, elapsed = record.allocated, record.elapsed
    yield f"CPU Utilized: {times.duration(cpu)}"
    cores = elapsed * record.cpus
    yield f"CPU Efficiency: {_percent(cpu, cores)} of {times.duration(cores)} core-walltime"
    yield f"Job Wall-clock time: {times.duration(elapsed)}"
    yield f"Memory Utilized: {_size(memory)}"
    yield f"Memory Efficiency: {_percent(memory, held['memory'])} of {_size(held['memory'])}"
    if busy := [task["gpu_seconds"] for task in record.tasks if task["gpu_seconds"] is not None]:
        gpus = elapsed * held["gpu"]
        yield f"GPU Efficiency: {_percent(sum(busy), gpus)} of {times.duration(gpus)} GPU-walltime"


def _percent(part: float, whole: float) -> str:
    return f"{part / whole if whole else 0:.2%}"


def _size(amount: float) -> str:
    power = next(power for power in (4, 3, 2) if amount >= 1024**power or power == 2)
    return f"{amount / 1024**power:.2f} {'MGT'[power - 2]}B"
