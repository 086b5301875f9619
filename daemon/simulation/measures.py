"""What is measured in a simulation. Times are seconds since the first job arrived."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from msgspec import Struct

from allotd.daemon.simulation.closeness import Closeness
from allotd.daemon.simulation.fairness import between_queues, jain
from allotd.events.data import DAEMON
from allotd.events.decisions import AllocationMoved, AllocationPreempted, JobPlaced
from allotd.events.facts import AllocationEnded
from allotd.events.quantities import GPU, WHOLE_GPU, scale
from allotd.events.record import Record
from allotd.projections.forecast.track_record import CLOSE_SECONDS, Times
from allotd.projections.projection import Projection
from allotd.projections.state.allocations import Allocation
from allotd.projections.state.jobs import Job
from allotd.projections.state.totals import dominant_share

RESOURCES = ("cpu", "memory", GPU)


class Curve(Struct):
    """A value that holds from each of the `times` until the next. Before the first it is 0."""

    times: list[float] = []
    values: list[float] = []

    def set(self, time: float, value: float) -> None:
        if value != (self.values[-1] if self.values else 0):
            self.times.append(time)
            self.values.append(value)

    def area(self, until: float) -> float:
        ends = [*self.times[1:], until][: len(self.times)]
        steps = zip(self.times, ends, self.values, strict=True)
        return math.fsum(value * max(min(end, until) - start, 0) for start, end, value in steps)


class Waits(Struct):
    """From submission to the first placement. A job that got none waited until it or all ended."""

    mean: float
    median: float
    p95: float
    longest: float


class QueueSummary(Struct):
    """The queue's own jobs. `share` is its mean dominant share, with the queues below it."""

    jobs: int
    never_started: int
    waits: Waits
    evictions: int
    share: float


class Summary(Struct):
    name: str
    nodes: int
    duration: float
    jobs: int
    finished: int
    never_started: int
    waits: Waits
    utilisation: dict[str, float]
    evictions: int
    wasted_cpu_hours: float
    wasted_gpu_hours: float
    job_fairness: float
    queue_fairness: float | None
    queues: dict[str, QueueSummary]
    utilisation_while_jobs_arrive: dict[str, float] = {}
    """Without the tail, in which the cluster empties and one long job sets the duration."""
    moves: int = 0
    waits_by_gpus: dict[str, Waits] = {}
    """Of the jobs that ask for each number of GPUs, rounded up."""
    gangs_that_fit_one_domain: int = 0
    gangs_in_one_domain: int = 0
    """Of those that did when they were placed, in the narrowest domains of the topology."""
    mean_slowdown: float | None = None
    """Of the jobs that ran and ended: wait and run over run, which counts as 10 s at least."""
    forecasts_within_ten_minutes: float | None = None
    forecasts_in_time: float | None = None
    """The part of the jobs that waited which started by `latest`."""


class JobTimes(NamedTuple):
    job: str
    submitted: float
    started: float | None
    ended: float | None
    forecast: float | None
    forecast_latest: float | None


class Result(Struct):
    summary: Summary
    waits: list[float]
    utilisation: dict[str, Curve]
    waiting: Curve
    evictions: Curve
    shares: dict[str, Curve]
    jobs: list[JobTimes]


