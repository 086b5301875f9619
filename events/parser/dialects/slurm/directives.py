"""The options on a script's `#SBATCH` lines."""

import re
import shlex
from collections.abc import Callable
from difflib import get_close_matches
from typing import TypeVar

from allotd.events.errors import Invalid
from allotd.events.parser.entries import Reading
from allotd.events.parser.errors import ParseError, quoted
from allotd.events.parser.text.source import Source

T = TypeVar("T")

_SHORT = {
    **{"N": "nodes", "n": "ntasks", "c": "cpus-per-task", "G": "gpus", "t": "time", "a": "array"},
    **{"d": "dependency", "J": "job-name", "p": "partition", "C": "constraint", "D": "chdir"},
    **{"o": "output", "e": "error", "A": "account", "q": "qos", "w": "nodelist", "x": "exclude"},
    "H": "hold",
}
_READ = (
    *("nodes", "ntasks", "ntasks-per-node", "cpus-per-task", "cpus-per-gpu", "tmp"),
    *("mem", "mem-per-cpu", "mem-per-gpu", "gres", "gpus", "gpus-per-node", "gpus-per-task"),
    *("time", "array", "dependency", "job-name", "partition", "constraint", "chdir", "output"),
    *("export", "nice", "hold", "requeue", "no-requeue"),
)
_SWITCHES = ("hold", "requeue", "no-requeue")
_OTHER_SPELLINGS = {"tasks-per-node": "ntasks-per-node", "workdir": "chdir"}


class Directives:
    """Of an option that is given twice, the last counts."""

    def __init__(self, source: Source, reading: Reading, text: str) -> None:
        self._source, self._reading = source, reading
        self._options: dict[str, tuple[str, int]] = {}
        commands_began = False
        for line, content in enumerate(text.split("\n"), start=1):
            if content.startswith("#SBATCH") and not commands_began:
                self._take(content.removeprefix("#SBATCH"), line)
            elif re.match(r"\s*#\s*SBATCH\s+-", content, re.IGNORECASE):
                cause = "only #SBATCH at the start of a line, before the first command, counts"
                reading.warn(f"this line is ignored, as in Slurm: {cause}", source.name, line)
            commands_began |= bool(content.strip()) and not content.lstrip().startswith("#")

    def _take(self, directive: str, line: int) -> None:
        try:
            words = shlex.split(directive, comments=True)[::-1]
        except ValueError:
            raise self._source.error("a quotation mark is not closed", line) from None
        while words:
            word = words.pop()
            if word.startswith("--"):
                name, attached, value = word[2:].partition("=")
                name = self._full_name(name, line)
            elif word.startswith("-") and len(word) > 1:
                name, attached, value = _SHORT.get(word[1], word[:2]), word[2:], word[2:]
            elif word in ("hetjob", "packjob"):
                raise self._source.error("heterogeneous jobs are not supported", line)
            else:
                raise self._source.error(f"expected an option, and found {quoted(word)}", line)
            takes_value = name in _READ and name not in _SWITCHES
            if not attached and words and (takes_value or not words[-1].startswith("-")):
                value = words.pop()
            if takes_value and not value and name != "nice":
                raise self._source.error(f"--{name} needs a value", line)
            if name in _READ:
                self._options[name] = value, line
            else:
                option = name if name.startswith("-") else f"--{name}"
                cause = f"{option} has no counterpart, and is left out"
                self._reading.warn(cause, self._source.name, line)

    def _full_name(self, name: str, line: int) -> str:
        """An option may be cut short, as long as only one starts that way."""
        if name in _READ or name in _OTHER_SPELLINGS:
            return _OTHER_SPELLINGS.get(name, name)
        longer = sorted((known for known in _READ if known.startswith(name)), key=len)
        if len(longer) == 1 and len(name) > 3:
            return longer[0]
        if near := longer or get_close_matches(name.lower(), _READ, 1, cutoff=0.9):
            raise self._source.error(f"--{name} is no option; did you mean --{near[0]}?", line)
        return name

    def get(self, option: str, parse: Callable[[str], T]) -> T | None:
        if option not in self._options:
            return None
        try:
            return parse(self._options[option][0])
        except Invalid as error:
            raise self.error(f"--{option}: {error.detail}", option) from None

    def error(self, cause: str, option: str) -> ParseError:
        return self._source.error(cause, self._options.get(option, ("", 1))[1])

    def warn(self, cause: str, option: str) -> None:
        self._reading.warn(cause, self._source.name, self._options.get(option, ("", 1))[1])

    def only_one_of(self, *options: str) -> None:
        if len(given := [option for option in options if option in self._options]) > 1:
            raise self.error(f"give either --{given[0]} or --{given[1]}", given[1])

    def __contains__(self, option: str) -> bool:
        return option in self._options
