"""Where `allotd` starts."""

import gc


def main() -> None:
    # Loading makes no garbage, and looking for some would take a seventh of a brief command.
    gc.disable()
    from allotd.daemon.entry.main import main

    main()
