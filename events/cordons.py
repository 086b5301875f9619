"""Cordons that only follow another scheduler, and so may be lifted when that one does."""

from allotd.events.pods import IN_KUBERNETES

IN_SLURM = "in Slurm: "
CORDON_REASONS = IN_KUBERNETES, IN_SLURM
"""How the reason of such a cordon starts."""
