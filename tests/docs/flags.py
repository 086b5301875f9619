"""The page of commands and flags, from the program's own command tree."""

import inspect
from collections import Counter, defaultdict

from allotd.daemon.entry.main import app

HEAD = """# Commands and flags

This page is made from the program, and `allotd COMMAND --help` says the same. Flags that many
commands take are [listed once](#common-flags)."""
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
    return quoted(flags or [field.name.upper()]), " ".join(meaning)


def quoted(names):
    return ", ".join(f"`{name}`" for name in names)


def listed(rows):
    return "\n".join(f"- {names}: {meaning}" for names, meaning in rows)


def rows_by_group(command):
    groups = defaultdict(list)
    for argument in command.assemble_argument_collection(parse_docstring=True):
        if argument.show and not argument.children:
            group = next((g.name for g in argument.parameter.group if g.name in SHARED), None)
            groups[group].append(row(argument))
    return groups


def reference():
    found = [(name, command, rows_by_group(command)) for name, command in commands()]
    uses = Counter(each for *_, groups in found for each in groups[None])
    # Of two meanings of one flag, the commoner wins.
    often = (each for each, count in uses.most_common()[::-1] if count > 2)
    common = sorted(each for each in dict(often).items() if each[0].startswith("`-"))
    parts, shared = [HEAD], {"Common": common}
    for name, command, groups in found:
        summary = inspect.getdoc(command.default_command).partition("\nParameters\n")[0]
        own = groups.pop(None)
        for group, rows in groups.items():
            assert shared.setdefault(group, rows) == rows, f"{name} has {group} flags of its own"
        also = [each[0] for each in own if each in common]
        also += (f"[{group.lower()} flags](#{group.lower()}-flags)" for group in groups)
        parts += [f"## {name}", summary.strip(), listed(r for r in own if r not in common)]
        parts.append(also and f"Also {', '.join(also)}.")
    for group in ("Common", *SHARED):
        parts += [f"## {group} flags", listed(shared[group])]
    return "\n\n".join(filter(None, parts)) + "\n"
