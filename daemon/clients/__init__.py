"""Programs that reach the cluster only through its public API."""
