"""Tells owners when their jobs end, and admins when a node is lost."""
