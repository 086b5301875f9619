"""The fields in the name of a task's `output` or `error`."""

import re

_FIELD = re.compile(
    r"%(?:\{(?P<name>(?:task_)?number|index)(?:-(?P<less>\d{1,9}))?(?::(?P<width>\d\d?))?\}"
    r"|(?P<letter>.))"
)


def expand(pattern: str, fields: dict[str, str]) -> str:
    def value(match: re.Match[str]) -> str:
        if match["name"]:
            number = int(fields[match["name"]]) - int(match["less"] or 0)
            return str(number).zfill(int(match["width"] or 0))
        letter = match["letter"]
        return "%" if letter == "%" else fields.get(letter, match[0]).replace("/", "_")

    return _FIELD.sub(value, pattern)
