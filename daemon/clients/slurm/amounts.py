"""Sizes and resources, as Slurm prints them."""

import math
from collections.abc import Mapping

MIB = 2**20

_PLAIN = "cpu", "memory", "disk"


def size(amount: float, unit: str | None = None) -> str:
    """From bytes. Without a `unit`, in the largest that keeps it whole."""
    if unit:
        scaled = amount / 1024 ** ("KMGTP".index(unit) + 1)
        return f"{scaled:.{0 if scaled.is_integer() else 2}f}{unit}"
    number, units = math.ceil(amount / MIB), "MGTP"
    while number and not number % 1024 and len(units) > 1:
        number, units = number // 1024, units[1:]
    return f"{number}{units[0]}" if number else "0"


def generic(amounts: Mapping[str, float]) -> dict[str, int]:
    others = (name for name in sorted(amounts) if name not in _PLAIN and amounts[name])
    return {name: math.ceil(amounts[name]) for name in others}


def tres(
    amounts: Mapping[str, float], nodes: int = 0, unit: str | None = None, *, billed: bool = True
) -> list[str]:
    """Slurm's trackable resources."""
    cpus, memory = math.ceil(amounts.get("cpu", 0)), amounts.get("memory")
    found = {
        "cpu": cpus,
        "mem": memory and size(memory, unit),
        "node": nodes,
        "billing": cpus * billed,
    }
    found |= {f"gres/{name}": count for name, count in generic(amounts).items()}
    return [f"{name}={amount}" for name, amount in found.items() if amount]


def listed(counts: Mapping[str, int]) -> str:
    return ",".join(f"{name}={count}" for name, count in counts.items())
