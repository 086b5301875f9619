"""Reads that need the log, and not only the current state."""
