"""allotd's programs: the server with its scheduler, the agent, and the clients."""
