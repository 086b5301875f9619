"""`allotd convert`: from one dialect to another, with no daemon."""

from typing import Annotated

from cyclopts import Parameter

from allotd.daemon.clients.cli.display.output import note, print_json
from allotd.daemon.clients.cli.errors import Failure
from allotd.daemon.clients.cli.options.reading import NO_HINTS, From, Hints, passed_over
from allotd.events.parser import conversion
from allotd.events.parser.text.source import Source


def convert(
    file: Annotated[str, Parameter(show_default=False)] = "-",
    /,
    *,
    format: From = None,
    to: conversion.DialectName = "allotd",
    hints: Hints = NO_HINTS,
) -> None:
    """Print a file's messages in another dialect: one JSON object, or an array of several.

    Whatever is dropped on the way is named in a warning.

    Parameters
    ----------
    file
        The file to read. By default, standard input.
    to
        The dialect to write. That of allotd is the events that `POST /v1/events` takes.
    """
    reading, source = hints.reading(), Source.open(file)
    converted = conversion.convert(source, reading, format, to)
    for line in passed_over(reading):
        note(line)
    if not converted:
        raise Failure(f"{source.name}: nothing in it has a counterpart in {to}")
    print_json(converted[0] if len(converted) == 1 else converted)
