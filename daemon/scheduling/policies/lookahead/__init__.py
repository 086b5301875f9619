"""`lookahead`: use the node and device that waste the least GPU for the work likely to come."""

from allotd.daemon.scheduling.policies.lookahead.policy import Lookahead

__all__ = ["Lookahead"]
