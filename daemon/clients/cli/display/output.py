"""Tables and JSON. What users wrote is shown as text, never as markup or terminal control."""

import os
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import datetime
from typing import Annotated, NamedTuple

import msgspec
from cyclopts import Parameter

from allotd.events import codec
from allotd.events.quantities import describe, scale

Json = Annotated[bool, Parameter(name="--json", help="Print JSON.")]

_BOLD, _DIM, _RED, _GREEN, _YELLOW = 1, 2, 31, 32, 33
_STATUS_STYLES = {
    **dict.fromkeys(("ready", "running", "succeeded"), _GREEN),
    **dict.fromkeys(("pending", "admitted", "cordoned", "draining", "stopping"), _YELLOW),
    **dict.fromkeys(("failed", "lost"), _RED),
    **dict.fromkeys(("cancelled", "stopped", "removed"), _DIM),
}


class Styled(NamedTuple):
    """`style` is an SGR code, for a terminal."""

    text: str
    style: int = 0


def printable(text: str) -> str:
    """Control characters, which could drive a terminal, spelled as escapes."""
    if text.isprintable():
        return text
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)


def say(message: str) -> None:
    """One line of a command's result."""
    print(printable(message), flush=True)


def note(message: str) -> None:
    """One line about progress or failure, kept out of the result."""
    print(printable(message), file=sys.stderr, flush=True)


def warn(message: str) -> None:
    note(f"warning: {message}")


@contextmanager
def progress_bars() -> Iterator[Callable[[str, int, int], None]]:
    """Call it with a bar's name, how much is done, and the total. Only a terminal shows them."""
    from rich.console import Console
    from rich.progress import Progress

    bars, console = {}, Console(stderr=True)
    with Progress(console=console, transient=True, disable=not console.is_terminal) as progress:

        def update(name: str, done: int, total: int) -> None:
            if name not in bars:
                bars[name] = progress.add_task(name)
            progress.update(bars[name], completed=done, total=total)

        yield update


def print_json(value: object) -> None:
    print(msgspec.json.format(codec.encode(value)).decode(), flush=True)


def table(columns: Sequence[str], rows: Iterable[Sequence[object]], *, styled: bool) -> str:
    """Each row stays one line."""
    lines = [
        [Styled(printable(each), _BOLD) for each in columns],
        *([*map(_cell, r)] for r in rows),
    ]
    widths = [max(_width(cell.text) for cell in column) for column in zip(*lines, strict=True)]

    def show(cell: Styled, width: int) -> str:
        text = f"\x1b[{cell.style}m{cell.text}\x1b[0m" if styled and cell.style else cell.text
        return text + " " * (width - _width(cell.text))

    return "\n".join("  ".join(map(show, line, widths)).rstrip() for line in lines)


def print_table(columns: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    styled = sys.stdout.isatty() and not os.environ.get("NO_COLOR")
    print(table(columns, rows, styled=styled), flush=True)


def status(name: str, remark: str = "") -> Styled:
    return Styled(printable(name) + remark, _STATUS_STYLES.get(name, 0))


def local_time(time: datetime) -> str:
    return f"{time.astimezone():%Y-%m-%d %H:%M:%S}"


def amounts(numbers: Mapping[str, float], *, zeros: bool = False) -> str:
    """`2 cpu, 1 GPU, 4 GiB memory`"""
    return ", ".join(
        describe(name, round(number * scale(name)))
        for name, number in numbers.items()
        if number or zeros
    )


def _cell(value: object) -> Styled:
    if isinstance(value, Styled):
        return value
    if isinstance(value, datetime):
        return Styled(local_time(value))
    return Styled("-" if value is None or value == "" else printable(str(value)))


def _width(text: str) -> int:
    if text.isascii():
        return len(text)
    from rich.cells import cell_len

    return cell_len(text)
