"""`python -m tests.docs.flags` writes docs/flags.md from the program's own command tree."""

import inspect
from collections import defaultdict

from allotd.daemon.entry.main import app
from tests.support.outside import CHECKOUT

PAGE = CHECKOUT / "docs/flags.md"
HEAD = """# Commands and flags

`python -m tests.docs.flags` writes this page from the program, and `allotd COMMAND --help` says the
same. [The command line](cli.md) says how the commands fit together."""
# Many commands take these, so they are listed once.
SHARED = ("Connection", "Job", "Daemon", "Node", "Reading")


def commands(parent=app, at="allotd"):
    for name in parent:
        if not name.startswith("-"):
            command = parent[name]
            if all(inner.startswith("-") for inner in command):
                yield f"{at} {name}", command
            yield from commands(command, f"{at} {name}")


def row(argument):
    parameter, field = argument.parameter, argument.field_info
    # These only spell out the default.
    idle = ("--empty-", "--no-") if field.default is False else ("--empty-",)
    flags = [
        name
        for name in argument.names
        if name.startswith("-") and not (name in argument.negatives and name.startswith(idle))
    ]
    assert parameter.help, f"{field.name} has no help"
    meaning = [" ".join(parameter.help.split())]
    if choices := argument.get_choices():
        meaning.append(f"One of {quoted(choices)}.")
    if (
        isinstance(field.default, str | float | int)
        and field.default
        and "By default" not in meaning[0]
    ):
        meaning.append(f"By default `{field.default}`.")
    if parameter.env_var:
        meaning.append(f"Or set {quoted(parameter.env_var)}.")
    text = " ".join(meaning).replace("|", r"\|")
    return f"| {quoted(flags or [field.name.upper()])} | {text} |"


def quoted(names):
    return ", ".join(f"`{name}`" for name in names)


def table(rows):
    return "\n".join(["| Argument or flag | Meaning |", "|---|---|", *rows])


def reference():
    parts, shared = [HEAD], {}
    for name, command in commands():
        groups = defaultdict(list)
        for argument in command.assemble_argument_collection(parse_docstring=True):
            if argument.show and not argument.children:
                group = next((g.name for g in argument.parameter.group if g.name in SHARED), None)
                groups[group].append(row(argument))
        summary = inspect.getdoc(command.default_command).partition("\nParameters\n")[0]
        parts += [f"## {name}", summary.strip()]
        if own := groups.pop(None, None):
            parts.append(table(own))
        for group, rows in groups.items():
            assert shared.setdefault(group, rows) == rows, f"{name} has {group} flags of its own"
        if groups:
            links = (f"[{group.lower()} flags](#{group.lower()}-flags)" for group in groups)
            parts.append(f"It takes the {' and '.join(links)}.")
    for group in SHARED:
        parts += [f"## {group} flags", table(shared[group])]
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    PAGE.write_text(reference(), "utf-8")
