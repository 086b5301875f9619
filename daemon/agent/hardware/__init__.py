"""What the machine has, and what uses it."""
