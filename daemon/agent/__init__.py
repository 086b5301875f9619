"""The node agent. `machine` decides, with no I/O and no clock, and `service` acts on it."""
