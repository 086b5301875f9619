"""The command tree. Commands are named by import path, so that only the one that runs is loaded."""

import cyclopts

app = cyclopts.App(name="allotd", help="A batch and GPU cluster scheduler.")


def main() -> None:
    app()
