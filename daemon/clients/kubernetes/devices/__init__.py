"""Resource claims (DRA), for whole devices from a node's own slices."""
