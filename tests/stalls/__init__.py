"""A seeded search for legal inputs whose cost to the writer grows faster than they do.

Each input is run at one size and at ten times that. Work is counted, never timed.
"""