class Recorder:
    def __init__(self, state: Projection, start: float, topology: tuple[str, ...]) -> None:
        self._closeness, self._moves = Closeness(state, topology), 0
        self._state, self._start, self._last_change = state, start, start
        self._first_placed: dict[str, float] = {}
        self._evicted: Counter[str] = Counter()
        self._wasted = {"cpu": 0.0, GPU: 0.0}
        self._used, self._capacity, self._utilisation = (
            {name: Curve() for name in RESOURCES} for _ in range(3)
        )
        self._waiting, self._evictions = Curve(), Curve()
        self._contended, self._evenness = Curve(), Curve()
        self._shares: dict[str, Curve] = {}

    def before(self, record: Record[Any]) -> None:
        if isinstance(record.data, JobPlaced):
            self._closeness.note(self._state.jobs[record.subject], record.data.allocations)

    def note(self, record: Record[Any]) -> None:
        """Is shown each record, once it is applied."""
        state, data = self._state, record.data
        if isinstance(data, JobPlaced):
            self._first_placed.setdefault(record.subject, record.recorded)
        elif isinstance(data, AllocationPreempted):
            self._evicted[state.jobs[state.allocations[record.subject].job or ""].queue] += 1
        elif isinstance(data, AllocationMoved):
            self._moves += 1
        elif isinstance(data, AllocationEnded):
            allocation = state.allocations[record.subject]
            if allocation.placed is None:
                return
            if allocation.dismissal:
                self._waste(allocation, record.recorded)
        elif data.ABOUT != "job" or record.source == DAEMON:
            return
        self._last_change = record.recorded

    def sample(self, now: float) -> None:
        state, time = self._state, now - self._start
        for name in RESOURCES:
            used = state.allocated.get(name, 0) + state.occupied.get(name, 0)
            capacity = state.capacity.get(name, 0)
            self._used[name].set(time, used)
            self._capacity[name].set(time, capacity)
            self._utilisation[name].set(time, used / capacity if capacity else 0)
        self._waiting.set(time, state.job_counts["pending"] + state.job_counts["admitted"])
        self._evictions.set(time, self._evicted.total())
        for path, queue in state.queues.items():
            if curve := self._shares.get(path) or (queue.allocated and Curve()):
                self._shares[path] = curve
                curve.set(time, dominant_share(queue.allocated, state.capacity))
        evenness = between_queues(state.queues.values(), state.capacity)
        self._contended.set(time, evenness is not None)
        self._evenness.set(time, evenness or 0)

    def result(self, name: str, forecasts: Mapping[str, Times]) -> Result:
        jobs = list(self._state.jobs.values())
        times = [self._times(job, forecasts.get(job.id)) for job in jobs]
        duration = self._last_change - self._start
        by_queue: dict[str, list[Job]] = {}
        by_gpus: dict[int, list[float]] = {}
        for job in jobs:
            by_queue.setdefault(job.queue, []).append(job)
            asked = sum(task.resources.gpu * task.count for task in job.spec.tasks)
            by_gpus.setdefault(math.ceil(asked / WHOLE_GPU), []).append(self._wait(job))
        waits = sorted(map(self._wait, jobs))
        last_arrival = max(job.submission.recorded for job in jobs)
        summary = Summary(
            name=name,
            nodes=sum(node.exists for node in self._state.nodes.values()),
            duration=round(duration, 3),
            jobs=len(jobs),
            finished=sum(job.outcome is not None for job in jobs),
            never_started=len(jobs) - len(self._first_placed),
            waits=_summarise(waits),
            utilisation=self._mean_utilisation(duration),
            utilisation_while_jobs_arrive=self._mean_utilisation(last_arrival - self._start),
            evictions=self._evicted.total(),
            wasted_cpu_hours=round(self._wasted["cpu"] / scale("cpu") / 3600, 6),
            wasted_gpu_hours=round(self._wasted[GPU] / WHOLE_GPU / 3600, 6),
            job_fairness=round(jain([self._served(job) for job in jobs]), 6),
            queue_fairness=_ratio(self._evenness, self._contended, duration),
            queues={path: self._queue(path, by_queue[path], duration) for path in sorted(by_queue)},
            moves=self._moves,
            waits_by_gpus={
                str(gpus): _summarise(sorted(by_gpus[gpus])) for gpus in sorted(by_gpus)
            },
            gangs_that_fit_one_domain=self._closeness.could,
            gangs_in_one_domain=self._closeness.did,
            mean_slowdown=_mean(map(_slowdown, times)),
            forecasts_within_ten_minutes=_mean(map(_is_foreseen, times if forecasts else ())),
            forecasts_in_time=_mean(map(_is_in_time, times if forecasts else ())),
        )
        return Result(
            summary, waits, self._utilisation, self._waiting, self._evictions, self._shares, times
        )

    def _times(self, job: Job, forecast: Times | None) -> JobTimes:
        later = self._first_placed.get(job.id), job.finished, *(forecast or (None, None))
        rounded = (None if time is None else round(time - self._start, 3) for time in later)
        return JobTimes(job.id, round(job.submission.recorded - self._start, 3), *rounded)

    def _mean_utilisation(self, until: float) -> dict[str, float]:
        return {
            name: _ratio(self._used[name], capacity, until) or 0.0
            for name, capacity in self._capacity.items()
            if capacity.values
        }

    def _waste(self, allocation: Allocation, now: float) -> None:
        for name in self._wasted:
            self._wasted[name] += allocation.resources.get(name, 0) * (now - allocation.started)

    def _queue(self, path: str, jobs: list[Job], duration: float) -> QueueSummary:
        return QueueSummary(
            jobs=len(jobs),
            never_started=sum(job.id not in self._first_placed for job in jobs),
            waits=_summarise(sorted(map(self._wait, jobs))),
            evictions=self._evicted[path],
            share=_ratio(self._shares.get(path, Curve()), Curve([0], [1]), duration) or 0.0,
        )

    def _stay(self, job: Job) -> float:
        left = min(job.finished or math.inf, self._last_change)
        return max(left - job.submission.recorded, 0)

    def _wait(self, job: Job) -> float:
        placed = self._first_placed.get(job.id)
        return self._stay(job) if placed is None else placed - job.submission.recorded

    def _served(self, job: Job) -> float:
        """The part of its stay that it did not wait."""
        stay = self._stay(job)
        return 1 - self._wait(job) / stay if stay else float(job.id in self._first_placed)


def _slowdown(job: JobTimes) -> float | None:
    if job.started is None or job.ended is None:
        return None
    return max((job.ended - job.submitted) / max(job.ended - job.started, 10), 1)


def _is_foreseen(job: JobTimes) -> bool | None:
    if job.started is None:
        return None
    return job.forecast is not None and abs(job.started - job.forecast) <= CLOSE_SECONDS


def _is_in_time(job: JobTimes) -> bool | None:
    if job.started is None or job.started == job.submitted:
        return None
    return job.forecast_latest is not None and job.started <= job.forecast_latest


def _mean(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return round(math.fsum(known) / len(known), 6) if known else None


def _ratio(part: Curve, whole: Curve, duration: float) -> float | None:
    """Of their areas. Where all happened in one instant, of their values after it."""
    span = duration or 1
    return round(part.area(span) / area, 6) if (area := whole.area(span)) else None


def _summarise(ordered: Sequence[float]) -> Waits:
    def percentile(share: float) -> float:
        return round(ordered[math.ceil(share * len(ordered)) - 1], 3)

    mean = round(math.fsum(ordered) / len(ordered), 3)
    return Waits(mean, percentile(0.5), percentile(0.95), percentile(1))
