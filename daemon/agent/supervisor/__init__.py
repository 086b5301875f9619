"""The processes that outlive the agent: the launcher, supervisors and steps' parents."""
