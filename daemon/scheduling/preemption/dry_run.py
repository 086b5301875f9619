"""The cluster as it would be if some tasks were evicted. It leaves the scratch table alone."""

from collections import Counter

from allotd.daemon.scheduling.cycle import Cycle
from allotd.events.quantities import Resources
from allotd.projections.fit.node_table import LARGEST, SHARES, TASKS, WHOLE, Location
from allotd.projections.fit.task_classes import TaskClass
from allotd.projections.state.allocations import Allocation
from allotd.projections.state.devices import Pieces, spread, whole_and_largest
from allotd.projections.state.jobs import Job
from allotd.projections.state.queues import Queue
from allotd.projections.state.quotas import Breach
from allotd.projections.state.totals import Totals, add, minus, total

# The most work in one search, in tasks that are taken away or put back. It is about 0.4 s.
_MOST_MOVES = 40_000


class TooCostly(Exception):
    """The search is given up, since the writer can't wait for it."""


class NodeRoom:
    """One node's free room, where what is already stopping counts as gone."""

    def __init__(self, cycle: Cycle, row: int) -> None:
        self._table = table = cycle.table
        self.node = cycle.state.nodes[table.ids[row]]
        self.free: list[int] = table.free[:, row].tolist()
        self.devices: list[int] = table.devices[row].tolist()
        self.staying: list[tuple[int, Allocation]] = []
        positions, leaving = cycle.running.positions, cycle.running.facts.leaving
        for id, allocation in self.node.allocations.items():
            if id in positions and leaving[positions[id]]:
                self.vacate(allocation, 1)
            elif id in positions:
                self.staying.append((positions[id], allocation))

    def pieces(self, allocation: Allocation) -> Pieces:
        count = len(self.node.layout.free)
        return [each for each in self.node.layout.pieces.get(allocation.id, ()) if each[0] < count]

    def vacate(self, allocation: Allocation, sign: int) -> None:
        self._add(allocation.footprint, self.pieces(allocation), sign)

    def occupy(self, task_class: TaskClass, location: Location) -> None:
        self._add(task_class.resources, spread(task_class.resources.gpu, location.devices), -1)

    def fits(self, task_class: TaskClass) -> bool:
        free = self.free
        return all(
            free[column] >= units for column, units in self._table.need(task_class.resources)
        )

    def bears(self, task_class: TaskClass, location: Location) -> bool:
        """Whether a task that is already counted at this location has all that it needs."""
        need = self._table.need(task_class.resources)
        enough = all(self.free[column] >= 0 for column, _ in need if column not in (WHOLE, LARGEST))
        return enough and all(self.devices[device] >= 0 for device in location.devices)

    def _add(self, resources: Resources, pieces: Pieces, sign: int) -> None:
        self.free[TASKS] += sign
        for column, units in self._table.need(resources):
            if column >= SHARES:
                self.free[column] += sign * units
        if pieces:
            for device, size in pieces:
                self.devices[device] += sign * size
            self.free[WHOLE], self.free[LARGEST] = whole_and_largest(self.devices)


