"""The admission gate of `enqueue`: what counts against a job that asks to be admitted."""

from collections.abc import Hashable, Iterator

from allotd.projections.fit.priority_sums import ByPriority, PrioritySums
from allotd.projections.state.cluster import State
from allotd.projections.state.jobs import Job
from allotd.projections.state.queues import Queue
from allotd.projections.state.quotas import Breach, QueueMax, Quota
from allotd.projections.state.totals import Totals, add, minus, total

OVERCOMMIT = 1.2


class Gate:
    """Lower priorities in the same queue, and what other queues have borrowed, count as free."""

    def __init__(self, state: State, queues: dict[str, Queue]) -> None:
        self._queues = queues
        self.cluster = {name: int(units * OVERCOMMIT) for name, units in state.capacity.items()}
        self.reserved_for = {
            job.queue: job for job in state.reserving.values() if job.status == "pending"
        }
        """For each queue, the job that has waited so long that others may not pass it."""
        self._sums: dict[Hashable, PrioritySums] = {}
        """By the path of a queue, for its own jobs, or by the id of a quota."""
        self._least: dict[str, Totals] = {}
        self._guaranteed: dict[Queue | None, Totals] = {}
        for queue in queues.values():
            add(self._guaranteed.setdefault(queue.parent, {}), _within_guarantee(queue))

    def own_load(self, queue: Queue) -> ByPriority:
        """The load of the queue's own jobs, including the pending one that has a reservation."""
        if (first := self.reserved_for.get(queue.path)) is None:
            return queue.by_priority
        level = total([queue.by_priority.get(first.priority, {}), self._least_of(first)])
        return {**queue.by_priority, first.priority: level}

    def loads(self, queue: Queue, own: Totals) -> Iterator[tuple[Queue | None, Totals]]:
        """The load on this queue, on each above it, and last on the cluster."""
        load = total([own, self._guaranteed.get(queue, {})])
        for ancestor in queue.lineage():
            yield ancestor, load
            if siblings := self._guaranteed[ancestor.parent]:
                load = minus(total([load, siblings]), _within_guarantee(ancestor))
        yield None, load

    def judge(self, job: Job, demand: Totals) -> tuple[Breach | None, bool]:
        """The limit that stops the job, if one does, and whether the cluster has room for it."""
        if found := self.scoped_breach(job, demand):
            return found, False
        home = self._queues[job.queue]
        own = self._sums_of(home.path, home.by_priority).at_or_above(job.priority, demand)
        first = self.reserved_for.get(job.queue)
        if first and first is not job and first.priority >= job.priority:
            add(own, self._least_of(first))
        for queue, load in self.loads(home, own):
            if queue and queue.spec.max and (found := queue.max.breach(load, job, demand)):
                return found, False
        return None, all(
            load.get(name, 0) + units <= self.cluster.get(name, 0)
            for name, units in demand.items()
            if units
        )

    def scoped_breach(self, job: Job, demand: Totals) -> Breach | None:
        """A job that its own quota would block is not admitted, or it would keep other users' jobs
        out.
        """
        for quota in self._scoped_quotas(job):
            sums = self._sums_of(quota.id, quota.usage.by_priority)
            if found := quota.breach(sums.at_or_above(job.priority, quota.limit), job, demand):
                return found
        return None

    def admit(self, job: Job, demand: Totals) -> None:
        """Count an admission. This changes the queues, so they must be a copy."""
        queue = self._queues[job.queue]
        guaranteed = [ancestor for ancestor in queue.lineage() if ancestor.guarantee]
        for ancestor in guaranteed:
            add(self._guaranteed[ancestor.parent], _within_guarantee(ancestor), -1)
        queue.commit(job, demand, 1)
        for ancestor in guaranteed:
            add(self._guaranteed[ancestor.parent], _within_guarantee(ancestor))
        if self.reserved_for.get(job.queue) is job:
            del self.reserved_for[job.queue]
        if sums := self._sums.get(queue.path):
            sums.add(job.priority, demand)
        for quota in self._scoped_quotas(job):
            if sums := self._sums.get(quota.id):
                sums.add(job.priority, quota.usage.cost(job, demand))

    def _scoped_quotas(self, job: Job) -> Iterator[Quota]:
        return (q for q in self._queues[job.queue].quotas_on(job) if not isinstance(q, QueueMax))

    def _sums_of(self, key: Hashable, by_priority: ByPriority) -> PrioritySums:
        if key not in self._sums:
            self._sums[key] = PrioritySums(by_priority)
        return self._sums[key]

    def _least_of(self, job: Job) -> Totals:
        if job.id not in self._least:
            self._least[job.id] = job.demand(job.next_tasks())
        return self._least[job.id]


def _within_guarantee(queue: Queue) -> Totals:
    return {
        name: min(units, queue.allocated.get(name, 0) + queue.committed.get(name, 0))
        for name, units in queue.guarantee.items()
    }
