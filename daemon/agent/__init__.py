"""The node agent. `core` decides, `service` acts, and a `supervisor` is each task's parent."""
