"""Queues as pods name them, and as `Queue` objects declare them."""
