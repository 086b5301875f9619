"""What a command says on standard error, in Slurm's form."""

import sys
from pathlib import Path

from allotd.events.quoting import printable


class Failure(Exception):
    def __init__(self, message: str, code: int = 1) -> None:
        super().__init__(message)
        self.code = code


def unsupported(what: str, instead: str = "") -> Failure:
    return Failure(f"allotd does not support {what}" + (instead and f"; {instead}"))


def tell(text: str) -> None:
    sys.stderr.write(f"{Path(sys.argv[0]).name}: {printable(text)}\n")
    sys.stderr.flush()
