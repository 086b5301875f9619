"""What srun and salloc do: hold an allocation, and run steps in it."""
