"""Reads a command's options from its layers: variables, directives and the command line."""

import os
import textwrap
from collections.abc import Iterable, Iterator

from allotd.daemon.clients.slurm.messages import unsupported
from allotd.events.slurm.options import Flag, Options, flags, read_words

SLURM_VERSION = "22.05.8"
"""The release that these commands follow. Tools choose their flags by it."""
CLUSTER = "allotd"

Found = Iterable[tuple[Flag, str]]

_EVERYWHERE = flags("help usage V,version", ignored="v,verbose")
# An option from a later layer replaces itself and its rivals from earlier ones.
RIVALS = (
    {"mem", "mem-per-cpu", "mem-per-gpu"},
    {"cpus-per-task", "cpus-per-gpu"},
    {"requeue", "no-requeue"},
    {"format", "Format"},
)


class Command:
    def __init__(self, usage: str, *tables: dict[str, Flag], anywhere: bool = False) -> None:
        self.usage, self._anywhere = usage, anywhere
        self.table = {
            spelling: f for table in (_EVERYWHERE, *tables) for spelling, f in table.items()
        }

    def read(self, words: list[str]) -> tuple[Found, list[str]]:
        """The options and the other words. It answers `--help` and `--version` itself."""
        found, others = read_words(words, self.table, anywhere=self._anywhere)
        for flag, _ in found:
            if flag.name in ("help", "usage", "version"):
                print(f"slurm {SLURM_VERSION}" if flag.name == "version" else self._help())
                raise SystemExit(0)
        return found, others

    def variables(self, names: dict[str, str]) -> Iterator[tuple[Flag, str]]:
        """`names` maps each variable to its option."""
        for variable, option in names.items():
            flag, value = self.table.get(f"--{option}"), os.environ.get(variable)
            if flag is None or not value:
                continue
            is_switch = not flag.value or (flag.value == "?" and value in ("0", "1"))
            if not is_switch or value.lower() not in ("0", "no"):
                yield flag, "" if is_switch else value

    def _help(self) -> str:
        parts = [
            f"Usage: {self.usage}\nSlurm's command, for allotd. Options mean what they do in Slurm."
        ]
        for treatment in ("honoured", "ignored", "refused"):
            spellings: dict[Flag, list[str]] = {}
            for spelling, flag in self.table.items():
                if flag.treatment == treatment:
                    spellings.setdefault(flag, []).append(spelling)
            names = ["/".join(spellings[flag]) for flag in sorted(spellings)]
            if names:
                text = f"{treatment.capitalize()}: {' '.join(names)}"
                parts.append(
                    textwrap.fill(text, 80, subsequent_indent="  ", break_on_hyphens=False)
                )
        return "\n\n".join(parts)


def layered(*layers: Found) -> Options:
    given: list[tuple[str, str]] = []
    for layer in map(list, layers):
        names = {flag.name for flag, _ in layer}
        replaced = names.union(*(rivals for rivals in RIVALS if rivals & names))
        given = [(name, value) for name, value in given if name not in replaced]
        for flag, value in layer:
            if flag.treatment == "refused":
                raise unsupported(f"--{flag.name}")
            given.append((flag.name, value))
    options = Options(given)
    if others := set(options.listed("clusters")) - {CLUSTER, "all"}:
        raise unsupported(f"--clusters={min(others)}", f"this cluster is named {CLUSTER}")
    return options
