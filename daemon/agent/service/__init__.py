"""The agent's own process, which talks to the daemon and to the supervisors."""
