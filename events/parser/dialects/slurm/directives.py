"""The options on a script's `#SBATCH` lines."""

import re
from difflib import get_close_matches

from allotd.events.errors import Invalid
from allotd.events.parser.entries import Reading
from allotd.events.parser.errors import ParseError
from allotd.events.parser.text.source import Source
from allotd.events.quoting import quoted
from allotd.events.slurm.options import Options, directive_words, directives

TRY_SBATCH = "the `sbatch` of `allotd slurm link` does more"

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
_OTHER_SPELLINGS = {"workdir": "chdir"} | dict.fromkeys(
    ("tasks-per-node", "tasks"), "ntasks-per-node"
)


class Directives(Options):
    """Unlike `sbatch`, it only warns of an option that it does not know."""

    def __init__(self, source: Source, reading: Reading, text: str) -> None:
        super().__init__()
        self._source, self._reading = source, reading
        self._lines: dict[str, int] = {}
        counted = dict(directives(text))
        for line, content in enumerate(text.split("\n"), start=1):
            if line in counted:
                self._take(counted[line], line)
            elif re.match(r"\s*#\s*SBATCH\s+-", content, re.IGNORECASE):
                cause = "only #SBATCH at the start of a line, before the first command, counts"
                reading.warn(f"this line is ignored, as in Slurm: {cause}", source.name, line)

    def _take(self, directive: str, line: int) -> None:
        try:
            words = directive_words(directive)[::-1]
        except Invalid as error:
            raise self._source.error(error.detail, line) from None
        while words:
            word = words.pop()
            if word.startswith("--"):
                name, attached, value = word[2:].partition("=")
                name = self._full_name(name, line)
            elif word.startswith("-") and len(word) > 1:
                name, attached, value = _SHORT.get(word[1], word[:2]), word[2:], word[2:]
            else:
                raise self._source.error(f"expected an option, and found {quoted(word)}", line)
            takes_value = name in _READ and name not in _SWITCHES
            if not attached and words and (takes_value or not words[-1].startswith("-")):
                value = words.pop()
            if takes_value and not value and name != "nice":
                raise self._source.error(f"--{name} needs a value", line)
            if name in _READ:
                self.values[name], self._lines[name] = value, line
            else:
                option = name if name.startswith("-") else f"--{name}"
                cause = f"{option} is left out; {TRY_SBATCH}"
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

    def error(self, cause: str, option: str) -> ParseError:
        return self._source.error(cause, self._lines.get(option, 1))

    def warn(self, cause: str, option: str) -> None:
        self._reading.warn(cause, self._source.name, self._lines.get(option, 1))
