"""From the options of sbatch, salloc and srun to a job of allotd's."""
