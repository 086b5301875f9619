"""Slurm's tables: their fields, format strings and order."""
