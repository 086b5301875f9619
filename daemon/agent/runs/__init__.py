"""A run's folder and sockets, which are all that the agent and a supervisor share."""
