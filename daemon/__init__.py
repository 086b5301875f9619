"""The running system: writer, scheduler, agent, command line and simulation."""
