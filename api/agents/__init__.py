"""The daemon's side of its conversation with agents."""
