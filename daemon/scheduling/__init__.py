"""The scheduler: a function from state and a given time to decisions."""
