"""The variables that Slurm gives a job, and those that it exports to it."""

import os
import re
import socket
import sys
from collections.abc import Iterable, Mapping
from itertools import groupby
from pathlib import Path

from allotd.daemon.clients.exported_variables import exportable
from allotd.daemon.clients.slurm.amounts import MIB
from allotd.daemon.clients.slurm.arguments import CLUSTER
from allotd.events.slurm import values
from allotd.events.slurm.options import BadOption, Options

NO_OPEN_MPI = "start_Open_MPI_programs_with_mpirun_and_not_with_srun"
"""As the name of a component, it makes Open MPI fail and say so. It would otherwise run each rank
as a program of its own, since it speaks no PMI-1.
"""
_DEFAULT_PATH = "/usr/local/bin:/usr/bin:/bin"
# A comma between quotes ends no item. As in Slurm, the quotes stay in the value.
_ITEM = re.compile(r"""(?:'[^']*'|"[^"]*"|[^,])+""")
_LINE_CHARACTERS = 1000
_AS_GIVEN = """cpus-per-task cpus-per-gpu distribution gpu-bind gpus gpus-per-node gpus-per-task
    ntasks-per-gpu ntasks-per-node open-mode"""
_OF_THE_JOB = "account", "qos", "dependency"
_MEMORY = {"mem": "NODE", "mem-per-cpu": "CPU", "mem-per-gpu": "GPU"}


def exported(choice: str, token: str) -> dict[str, str]:
    """For `--export`. The commands' own folder stays on the PATH."""
    own, items = exportable(token), _ITEM.findall(choice)
    everything = _is_everything(items)
    chosen = {k: v for k, v in own.items() if everything or k in items or k.startswith("SLURM_")}
    chosen |= dict(item.split("=", 1) for item in items if "=" in item)
    if "" in chosen:
        raise BadOption("--export: a value has no name")
    folder, path = _commands_folder(), chosen.get("PATH", _DEFAULT_PATH)
    chosen["PATH"] = path if folder in path.split(":") else f"{folder}:{path}"
    return chosen


def login(options: Options) -> str | None:
    """For the prologue, if it is to add the login environment: the folder to put before that PATH,
    or `all` if the job has a PATH of its own.
    """
    items = _ITEM.findall(options.values.get("export", ""))
    if _is_everything(items):
        return "all" if "get-user-env" in options else None
    if "NIL" in map(str.upper, items):
        return None
    return "all" if any(item.partition("=")[0] == "PATH" for item in items) else _commands_folder()


def submit_line(options: Options) -> str:
    """Exported values and a wrapped script are left out, as this goes into the log."""
    export = options.values.get("export", "")
    words = [Path(sys.argv[0]).name, *sys.argv[1:]]
    texts = (value for name, value in options.given if name in ("wrap", "export"))
    for secret in {text for text in texts if text and (text != export or "=" in text)}:
        words = [
            w.removesuffix(secret) + "..." if f"={w}".endswith(f"={secret}") else w for w in words
        ]
    return " ".join(words).encode(errors="replace").decode()[:_LINE_CHARACTERS]


def _is_everything(items: list[str]) -> bool:
    return not items or "ALL" in map(str.upper, items)


def _commands_folder() -> str:
    return str(Path(sys.argv[0]).absolute().parent)


def outside_any_job(variables: Mapping[str, str]) -> dict[str, str]:
    """A job that is submitted from another must not take that one's counts for its own."""
    stale = ("SLURM_", "SLURMD_", "PMI_") if "SLURM_JOB_ID" in os.environ else ()
    kept = (each for each in variables.items() if each[1] != NO_OPEN_MPI)
    return {name: value for name, value in kept if not name.startswith(stale)}


def per_node(counts: Iterable[int]) -> str:
    """Counts by node, in Slurm's short form: `4(x2),3`."""
    runs = ((count, len(list(alike))) for count, alike in groupby(counts))
    return ",".join(f"{count}(x{times})" if times > 1 else str(count) for count, times in runs)


def as_asked(options: Options, name: str, partition: str, nodes: int, tasks: int) -> dict[str, str]:
    """As in Slurm, a count that was not asked for is not set. Lightning goes by that."""
    given = options.values
    found: dict[str, object] = {
        **{"JOB_NAME": name, "JOB_PARTITION": partition, "CLUSTER_NAME": CLUSTER},
        **{"SUBMIT_DIR": Path.cwd(), "SUBMIT_HOST": socket.gethostname()},
        **{"NNODES": nodes, "JOB_NUM_NODES": nodes, "NTASKS": tasks, "NPROCS": tasks},
        **{each.upper().replace("-", "_"): given.get(each) for each in _AS_GIVEN.split()},
        **{f"JOB_{each.upper()}": given.get(each) for each in _OF_THE_JOB},
        "OVERCOMMIT": int("overcommit" in options),
    }
    for option, unit in _MEMORY.items():
        found[f"MEM_PER_{unit}"] = (options.get(option, values.memory) or 0) // MIB
    return {f"SLURM_{name}": str(value) for name, value in found.items() if value}
