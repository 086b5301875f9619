"""File name patterns, such as `slurm-%j.out`, in the form that an agent fills in."""

import re
from collections.abc import Callable, Mapping
from pathlib import Path

NO_ARRAY = 4_294_967_294
"""What Slurm gives for the index of a job that is no array."""

Value = str | int | Callable[[int], str]
"""A function is given the width to pad to."""

_FIELD = re.compile(r"%(\d*)(.)", re.DOTALL)
_WIDEST = 10


def fill(pattern: str, values: Mapping[str, Value], escape: Callable[[str], str] = str) -> str:
    """`escape` is applied to all that no function gives. A backslash turns the fields off."""
    if "\\" in pattern:
        return escape(pattern.replace("\\", ""))
    text, *rest = _FIELD.split(pattern)
    parts = [escape(text)]
    for digits, letter, text in zip(*[iter(rest)] * 3, strict=True):
        width = min(int(digits[:3] or 0), _WIDEST)
        value = values.get(letter, "%" if letter == "%" else f"%{digits}{letter}")
        plain = f"{value:0{width}}" if isinstance(value, int) else value
        parts += escape(plain) if isinstance(plain, str) else plain(width), escape(text)
    return "".join(parts)


def for_agent(pattern: str, folder: Path, name: str, array: Mapping[str, Value]) -> str:
    """The path for a batch script's output. `array` has `A` and `a`, if it is one."""
    values: dict[str, Value] = {
        **dict.fromkeys("jJA", agents("task_number")),
        **{"a": NO_ARRAY, "n": 0, "t": 0, "s": "batch", "x": name},
        **{"N": lambda _: "%N", "u": lambda _: "%u", **array},
    }
    path = "/dev/null" if pattern.lower() == "none" else fill(pattern, values, _escaped)
    return str(Path(_escaped(str(folder)), path))


def agents(field: str) -> Value:
    """A number that only the agent knows."""
    return lambda width: f"%{{{field}:{width}}}"


def _escaped(text: str) -> str:
    return text.replace("%", "%%")
