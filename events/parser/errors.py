"""The one error that reading can raise."""

from allotd.events.errors import Invalid


class ParseError(Invalid):
    """Its `detail` reads `FILE, line N: cause`, and is safe to print on a terminal."""

    def __init__(self, cause: str, file: str, line: int | None = None) -> None:
        super().__init__(printable(f"{place(file, line)}: {cause[:600]}"))
        self.cause = cause
        self.file = file
        self.line = line


def place(file: str, line: int | None) -> str:
    return file if line is None else f"{file}, line {line}"


def printable(text: str) -> str:
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def quoted(value: object) -> str:
    """A value from a file, short enough for a message."""
    text = repr(value)
    return text if len(text) <= 62 else f"{text[:60]}..."
