"""What squeue and sinfo do alike: choose a format, and print rows in order."""

import sys
import time
from collections.abc import Callable, Iterable
from typing import TypeVar

from allotd.daemon.clients.slurm.display.formats import Fields, Format
from allotd.daemon.clients.slurm.display.sorting import in_order, sort_key
from allotd.events.slurm import values
from allotd.events.slurm.options import Options

T = TypeVar("T")


def chosen_format(fields: Fields[T], options: Options, default: str) -> Format[T]:
    if "Format" in options:
        return fields.by_names(options.values["Format"])
    return fields.by_letters(options.values.get("format", default))


def show(
    options: Options,
    fields: Fields[T],
    form: Format[T],
    order: str,
    rows: Callable[[], Iterable[T]],
) -> None:
    key = sort_key(fields, options.values.get("sort", order))
    every = options.get("iterate", values.positive)
    while True:
        # Nothing is printed until all is known, so a failure is never taken for an empty list.
        lines = in_order((key(row), form.line(row)) for row in rows())
        first = next(lines, "")
        if "noheader" not in options:
            dated = "long" in options or every
            sys.stdout.write((f"{time.ctime()}\n" if dated else "") + form.header())
        sys.stdout.write(first)
        sys.stdout.writelines(lines)
        if not every:
            return
        print(flush=True)
        time.sleep(every)
