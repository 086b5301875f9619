"""What each task of a step is given: its variables, GPUs and files."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from allotd.daemon.clients.slurm.messages import unsupported
from allotd.daemon.clients.slurm.steps.allocations import Job
from allotd.daemon.clients.slurm.steps.layout import Layout, Part
from allotd.daemon.clients.slurm.submitting import patterns
from allotd.daemon.clients.slurm.submitting.environment import per_node
from allotd.events import hostlists
from allotd.events.slurm.options import Options

_OF_ONE_NODE = "HOSTNAME", "SLURM_TASK_PID", "SLURM_GPUS_ON_NODE", "SLURM_STEP_GPUS"


class File(NamedTuple):
    """One that is `on_node` is opened there, and any other by srun."""

    path: str
    on_node: bool


class Task(NamedTuple):
    """`local` is its number on its node."""

    rank: int
    local: int
    node: str
    allocation: str
    env: dict[str, str]
    gpus: tuple[int, ...]
    output: File | None
    error: File | None
    node_number: int


class Step(NamedTuple):
    job: Job
    number: int
    layout: Layout
    parts: list[Part]

    def tasks(self, options: Options, exported: Mapping[str, str]) -> Iterator[Task]:
        common = {k: v for k, v in exported.items() if k not in _OF_ONE_NODE}
        common |= _prefixed(self._variables(options))
        for position, part in enumerate(self.parts):
            host = part.host
            on_node = {
                "NODEID": position,
                "GTIDS": ",".join(map(str, part.ranks)),
                "CPUS_ON_NODE": part.claim.cpus if self.layout.is_exact else host.cpus,
            }
            if part.gpus:
                on_node["GPUS_ON_NODE"] = len(part.gpus)
                on_node["STEP_GPUS"] = ",".join(str(host.devices[gpu]) for gpu in part.gpus)
            for local, rank in enumerate(part.ranks):
                env = common | _prefixed({**on_node, "PROCID": rank, "LOCALID": local})
                env["SLURMD_NODENAME"] = host.name
                output, error = (self._file(options, name, env) for name in ("output", "error"))
                gpus = self.layout.gpus_of(part, local)
                yield Task(
                    rank,
                    local,
                    host.name,
                    host.allocation,
                    env,
                    gpus,
                    output,
                    error or output,
                    position,
                )

    def _variables(self, options: Options) -> dict[str, object]:
        tasks, nodes = self.layout.tasks, len(self.parts)
        counts = per_node(len(part.ranks) for part in self.parts)
        found: dict[str, object] = {
            **{"STEP_ID": self.number, "STEPID": self.number},
            **{"STEP_NODELIST": hostlists.compress(part.host.name for part in self.parts)},
            **{"STEP_NUM_NODES": nodes, "STEP_NUM_TASKS": tasks, "STEP_TASKS_PER_NODE": counts},
        }
        if "preserve-env" not in options:
            found |= {"NTASKS": tasks, "NPROCS": tasks, "NNODES": nodes, "TASKS_PER_NODE": counts}
        for option in ("cpus-per-task", "ntasks-per-node"):
            if option in options:
                found[option.upper().replace("-", "_")] = options.values[option]
        return found

    def _file(self, options: Options, option: str, env: Mapping[str, str]) -> File | None:
        pattern = options.values.get(option, "all")
        if pattern.lower() == "all":
            return None
        if pattern.isdecimal():
            raise unsupported(f"a task's number as --{option}")
        number, get = self.job.number, env.get
        values: dict[str, patterns.Value] = {
            **{"j": number, "s": self.number, "J": f"{number}.{self.number}"},
            **{"A": int(get("SLURM_ARRAY_JOB_ID", number)), "x": get("SLURM_JOB_NAME", "")},
            **{"a": int(get("SLURM_ARRAY_TASK_ID", patterns.NO_ARRAY))},
            **{"u": get("SLURM_JOB_USER") or get("USER", "")},
        }
        own: dict[str, patterns.Value] = {"N": env["SLURMD_NODENAME"].replace("/", "_")}
        own |= {"n": int(env["SLURM_NODEID"]), "t": int(env["SLURM_PROCID"])}
        name = "/dev/null" if pattern.lower() == "none" else patterns.fill(pattern, values | own)
        is_tasks_own = patterns.fill(pattern, values) != patterns.fill(pattern, values | own)
        path = Path(options.values.get("chdir", "."), name).absolute()
        return File(str(path), is_tasks_own and "label" not in options)


def _prefixed(values: Mapping[str, object]) -> dict[str, str]:
    return {f"SLURM_{name}": str(value) for name, value in values.items()}
