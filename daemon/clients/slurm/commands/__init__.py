"""A module for each command, whose `run` takes its words and returns its exit code."""
