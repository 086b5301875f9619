"""The command tree. Commands are named by import path, so that only the one that runs is loaded."""

import os
import signal
import sys

from cyclopts import App, Group, Parameter

WORK = Group("Run work", sort_key=1)
LOOK = Group("Look", sort_key=2)
OPERATE = Group("Operate", sort_key=3)
DATA = Group("Import and audit", sort_key=4)

app = App(
    name="allotd",
    help="A batch and GPU cluster scheduler whose history can be proved.",
    help_format="plaintext",  # Markdown takes longer to import than all the rest
    default_parameter=Parameter(negative=()),
)
app.register_install_completion_command()


def _command(group: Group, name: str, target: str, summary: str) -> None:
    """`target` is `module:function` in this package. The function may be async, or an `App`."""
    app.command(f"{__package__}.{target}", name=name, help=summary, group=group)


_command(OPERATE, "serve", "serve:serve", "Run the daemon.")


def main() -> None:
    try:
        app()
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)
    except BrokenPipeError:
        # The reader has gone, as `head` does. This keeps the last flush from complaining too.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(128 + signal.SIGPIPE)
    except Exception as error:
        from allotd.daemon.cli.errors import explain
        from allotd.daemon.cli.output import note

        if (failure := explain(error)) is None:
            raise
        note(f"allotd: {failure}")
        if failure.hint:
            note(failure.hint)
        sys.exit(failure.code)
