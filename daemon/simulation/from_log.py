"""A log as a workload: its inputs are kept, and its decisions only tell how long tasks take."""

from collections import Counter
from statistics import median_low
from typing import Any

from msgspec.structs import replace

from allotd.daemon.simulation.workload import (
    BEFORE_ALL,
    FOR_EVER,
    Run,
    Script,
    TimedRecord,
    Workload,
)
from allotd.events import commands, decisions, facts
from allotd.events.config import Config
from allotd.events.data import DAEMON
from allotd.events.pods import NO_AGENT
from allotd.events.record import Record
from allotd.events.users import UserDisabled, UserEnabled, UserSignedIn
from allotd.projections.projection import Projection
from allotd.projections.state.allocations import Allocation
from allotd.projections.state.jobs import Job

_WORK = (
    commands.JobSubmitted,
    commands.JobUpdated,
    commands.TasksCommand,
    commands.JobWithdrawn,
    decisions.TokenIssued,
    UserSignedIn,
    UserDisabled,
    UserEnabled,
)
_OCCUPANCY = (facts.AllocationReported, facts.AllocationEnded)
_ARCHIVING = (decisions.JobArchived, decisions.AllocationArchived)


class LogReader:
    """Is given a log's records in order."""

    def __init__(self) -> None:
        self._state = Projection()
        self._steps: list[TimedRecord] = []

    def apply(self, record: Record[Any]) -> None:
        data = record.data
        if isinstance(data, _ARCHIVING):
            return  # So that every job and attempt is still there at the end.
        record = replace(record, archived=None)
        self._state.apply(record)
        if isinstance(data, _OCCUPANCY):
            self._steps.append(TimedRecord(record.time, record))
        elif isinstance(data, (*_WORK, Config)) or _shapes_a_node(record):
            # Imported history is dated before the nodes and config that were imported ahead of it.
            self._steps.append(TimedRecord(record.time if self._state.jobs else BEFORE_ALL, record))

    def workload(self) -> Workload:
        workload = Workload()
        for at, record in self._steps:
            data = record.data
            if isinstance(data, _WORK):
                workload.work.append(TimedRecord(at, self._free_to_run(record)))
            elif isinstance(data, Config):
                workload.configs.append(TimedRecord(at, record))
            elif not isinstance(data, _OCCUPANCY):
                workload.cluster.append(TimedRecord(at, _open_to_all(record)))
            elif self._is_foreign(record.subject):
                workload.cluster.append(TimedRecord(at, record))
        self._write_scripts(workload)
        return workload

    def _is_foreign(self, id: str) -> bool:
        allocation = self._state.allocations.get(id)
        return allocation is not None and allocation.job not in self._state.jobs

    def _free_to_run(self, record: Record[Any]) -> Record[Any]:
        """Imported history is held, so that it is not run again. Here it is meant to be."""
        if not (isinstance(record.data, commands.JobSubmitted) and record.data.held):
            return record
        attempts = self._state.attempts_of(record.subject)
        ran_elsewhere = attempts and not any(attempt.placed for attempt in attempts)
        return replace(record, data=replace(record.data, held=False)) if ran_elsewhere else record

    def _write_scripts(self, workload: Workload) -> None:
        seen = {id: _runs(job, self._state.attempts_of(id)) for id, job in self._state.jobs.items()}
        flat = {id: [run for runs in tasks.values() for run in runs] for id, tasks in seen.items()}
        lengths = [run.seconds for runs in flat.values() for run in runs if run != FOR_EVER]
        guess = Run(median_low(lengths)) if lengths else FOR_EVER
        for id, runs in flat.items():
            usual = Run(max(run.seconds for run in runs)) if runs else guess
            workload.scripts[id] = Script(usual, seen[id])
        guessed = "take the median time of the rest" if lengths else "never end"
        assumed = {
            f"Jobs of which no task ran its course, whose tasks {guessed}": sum(
                not runs for runs in flat.values()
            ),
            "Jobs that still ran when the log ended, which never end": sum(
                FOR_EVER in runs and not self._state.jobs[id].outcome for id, runs in flat.items()
            ),
        }
        workload.notes += [f"{what}: {count:,}." for what, count in assumed.items() if count]


def _shapes_a_node(record: Record[Any]) -> bool:
    data = record.data
    if isinstance(data, facts.NodeUpdated):
        return replace(data, usage=None) != facts.NodeUpdated()
    # The daemon cordons a node because of how its own placements went.
    by_policy = isinstance(data, commands.NodeCordoned) and record.source == DAEMON
    return data.ABOUT in ("node", "window") and not by_policy


def _open_to_all(record: Record[Any]) -> Record[Any]:
    """A simulation has no tokens, and plays the agents of imported nodes itself."""
    data = record.data
    if taints := getattr(data, "taints", None):
        data = replace(data, taints=tuple(t for t in taints if t.partition("=")[0] != NO_AGENT))
    if labels := getattr(data, "labels", None):
        data = replace(data, labels={k: v for k, v in labels.items() if k != facts.ONLY_USER_LABEL})
    return replace(record, data=data)


def _runs(job: Job, attempts: list[Allocation]) -> dict[tuple[str, int], list[Run]]:
    runs: dict[tuple[str, int], list[Run]] = {}
    unnumbered: Counter[str] = Counter()
    sliced: dict[tuple[str, int | None], float] = {}
    for attempt in sorted(attempts, key=lambda each: (each.started, each.id)):
        group, index = job.group(attempt.task), attempt.index
        earlier = sliced.get((group.name, index), 0)
        if attempt.dismissal and attempt.cause == "time_limit" and attempt.verdict is None:
            sliced[group.name, index] = earlier + attempt.dismissal.time - attempt.started
        elif run := _run(job, attempt):
            run = run._replace(seconds=run.seconds + sliced.pop((group.name, index), 0))
            if index is None:
                index = unnumbered[group.name] % group.task.count
                unnumbered[group.name] += 1
            runs.setdefault((group.name, index), []).append(run)
    return runs


def _run(job: Job, attempt: Allocation) -> Run | None:
    """None for an attempt that was evicted or lost, which says nothing of how long a task needs."""
    if attempt.attempt_state in ("leaving", "lost", "void"):
        return None
    end = attempt.end
    cut_by_cancel = job.outcome == "cancelled" and (not end or end.time >= (job.finished or 0))
    if end is None or cut_by_cancel or attempt.cause == "time_limit":
        return FOR_EVER  # A cancellation is replayed, and so is a time limit.
    outcome = end.data.outcome
    return Run(max(end.time - attempt.started, 0), "failed" if outcome == "stopped" else outcome)
