"""A projection on disk, of jobs and of usage. It follows the log, and can be rebuilt from it."""
