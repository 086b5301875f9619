"""The links that stand for Slurm's commands. Each names `main`, so that must stay here."""
