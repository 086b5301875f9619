"""Cluster state as a pure fold of the log. Nothing here does I/O or reads a clock."""
