"""The umask and the resource limits that a job or a step takes from whoever starts it."""

import os
import resource

from allotd.events.slurm.options import BadOption, Options

# Each has bash's letter for it, and the bytes in bash's unit.
_LIMITS = {"AS": ("v", 1024), "CORE": ("c", 1024), "CPU": ("t", 1), "DATA": ("d", 1024)}
_LIMITS |= {"FSIZE": ("f", 1024), "MEMLOCK": ("l", 1024), "NOFILE": ("n", 1), "NPROC": ("u", 1)}
_LIMITS |= {"RSS": ("m", 1024), "STACK": ("s", 1024)}


def umask() -> int:
    os.umask(found := os.umask(0))
    return found


def propagated(options: Options) -> dict[str, int]:
    """MEMLOCK goes only if it is asked for, since a login machine's would break InfiniBand."""
    names = {name.upper() for name in options.listed("propagate")}
    if unknown := names - {*_LIMITS, "ALL", "NONE"}:
        raise BadOption(f"--propagate: {min(unknown)} is not among {', '.join(_LIMITS)}")
    if "propagate" not in options:
        names = set(_LIMITS) - {"MEMLOCK"}
    chosen = (name for name in _LIMITS if name in names or names <= {"ALL"})
    return {name: resource.getrlimit(getattr(resource, f"RLIMIT_{name}"))[0] for name in chosen}


def for_bash(limits: dict[str, int]) -> str:
    values = ((*_LIMITS[name], value) for name, value in limits.items())
    return " ".join(f"{flag}={n // unit if n >= 0 else 'unlimited'}" for flag, unit, n in values)
