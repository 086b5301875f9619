"""Earlier states: snapshots, time travel, and work that has left memory."""
