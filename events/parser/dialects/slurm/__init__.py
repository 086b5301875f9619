"""Slurm: `scontrol show nodes`, `sinfo`, `sacct -P` and topology.conf."""
