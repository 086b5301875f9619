"""Releases reserved room that a new config would not have reserved."""

from allotd.daemon.scheduling.cycle import Cycle
from allotd.events.decisions import JobReleased


def release_disallowed_room(cycle: Cycle) -> None:
    config = cycle.config
    for job in cycle.state.reserving.values():
        if job.nomination:
            allowed = not {"preempt", "reclaim", "consolidate"}.isdisjoint(config.actions)
        else:
            action = "enqueue" if job.status == "pending" else "allocate"
            allowed = action in config.actions and job.queued_at + config.reserve_after <= cycle.now
        if not allowed and cycle.backlog.classes_of(job.id):
            cycle.decide(job.id, JobReleased("the config changed"), halt=True)
