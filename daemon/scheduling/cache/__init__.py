"""What the scheduler remembers between cycles. `invalidation.py` decides when it is stale."""
