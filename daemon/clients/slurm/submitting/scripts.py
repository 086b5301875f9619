"""A batch script: reading it, its directives, and what is sent to run it."""

import codecs
import re
import sys
from collections.abc import Iterator
from pathlib import Path

from allotd.daemon.clients.slurm.messages import Failure, unsupported
from allotd.events import limits
from allotd.events.slurm.options import BadOption, Flag, directive_words, directives, read_words

_PROLOGUE = Path(__file__).with_name("prologue.sh")
LONGEST = limits.SMALL_ATTACHMENT_BYTES - 2**13


def read_script(path: str | None) -> bytes:
    try:
        with Path(path).open("rb") if path else sys.stdin.buffer as file:
            script = file.read(LONGEST + 1)
    except OSError as error:
        raise Failure(f"Unable to open file {path}: {error.strerror}") from None
    return checked(script)


def checked(script: bytes) -> bytes:
    problems = {
        "Batch script is empty!": not script.strip(),
        f"Batch script is over {LONGEST:,} bytes": len(script) > LONGEST,
        "Batch script starts with a byte order mark; save it as UTF-8 without one": (
            script.startswith((codecs.BOM_UTF8, codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        ),
        "This does not look like a batch script. The first line must start with #! followed by "
        "the path to an interpreter. For instance: #!/bin/sh": not script.startswith(b"#!"),
        "The Slurm controller does not allow scripts that contain a NULL character": (
            b"\0" in script
        ),
        r"Batch script contains DOS line breaks (\r\n) instead of expected UNIX line breaks": (
            b"\r\n" in script or b"\r#" in script
        ),
    }
    if problem := next((text for text, found in problems.items() if found), None):
        raise Failure(problem)
    return script


def options_in(script: bytes, table: dict[str, Flag]) -> Iterator[tuple[Flag, str]]:
    text = script.decode(errors="surrogateescape")
    lines = list(directives(text))
    if not lines and re.search(r"^#(PBS|BSUB)\s+-", text, re.MULTILINE):
        raise unsupported("#PBS and #BSUB lines", "write them as #SBATCH")
    for line, directive in lines:
        try:
            found, others = read_words(directive_words(directive), table)
            if others:
                raise BadOption(f"Invalid directive found in batch script: {others[0]}")
        except BadOption as error:
            raise BadOption(f"line {line}: {error}") from None
        yield from found


def with_prologue(script: bytes) -> bytes:
    """The prologue is the same for every job. All that varies reaches it in variables."""
    return _PROLOGUE.read_bytes() + script


def without_prologue(script: bytes) -> bytes:
    """The prologue of every release ends alike."""
    return script.partition(b'/slurm_script" "$@"\n')[2] or script