class DryRun:
    """Collects victims. With `whole_gangs`, a victim that breaks a gang takes the whole gang.

    A gang of pods may have several jobs. What is kept by gang is under the id of its first.
    """

    def __init__(self, cycle: Cycle, whole_gangs: bool) -> None:
        self._cycle, self._whole_gangs = cycle, whole_gangs
        self.rooms: dict[int, NodeRoom] = {}
        self.picks: dict[str, dict[str, Allocation]] = {}
        self.gone: dict[str, dict[str, Allocation]] = {}
        self._freed: dict[tuple[str, str, str], Totals] = {}
        """By the id of a quota. Every queue's `max` is here, even if it sets none."""
        self._counted_under: dict[str, set[tuple[str, str, str]]] = {}
        self._broken: set[str] = set()
        self._gangs: dict[str, list[Job]] = {}
        self._spare: dict[str, int] = {}
        self._picks_by_group: dict[str, Counter[str | None]] = {}
        self._moves = 0

    @property
    def is_spent(self) -> bool:
        """Whether so much effort is spent that optional refinements are skipped."""
        return self._moves > _MOST_MOVES * 0.75

    def spend(self, moves: int) -> None:
        self._cycle.effort += moves if self._moves > 1000 else 0
        self._moves += moves
        if self._moves > _MOST_MOVES:
            raise TooCostly

    def room(self, row: int) -> NodeRoom:
        if row not in self.rooms:
            self.rooms[row] = NodeRoom(self._cycle, row)
            self.spend(1 + len(self.rooms[row].staying) // 8)
        return self.rooms[row]

    def job_of(self, allocation: Allocation) -> Job:
        return self._cycle.state.jobs[allocation.job or ""]

    def gang_of(self, job: Job) -> list[Job]:
        if job.id not in self._gangs:
            jobs = [*self._cycle.state.gang_of(job)]
            self._gangs |= {each.id: jobs for each in jobs}
            self.spend(len(jobs) - 1)
        return self._gangs[job.id]

    def key_of(self, allocation: Allocation) -> str:
        return self.gang_of(self.job_of(allocation))[0].id

    def is_gone(self, allocation: Allocation) -> bool:
        return allocation.id in self.gone.get(self.key_of(allocation), ())

    def pick(self, allocation: Allocation) -> None:
        self.picks.setdefault(self.key_of(allocation), {})[allocation.id] = allocation
        self._propagate(allocation, 1)

    def unpick(self, allocation: Allocation) -> list[Allocation]:
        """Returns the tasks that are no longer victims."""
        del self.picks[self.key_of(allocation)][allocation.id]
        return self._propagate(allocation, -1)

    def freed(self, queue: Queue) -> Totals:
        return self._freed.get(queue.max.id, {})

    def spare(self, job: Job) -> int:
        """How many more tasks the job can lose and keep its minimum. Negative once it has not."""
        jobs = self.gang_of(job)
        if (key := jobs[0].id) not in self._spare:
            stopping = self._cycle.stopping
            present = sum(j.present(j.counts) - len(stopping.get(j.id, ())) for j in jobs)
            self._spare[key] = present - max(each.gang_minimum for each in jobs)
        return self._spare[key] - len(self.picks.get(key, ()))

    def breaks(self, job: Job) -> bool:
        if self.spare(job) < 0:
            return True
        if len(jobs := self.gang_of(job)) == 1:
            return len(job.groups) > 1 and self._lacks_a_group(job)
        picked = {each.job: self.job_of(each) for each in self.picks.get(jobs[0].id, {}).values()}
        self.spend(len(picked) // 8)
        return any(map(self._lacks_a_group, picked.values()))

    def _lacks_a_group(self, job: Job) -> bool:
        lost = self._lost_by_group(job)
        self.spend(len(lost) // 8)
        return any(
            job.present(job.group(name).counts) - count < job.group(name).task.min_available
            for name, count in lost.items()
            if count
        )

    def _lost_by_group(self, job: Job) -> Counter[str | None]:
        if job.id not in self._picks_by_group:
            stopping = self._cycle.stopping.get(job.id, ())
            self._picks_by_group[job.id] = Counter(each.task for each in stopping)
        return self._picks_by_group[job.id]

    def breach(self, job: Job, demand: Totals, *, nominated: Totals | None = None) -> Breach | None:
        """The first quota that `demand` would exceed once the victims are gone.

        `nominated` is its own part of the nominations, which otherwise count as used.
        """
        for quota in self._cycle.queues[job.queue].quotas_on(job):
            usage = quota.usage
            used = total([usage.allocated, usage.nominated])
            used = minus(used, usage.leaving, self._freed.get(quota.id, {}))
            if nominated is not None:
                used = minus(used, usage.cost(job, nominated))
            if found := quota.breach(used, job, demand):
                return found
        return None

    def _propagate(self, changed: Allocation, sign: int) -> list[Allocation]:
        """Returns the tasks that became victims, or with a negative `sign` those that no longer
        are.
        """
        jobs = self.gang_of(job := self.job_of(changed))
        picks, moving = self.picks[key := jobs[0].id], [changed]
        gone = self.gone.setdefault(key, {})
        self._lost_by_group(job)[changed.task] += sign
        if self._whole_gangs and (job.is_gang or len(jobs) > 1):
            was_broken, is_broken = key in self._broken, bool(picks) and self.breaks(job)
            if is_broken and not was_broken:
                self._broken.add(key)
                running, attempts_of = self._cycle.running, self._cycle.state.attempts_of
                staying, positions = running.facts.staying, running.positions
                active = (a for each in jobs for a in attempts_of(each.id) if a.active)
                moving = [a for a in active if staying[positions[a.id]] and a.id not in gone]
            elif was_broken and not is_broken:
                self._broken.remove(key)
                moving = [each for each in gone.values() if each.id not in picks]
            elif is_broken:
                moving = []
        for allocation in moving:
            self._move(gone, allocation, sign)
        self.spend(len(moving))
        return moving

    def _move(self, gone: dict[str, Allocation], allocation: Allocation, sign: int) -> None:
        job = self.job_of(allocation)
        if sign > 0:
            gone[allocation.id] = allocation
        else:
            del gone[allocation.id]
        self.room(self._cycle.table.rows[allocation.node or ""]).vacate(allocation, sign)
        if job.id not in self._counted_under:
            home = self._cycle.queues[job.queue]
            quotas = [*(queue.max for queue in home.lineage()), *home.quotas_on(job)]
            self._counted_under[job.id] = {quota.id for quota in quotas if quota.EVICTS}
        for id in self._counted_under[job.id]:
            add(self._freed.setdefault(id, {}), allocation.resources.units, sign)
