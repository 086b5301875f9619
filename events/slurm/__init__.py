"""Slurm's syntax, for the parser and Slurm's commands. It imports little, so they start fast."""
