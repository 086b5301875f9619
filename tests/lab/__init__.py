"""A research lab's week, on real agents and through the real commands."""
