"""The `allotd` command."""
