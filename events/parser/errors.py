"""The one error that reading can raise."""

from allotd.events.errors import Invalid
from allotd.events.quoting import printable


class ParseError(Invalid):
    """Its `detail` reads `FILE, line N: cause`, and is safe to print on a terminal."""

    def __init__(self, cause: str, file: str, line: int | None = None) -> None:
        super().__init__(printable(f"{place(file, line)}: {cause[:600]}"))
        self.cause = cause
        self.file = file
        self.line = line


def place(file: str, line: int | None) -> str:
    return file if line is None else f"{file}, line {line}"
