"""Decisions that follow from the state alone, whichever actions are configured."""
