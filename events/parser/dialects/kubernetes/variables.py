"""`$(NAME)` in a container's `env`, `command` and `args`, as the kubelet expands it."""

import re
from collections.abc import Iterable

from allotd.events import limits
from allotd.events.errors import Invalid
from allotd.events.kubernetes.objects import Variable

_REFERENCE = re.compile(r"\$\$|\$\(([^)]*)\)")


class Environment:
    """A variable sees those before it. `$$` is `$`, and a name that is not set stays as written."""

    def __init__(self, variables: Iterable[Variable]) -> None:
        self.values: dict[str, str] = {}
        self._room = limits.EVENT_BYTES
        for variable in variables:
            if variable.value_from:
                self.values.pop(variable.name, None)
            else:
                self.values[variable.name] = self.expand(variable.value)

    def expand(self, text: str) -> str:
        # No reference starts after the last `)`, and searching there would take quadratic time.
        head, bracket, tail = text.rpartition(")")
        return _REFERENCE.sub(self._value, head + bracket) + tail.replace("$$", "$")

    def _value(self, reference: re.Match[str]) -> str:
        if reference[0] == "$$":
            return "$"
        value = self.values.get(reference[1], reference[0])
        self._room -= len(value)
        if self._room < 0:
            raise Invalid(f"`$(...)` expands to more than an event's {limits.EVENT_BYTES:,} bytes")
        return value
