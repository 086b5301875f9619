"""Numbered SQL for each store, and its runner."""
