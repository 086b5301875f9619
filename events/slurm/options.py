"""Options as Slurm's commands and `#SBATCH` lines take them, which is as `getopt_long` does."""

import shlex
from collections.abc import Callable, Iterable, Iterator
from typing import Literal, NamedTuple, TypeVar

from allotd.events.errors import Invalid
from allotd.events.quoting import quoted

T = TypeVar("T")

Treatment = Literal["honoured", "ignored", "refused"]


class BadOption(Invalid):
    """The command line can't be read."""


class Flag(NamedTuple):
    name: str
    value: str
    """`=` if it needs one, `?` if one may be attached, and otherwise empty."""
    treatment: Treatment


def flags(honoured: str, ignored: str = "", refused: str = "") -> dict[str, Flag]:
    """From words such as `N,nodes=`, `nice?` and `H,hold`, whose last spelling is the name."""
    table: dict[str, Flag] = {}
    lists: dict[Treatment, str] = {"refused": refused, "ignored": ignored, "honoured": honoured}
    for treatment, words in lists.items():
        for word in words.split():
            spellings = word.rstrip("=?").split(",")
            flag = Flag(spellings[-1], word[-1] * (word[-1] in "=?"), treatment)
            table |= {"-" * min(len(each), 2) + each: flag for each in spellings}
    return table


def read_words(
    words: list[str], table: dict[str, Flag], *, anywhere: bool = False
) -> tuple[list[tuple[Flag, str]], list[str]]:
    """The options with their values, and the other words. Those end the options, unless options
    may come `anywhere`.
    """
    found, others, left = [], [], words[::-1]
    while left and (word := left.pop()) != "--":
        if word == "-" or not word.startswith("-"):
            others.append(word)
            if anywhere:
                continue
            break
        if word.startswith("--"):
            spelling, attached, value = word.partition("=")
            flag = _long(spelling, table)
            if attached and not flag.value:
                raise BadOption(f"option '{spelling}' doesn't allow an argument")
        elif word[:2] in table:
            flag, attached, value = table[word[:2]], word[2:], word[2:]
            if value and not flag.value:
                left.append(f"-{value}")
                value = ""
        else:
            raise BadOption(f"invalid option -- {word[1]!r}")
        if flag.value == "=" and not attached:
            if not left:
                raise BadOption(f"option '--{flag.name}' requires an argument")
            value = left.pop()
        found.append((flag, value))
    return found, others + left[::-1]


def _long(spelling: str, table: dict[str, Flag]) -> Flag:
    """An option may be cut short, as long as only one starts that way."""
    if spelling in table:
        return table[spelling]
    longer = {flag for known, flag in table.items() if known.startswith(spelling)}
    if len(longer) == 1:
        return longer.pop()
    if longer:
        names = " ".join(sorted(f"'--{flag.name}'" for flag in longer))
        raise BadOption(f"option '{spelling}' is ambiguous; possibilities: {names}")
    raise BadOption(f"unrecognized option {quoted(spelling)}")


def directives(script: str) -> Iterator[tuple[int, str]]:
    """The text after each `#SBATCH` that comes before the first command, with its line."""
    for line, content in enumerate(script.split("\n"), start=1):
        if content.startswith("#SBATCH"):
            yield line, content.removeprefix("#SBATCH")
        elif content.strip() and not content.lstrip().startswith("#"):
            return


def directive_words(text: str) -> list[str]:
    try:
        words = shlex.split(text, comments=True)
    except ValueError:
        raise BadOption("a quotation mark is not closed") from None
    if words[:1] in (["hetjob"], ["packjob"]):
        raise BadOption("heterogeneous jobs are not supported")
    return words


class Options:
    """Of an option that is given twice, the last counts."""

    def __init__(self, given: Iterable[tuple[str, str]] = ()) -> None:
        self.given = list(given)
        self.values = dict(self.given)

    def __contains__(self, option: str) -> bool:
        return option in self.values

    def get(self, option: str, parse: Callable[[str], T]) -> T | None:
        if option not in self.values:
            return None
        try:
            return parse(self.values[option])
        except Invalid as error:
            raise self.error(f"--{option}: {error.detail}", option) from None

    def listed(self, option: str) -> list[str]:
        """The items between commas, over all the times that it is given."""
        texts = (value for name, value in self.given if name == option)
        return [item.strip() for text in texts for item in text.split(",") if item.strip()]

    def only_one_of(self, *options: str) -> None:
        if len(given := [option for option in options if option in self]) > 1:
            raise self.error(f"give either --{given[0]} or --{given[1]}", given[1])

    def error(self, cause: str, option: str) -> Invalid:
        return BadOption(cause)
