"""`allotd doctor`, which tries a node before it is trusted with work."""
