"""The `allotd` program: its table of commands, and those that run more than a client."""
