"""Slurm: its config files, and what `scontrol`, `sinfo`, `sacct` and `sacctmgr` print."""
