"""Tables and JSON. What users wrote is shown as text, never as markup or terminal control."""

import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import datetime
from typing import Annotated

import msgspec
from cyclopts import Parameter
from rich.console import Console
from rich.table import Table
from rich.text import Text

from allotd.events import codec
from allotd.events.quantities import describe, scale

Json = Annotated[bool, Parameter(name="--json", help="Print JSON.")]

_UNBOUNDED_COLUMNS = 100_000
_STATUS_STYLES = {
    **dict.fromkeys(("ready", "running", "succeeded"), "green"),
    **dict.fromkeys(("pending", "admitted", "cordoned", "draining", "stopping"), "yellow"),
    **dict.fromkeys(("failed", "lost"), "red"),
    **dict.fromkeys(("cancelled", "stopped", "removed"), "dim"),
}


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


def table(columns: Sequence[str], rows: Iterable[Sequence[object]]) -> Table:
    grid = Table(box=None, pad_edge=False, header_style="bold")
    for column in columns:
        grid.add_column(Text(printable(column)), overflow="fold")
    for row in rows:
        grid.add_row(*map(_cell, row))
    return grid


def print_table(columns: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    unbounded_in_pipes().print(table(columns, rows))


def unbounded_in_pipes() -> Console:
    """Into a pipe, each row stays one line."""
    return Console(width=None if sys.stdout.isatty() else _UNBOUNDED_COLUMNS)


def status(name: str) -> Text:
    return Text(printable(name), _STATUS_STYLES.get(name, ""))


def local_time(time: datetime) -> str:
    return f"{time.astimezone():%Y-%m-%d %H:%M:%S}"


def amounts(numbers: Mapping[str, float], *, zeros: bool = False) -> str:
    """`2 cpu, 1 GPU, 4 GiB memory`"""
    return ", ".join(
        describe(name, round(number * scale(name)))
        for name, number in numbers.items()
        if number or zeros
    )


def _cell(value: object) -> Text:
    if isinstance(value, Text):
        return value
    if isinstance(value, datetime):
        return Text(local_time(value))
    return Text("-" if value is None or value == "" else printable(str(value)))
