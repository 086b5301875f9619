"""Slurm: `scontrol show nodes`, `sacct -P`, and scripts with `#SBATCH` lines."""
