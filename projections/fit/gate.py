"""The arithmetic of `enqueue`: what counts against a job that asks to be admitted."""

from collections.abc import Iterator

from allotd.projections.fit.quotas import Breach, limits_on, over
from allotd.projections.jobs import Job
from allotd.projections.queues import Queue
from allotd.projections.state import State
from allotd.projections.tally import Tally, add, minus, total

OVERCOMMIT = 1.2


class Gate:
    """Lower priorities in the same queue, and what other queues have borrowed, count as free."""

    def __init__(self, state: State, queues: dict[str, Queue]) -> None:
        self._queues = queues
        self.cluster = {name: int(units * OVERCOMMIT) for name, units in state.capacity.items()}
        self.first_in_line = {
            job.queue: job for job in state.holders.values() if job.status == "pending"
        }
        """For each queue, the job that has waited so long that others may not pass it."""
        self._guaranteed: dict[Queue | None, Tally] = {}
        for queue in queues.values():
            add(self._guaranteed.setdefault(queue.parent, {}), _within_guarantee(queue))

    def loads(
        self, queue: Queue, priority: int, asker: Job | None = None
    ) -> Iterator[tuple[Queue | None, Tally]]:
        """The load on this queue, on each above it, and last on the cluster."""
        load = total(tally for level, tally in queue.by_priority.items() if level >= priority)
        add(load, self._guaranteed.get(queue, {}))
        first = self.first_in_line.get(queue.path)
        if first and first is not asker and first.priority >= priority:
            add(load, first.demand(first.next_tasks()))
        for member in queue.lineage():
            yield member, load
            if siblings := self._guaranteed[member.parent]:
                load = minus(total([load, siblings]), _within_guarantee(member))
        yield None, load

    def judge(self, job: Job, demand: Tally) -> tuple[Breach | None, bool]:
        """The limit that stops the job, if one does, and whether the cluster has room for it."""
        if found := self.cap_passed(job, demand):
            return found, False
        for queue, load in self.loads(self._queues[job.queue], job.priority, job):
            if queue and (found := over(queue, "max", queue.spec.max, load, demand)):
                return found, False
        return None, all(
            load.get(name, 0) + units <= self.cluster.get(name, 0)
            for name, units in demand.items()
            if units
        )

    def cap_passed(self, job: Job, demand: Tally) -> Breach | None:
        """Work that its own cap would stop stays out, or it would fill the gate for all others."""
        for queue, limit, bound, _ in limits_on(self._queues[job.queue], job):
            if limit != "max":
                levels = queue.under_caps.get(job.account if limit == "user_max" else None, {})
                load = total(tally for level, tally in levels.items() if level >= job.priority)
                if found := over(queue, limit, bound, load, demand):
                    return found
        return None

    def admit(self, job: Job, demand: Tally) -> None:
        """Count an admission. Only for a copy of the queues."""
        queue = self._queues[job.queue]
        guaranteed = [member for member in queue.lineage() if member.guarantee]
        for member in guaranteed:
            add(self._guaranteed[member.parent], _within_guarantee(member), -1)
        queue.commit(job, demand, 1)
        for member in guaranteed:
            add(self._guaranteed[member.parent], _within_guarantee(member))
        if self.first_in_line.get(job.queue) is job:
            del self.first_in_line[job.queue]


def _within_guarantee(queue: Queue) -> Tally:
    return {
        name: min(units, queue.allocated.get(name, 0) + queue.committed.get(name, 0))
        for name, units in queue.guarantee.items()
    }
