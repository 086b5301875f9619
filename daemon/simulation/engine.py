"""The virtual clock. It plays the users and the agents; the state and the scheduler are real."""

import heapq
import math
from collections import Counter, deque
from collections.abc import Callable
from itertools import chain, count
from typing import Any

from msgspec.structs import replace

from allotd.daemon.scheduling.scheduler import Scheduler
from allotd.daemon.simulation.forecasting import Forecaster
from allotd.daemon.simulation.measures import Recorder, Result
from allotd.daemon.simulation.scenarios import Scenario
from allotd.daemon.simulation.workload import SOURCE, Workload
from allotd.events.commands import JobSubmitted
from allotd.events.data import DAEMON, Data
from allotd.events.decisions import EDITION, JobPlaced
from allotd.events.facts import AllocationEnded, AllocationStatus, Outcome
from allotd.events.record import Record
from allotd.events.times import TICK
from allotd.projections.projection import Projection

STOP_SECONDS = 10.0
"""How long a task takes to end once it is told to stop, unless the caller says otherwise."""

_RUNNING = AllocationStatus("running")


class Simulation:
    def __init__(
        self,
        workload: Workload,
        scenario: Scenario,
        stop_seconds: float = STOP_SECONDS,
        topology: tuple[str, ...] = (),
        *,
        forecasts: bool = False,
    ) -> None:
        """Gangs are measured by `topology`, whatever the scenario's config has."""
        steps = chain(scenario.configs, scenario.cluster, workload.work)
        self.state = Projection()
        self.state.edition = EDITION
        self._name, self._scripts, self._stop_seconds = (
            scenario.name,
            workload.scripts,
            stop_seconds,
        )
        self._inputs = deque(sorted(steps, key=lambda step: (step.at, step.record.seq)))
        self._now = min(at for at, each in workload.work if isinstance(each.data, JobSubmitted))
        self._scheduler = Scheduler(self.state)
        self._changes = self.state.watch()
        self._recorder = Recorder(self.state, self._now, topology)
        self._forecaster = Forecaster(self.state) if forecasts else None
        self._ends: list[tuple[float, int, str, Outcome]] = []
        self._order = count()
        self._stopping: set[str] = set()
        self._failures: Counter[tuple[str | None, str | None, int | None]] = Counter()
        self._saved: dict[tuple[str | None, str | None, int | None], float] = {}
        """The seconds of work that a task did in earlier slices."""
        self._progressed = self._now
        self._patience = _patience(workload, scenario) + stop_seconds

    def run(self, on_progress: Callable[[int], None] = lambda jobs: None) -> Result:
        """Go on until nothing more can happen, or nothing but evictions.

        `on_progress` is told how many jobs have finished.
        """
        while True:
            self._take_inputs()
            self._end_tasks()
            wake_at = self._schedule()
            self._recorder.sample(self._now)
            if self._forecaster:
                self._forecaster.look(self._now)
            counts = self.state.job_counts
            on_progress(counts["succeeded"] + counts["failed"] + counts["cancelled"])
            next_end = self._next_end()
            if self._inputs:
                self._now = min(wake_at, next_end, self._inputs[0].at)
            elif min(wake_at, next_end) <= self._progressed + self._patience:
                self._now = min(wake_at, next_end)
            else:
                return self._recorder.result(
                    self._name, self._forecaster.forecasts if self._forecaster else {}
                )

    def _take_inputs(self) -> None:
        while self._inputs and self._inputs[0].at <= self._now:
            record = self._inputs.popleft().record
            seq = self.state.seq + 1
            self._apply(replace(record, seq=seq, id=record.id or str(seq), recorded=self._now))
            self._progressed = self._now

    def _next_end(self) -> float:
        while self._ends and self._is_gone(self._ends[0][2]):
            heapq.heappop(self._ends)
        return self._ends[0][0] if self._ends else math.inf

    def _is_gone(self, id: str) -> bool:
        """A task on a silent node runs on. One on a node that was removed does not."""
        allocation = self.state.allocations[id]
        if allocation.status == "lost" and allocation.node:
            return self.state.nodes[allocation.node].status != "lost"
        return allocation.end is not None

    def _end_tasks(self) -> None:
        while self._next_end() <= self._now:
            _, _, id, outcome = heapq.heappop(self._ends)
            allocation = self.state.allocations[id]
            self._post(id, AllocationEnded(outcome), SOURCE)
            self._stopping.discard(id)
            key, dismissal = (
                (allocation.job, allocation.task, allocation.index),
                allocation.dismissal,
            )
            if dismissal is None:
                self._progressed = self._now
                self._failures[key] += outcome == "failed"
                self._saved.pop(key, None)
            elif allocation.cause == "time_limit":
                self._progressed = self._now
                self._saved[key] = self._saved.get(key, 0) + dismissal.time - allocation.started

    def _schedule(self) -> float:
        """Let the scheduler do all that it has to do now. Gives when to call it again."""
        while True:
            plan = self._scheduler.decide(self._now)
            for decision in plan.decisions:
                self._post(decision.subject, decision.data, DAEMON)
            # Agents hear of a plan only once all of it is applied.
            for decision in plan.decisions:
                if isinstance(decision.data, JobPlaced):
                    self._start(decision.subject, decision.data)
            self._obey_stops()
            if not plan.decisions:
                return max(plan.wake_at, self._now + TICK)

    def _start(self, job: str, placed: JobPlaced) -> None:
        for each in placed.allocations:
            self._post(each.id, _RUNNING, SOURCE)
            key = job, each.task, each.index
            run = self._scripts[job].run(each.task, each.index, self._failures[key])
            self._end_in(max(run.seconds - self._saved.get(key, 0), 0), each.id, run.outcome)

    def _obey_stops(self) -> None:
        for id in self._changes.take().allocations:
            allocation = self.state.allocations[id]
            if allocation.status == "stopping" and allocation.placed and id not in self._stopping:
                self._stopping.add(id)
                self._end_in(self._stop_seconds, id, "stopped")

    def _end_in(self, seconds: float, id: str, outcome: Outcome) -> None:
        if seconds < math.inf:
            heapq.heappush(self._ends, (self._now + seconds, next(self._order), id, outcome))

    def _post(self, subject: str, data: Data, source: str) -> None:
        seq, now = self.state.seq + 1, self._now
        self._apply(Record(seq, str(seq), source, subject, now, now, source, data))

    def _apply(self, record: Record[Any]) -> None:
        self._recorder.before(record)
        self.state.apply(record)
        self._recorder.note(record)
        if self._forecaster:
            self._forecaster.note(record)


def _patience(workload: Workload, scenario: Scenario) -> float:
    """Longer than any quiet spell that ends in progress: a run, a time limit or a delay."""
    spells = [script.usual.seconds for script in workload.scripts.values()]
    for script in workload.scripts.values():
        spells += (run.seconds for runs in (script.attempts or {}).values() for run in runs)
    spells += (getattr(record.data, "time_limit", None) or 0 for _, record in workload.work)
    for _, record in scenario.configs:
        config = record.data
        spells += (config.preemption_delay, config.reserve_after, config.retry_backoff)
        for _, queue in config.walk():
            spells += (queue.default_time_limit or 0, queue.max_time_limit or 0)
    return 86_400 + 2 * max(spell for spell in [0.0, *spells] if spell < math.inf)
