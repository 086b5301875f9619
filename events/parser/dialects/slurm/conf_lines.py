"""The settings of a `slurm.conf` or a `gres.conf`, with its includes, and which were not used."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TypeVar

from allotd.events.errors import Invalid
from allotd.events.parser.entries import Reading
from allotd.events.parser.errors import ParseError
from allotd.events.parser.text.source import Source
from allotd.events.slurm.settings import BadLine, joined, settings_in

T = TypeVar("T")

_INCLUDE = re.compile(r"include\s+(\S+)", re.IGNORECASE)
_MOST_FILES = 1000
_NO_LIMIT = ("", "infinite", "unlimited", "-1")


class Settings:
    """Those of one line. Keys are in any letter case, and are forgotten once they are taken."""

    def __init__(self, pairs: list[tuple[str, str]], file: str, line: int) -> None:
        self.file, self.line = file, line
        self.kind, self.name = pairs[0][0].lower(), pairs[0][1]
        self.left = {key.lower(): (key, value) for key, value in pairs}

    def text(self, *keys: str) -> str:
        """The last of these spellings that is there."""
        return [("", ""), *(self.left.pop(key) for key in keys if key in self.left)][-1][1]

    def take(self, key: str, parse: Callable[[str], T]) -> T | None:
        """None if it is not set, or sets no limit."""
        spelled, text = self.left.pop(key, ("", ""))
        with self.blamed(spelled):
            return None if text.lower() in _NO_LIMIT else parse(text)

    @contextmanager
    def blamed(self, what: str) -> Iterator[None]:
        try:
            yield
        except Invalid as error:
            raise ParseError(f"{what}: {error.detail}", self.file, self.line) from None

    def warn(self, reading: Reading, cause: str) -> None:
        reading.warn(cause, self.file, self.line)

    def name_the_rest(self, reading: Reading, of: str, harmless: re.Pattern[str]) -> None:
        """`harmless` matches the `key=value`, in lower case, that has no bearing on scheduling."""
        for key, (spelled, value) in self.left.items():
            if not harmless.match(f"{key}={value.lower()}"):
                self.warn(reading, f"{spelled}={value}{of} has no counterpart, and is left out")


def read_settings(source: Source, kind: str) -> Iterator[Settings]:
    cluster, opened = "", 0

    def read(source: Source, within: tuple[Path, ...]) -> Iterator[Settings]:
        nonlocal cluster, opened
        for line, text in joined(source.lines()):
            if include := _INCLUDE.fullmatch(text):
                for path in _included(source, include[1].replace("%c", cluster), line):
                    if path.resolve() in within or (opened := opened + 1) > _MOST_FILES:
                        raise source.error(f"{path} includes itself, or too many files", line)
                    yield from read(Source.open(path), (*within, path.resolve()))
                continue
            try:
                found = Settings(settings_in(text, line, kind), source.name, line)
            except BadLine as error:
                raise source.error(error.detail, line) from None
            cluster = found.left.get("clustername", ("", cluster))[1].lower()
            yield found

    return read(source, (Path(source.name).resolve(),))


def _included(source: Source, name: str, line: int) -> list[Path]:
    """A config that was copied elsewhere still names its own folder, so the copy's is tried too."""
    folder = Path(source.name).parent
    for path in (folder / name, folder / Path(name).name):
        if path.is_file():
            return [path]
        if "*" in path.name and path.parent.is_dir():
            return sorted(path.parent.glob(path.name))
    raise source.error(f"the included file {folder / name} is not there", line)
