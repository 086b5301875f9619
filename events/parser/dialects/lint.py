"""What is legal in allotd's own files, but seldom what the writer meant."""

from collections.abc import Iterator

from msgspec import Struct

from allotd.events.commands import Task
from allotd.events.parser.text.documents import Path
from allotd.events.quantities import FEW_BYTES, KUBERNETES_NAMES, Resources

BUILT_IN_NAMES = {
    **dict.fromkeys(("cpus", "cores", "cpu_cores", "vcpu", "vcpus"), "cpu"),
    **dict.fromkeys(("gpus", "gpu_count"), "gpu"),
    **dict.fromkeys(("mem", "ram"), "memory"),
}
"""What people call the built-in resources."""

_MEANT = BUILT_IN_NAMES | KUBERNETES_NAMES | {"vcore": "cpu"}


def lint_warnings(value: object, path: Path = ()) -> Iterator[tuple[str, Path]]:
    """The warnings for a config or a job, each with the path that it is about."""
    if isinstance(value, Resources):
        yield from _in_resources(value, path)
    elif isinstance(value, tuple):
        for position, item in enumerate(value):
            yield from lint_warnings(item, (*path, position))
    elif isinstance(value, Struct):
        for field in value.__struct_fields__:
            yield from lint_warnings(getattr(value, field), (*path, field))
    if isinstance(value, Task) and len(value.command or ()) == 1:
        [program] = value.command or ()
        if " " in program.strip() and not program.startswith(("/", ".")):
            cause = "`command` is one program with spaces in its name; write [python, train.py]"
            yield cause, (*path, "command")


def _in_resources(resources: Resources, path: Path) -> Iterator[tuple[str, Path]]:
    for name, units in resources.items():
        if meant := _MEANT.get(name.lower()):
            yield f"`{name}` is a resource of its own; did you mean `{meant}`?", (*path, name)
        elif name in ("memory", "disk") and 0 < units < FEW_BYTES:
            yield f"`{name}` is only {units:,} B; give a unit, as in 512Mi or 16Gi", (*path, name)
