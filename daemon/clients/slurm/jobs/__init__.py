"""allotd's jobs, seen as Slurm's."""
