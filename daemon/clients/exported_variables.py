"""Which of this shell's variables may go to a job."""

import os

from allotd.events import pins


def exportable(token: str) -> dict[str, str]:
    """All but allotd's own, the token under any name, and what is not UTF-8."""
    secret = pins.split(token)[0]
    return {
        name: value
        for name, value in sorted(os.environ.items())
        if not (name.startswith("ALLOTD_") or (secret and secret in value))
        and (name + value).encode(errors="replace").decode() == name + value
    }
