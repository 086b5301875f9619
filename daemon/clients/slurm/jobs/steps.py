"""What Slurm lists as a job's steps: its batch script, and each `srun`."""

import math
import time
from collections.abc import Iterator
from typing import NamedTuple

from allotd.daemon.clients.slurm import answers, times
from allotd.daemon.clients.slurm.api import Daemon
from allotd.daemon.clients.slurm.jobs.records import BATCH, Record

_STOPPED = ("TIMEOUT", "PREEMPTED", "NODE_FAIL", "REQUEUED")


class StepRecord(NamedTuple):
    """`peaks` has the memory of its largest task or, while it runs, of each."""

    id: str
    name: str
    state: str
    exit: tuple[int, int]
    started: float | None
    ended: float | None
    nodes: str
    tasks: int
    resources: answers.Amounts
    cpu_seconds: float
    peaks: list[float]
    command: str = ""

    @property
    def elapsed(self) -> float:
        return max((self.ended or time.time()) - (self.started or math.inf), 0)


def steps_of(daemon: Daemon, record: Record, *, measured: bool = False) -> list[StepRecord]:
    """For a job that runs, only its owner's `measured` steps have their use so far."""
    if not record.tasks:
        return []
    first, steps = record.tasks[0], list(_numbered(daemon, record))
    cpu_seconds, peak = cpu_seconds_of(record), first["peak_memory"]
    if measured and record.active:
        # Imported late, as it needs an event loop.
        from allotd.daemon.clients.slurm.jobs.measuring import measure

        nodes = measure(daemon, [task["id"] for task in record.active])
        cpu_seconds += sum(uses[0].cpu_seconds for uses in nodes if uses)
        peak = nodes[0][0].peak_memory if nodes[0] else peak
        for at, step in enumerate(steps):
            if own := [use for uses in nodes for use in uses[1:] if str(use.step) == step.id]:
                used, peaks = sum(u.cpu_seconds for u in own), [u.peak_memory or 0.0 for u in own]
                steps[at] = step._replace(cpu_seconds=used, peaks=[*peaks])
    if first["task"] != BATCH:
        return steps
    state = "CANCELLED" if record.lasting_state in _STOPPED else record.lasting_state
    batch = StepRecord(
        *(BATCH, BATCH, state, record.script_exit, record.started, record.ended, first["node"], 1),
        first["resources"],
        max(cpu_seconds - sum(step.cpu_seconds for step in steps), 0),
        [peak] if peak else [],
    )
    return [batch, *steps]


def cpu_seconds_of(record: Record) -> float:
    """Of its tasks that have ended."""
    return sum(task["cpu_seconds"] or 0 for task in record.tasks)


def _numbered(daemon: Daemon, record: Record) -> Iterator[StepRecord]:
    reports: dict[tuple[int, str], answers.Step] = {}
    for step in daemon.steps(record.tasks[0]["id"]) if record.tasks[0]["steps"] else ():
        # The report of its start may have been overtaken by that of its end.
        if (key := (step["step"], step["started"])) not in reports or "ended" in step:
            reports[key] = step
    for _, step in sorted(reports.items()):
        exit, ended = (step.get("exit_code", 0), step.get("signal", 0)), step.get("ended")
        state = "CANCELLED" if exit[1] else "FAILED" if exit[0] else "COMPLETED"
        if step.get("out_of_memory"):
            state, exit = "OUT_OF_MEMORY", (0, 125)
        elif not ended:
            state = "RUNNING" if record.active else "CANCELLED"
        yield StepRecord(
            *(str(step["step"]), step["name"], state, exit, times.from_api(step["started"])),
            times.from_api(ended) or (None if record.active else record.ended),
            *(step.get("nodes", ""), step.get("tasks", 1)),
            {"cpu": step.get("cpus", 0), "gpu": step.get("gpus", 0)},
            step.get("cpu_seconds", 0),
            [step["peak_memory"]] if "peak_memory" in step else [],
            step.get("command", ""),
        )
