"""Volcano's scheduler config, Queue and Job."""

from allotd.events.parser.dialects.volcano.jobs import read_job
from allotd.events.parser.dialects.volcano.queues import read_queues
from allotd.events.parser.dialects.volcano.scheduler import read_scheduler_config

__all__ = ["read_job", "read_queues", "read_scheduler_config"]
