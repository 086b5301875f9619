"""The arithmetic of `enqueue`: what counts against a job that asks to be admitted."""

from collections.abc import Iterator

from allotd.projections.fit.priority_sums import ByPriority, Levels
from allotd.projections.fit.quotas import Breach, limits_on, over
from allotd.projections.projection import State
from allotd.projections.state.jobs import Job
from allotd.projections.state.queues import Queue
from allotd.projections.state.totals import Tally, add, minus, total

OVERCOMMIT = 1.2
# Stands for a queue's own jobs beside the keys of its caps. No account has this name.
_OWN = ""


class Gate:
    """Lower priorities in the same queue, and what other queues have borrowed, count as free."""

    def __init__(self, state: State, queues: dict[str, Queue]) -> None:
        self._queues = queues
        self.cluster = {name: int(units * OVERCOMMIT) for name, units in state.capacity.items()}
        self.first_in_line = {
            job.queue: job for job in state.holders.values() if job.status == "pending"
        }
        """For each queue, the job that has waited so long that others may not pass it."""
        self._levels: dict[tuple[Queue, str | None], Levels] = {}
        self._least: dict[str, Tally] = {}
        self._guaranteed: dict[Queue | None, Tally] = {}
        for queue in queues.values():
            add(self._guaranteed.setdefault(queue.parent, {}), _within_guarantee(queue))

    def own_load(self, queue: Queue) -> ByPriority:
        """What the queue's own jobs count for, with the one that is first in line."""
        if (first := self.first_in_line.get(queue.path)) is None:
            return queue.by_priority
        level = total([queue.by_priority.get(first.priority, {}), self._least_of(first)])
        return {**queue.by_priority, first.priority: level}

    def loads(self, queue: Queue, own: Tally) -> Iterator[tuple[Queue | None, Tally]]:
        """The load on this queue, on each above it, and last on the cluster."""
        load = total([own, self._guaranteed.get(queue, {})])
        for member in queue.lineage():
            yield member, load
            if siblings := self._guaranteed[member.parent]:
                load = minus(total([load, siblings]), _within_guarantee(member))
        yield None, load

    def judge(self, job: Job, demand: Tally) -> tuple[Breach | None, bool]:
        """The limit that stops the job, if one does, and whether the cluster has room for it."""
        if found := self.cap_passed(job, demand):
            return found, False
        home = self._queues[job.queue]
        own = self._levels_of(home, _OWN, home.by_priority).at_or_above(job.priority, demand)
        first = self.first_in_line.get(job.queue)
        if first and first is not job and first.priority >= job.priority:
            add(own, self._least_of(first))
        for queue, load in self.loads(home, own):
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
                key = job.account if limit == "user_max" else None
                levels = self._levels_of(queue, key, queue.under_caps.get(key, {}))
                load = levels.at_or_above(job.priority, demand)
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
        caps = [(each, key) for each in queue.lineage() for key in each.caps_on(job)]
        for counted in ((queue, _OWN), *caps):
            if levels := self._levels.get(counted):
                levels.add(job.priority, demand)

    def _levels_of(self, queue: Queue, key: str | None, by_priority: ByPriority) -> Levels:
        if (queue, key) not in self._levels:
            self._levels[queue, key] = Levels(by_priority)
        return self._levels[queue, key]

    def _least_of(self, job: Job) -> Tally:
        if job.id not in self._least:
            self._least[job.id] = job.demand(job.next_tasks())
        return self._least[job.id]


def _within_guarantee(queue: Queue) -> Tally:
    return {
        name: min(units, queue.allocated.get(name, 0) + queue.committed.get(name, 0))
        for name, units in queue.guarantee.items()
    }
