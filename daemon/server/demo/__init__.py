"""A made-up cluster with a life of its own, on a real daemon. Nothing is really run."""

from allotd.daemon.server.demo.showing import showing

__all__ = ["showing"]
