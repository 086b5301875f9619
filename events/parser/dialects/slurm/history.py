"""`sacct -P`: finished jobs as history, and running ones as foreign allocations."""

import re
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from functools import partial

from allotd.events import hostlists
from allotd.events.commands import DEFAULT_QUEUE, JobCancelled, JobSubmitted, Task
from allotd.events.envelope import Event
from allotd.events.errors import Invalid
from allotd.events.facts import AllocationEnded, AllocationReported, Outcome
from allotd.events.parser.dialects.slurm import amounts
from allotd.events.parser.entries import Entry, LatestRun, Reading, Timing
from allotd.events.parser.text.dates import local_time
from allotd.events.parser.text.rows import Columns, Row
from allotd.events.quoting import quoted
from allotd.events.slurm import values
from allotd.events.times import Duration

ALLOCATION_PREFIX = "slurm:"
UNKNOWN_NODE = "slurm"
"""Where a job ran, if the file does not say."""

_OUTCOMES: dict[str, Outcome] = {
    "COMPLETED": "succeeded",
    **dict.fromkeys(("FAILED", "TIMEOUT", "OUT_OF_MEMORY", "NODE_FAIL"), "failed"),
    **dict.fromkeys(("BOOT_FAIL", "DEADLINE"), "failed"),
    **dict.fromkeys(("CANCELLED", "PREEMPTED", "REQUEUED", "RESIZING", "REVOKED"), "stopped"),
}
_GOES_ON = ("REQUEUED", "RESIZING")
_WITHOUT_A_RUN = {"DEADLINE", *(state for state, end in _OUTCOMES.items() if end == "stopped")}
_ACTIVE = ("RUNNING", "SUSPENDED", "COMPLETING")
# sacct cuts a long list of an array's indices short, with dots and at times no bracket.
_INDICES = r"_\[[\d,:%-]*(?:\]|\.\.\.\]?|\+?)"
_JOB_ID = re.compile(rf"\d{{1,18}}(_\d{{1,18}}|{_INDICES}|\+\d{{1,9}})?(\.[\w+]+)?", re.ASCII)
_NO_VALUE = ("unknown", "none", "none assigned", "unlimited", "partition_limit", "invalid")
_MOST_NODES = 4_999  # a job's events must fit one batch: two for each node, and two of its own


def layout() -> Columns:
    """A new one for each file, as it remembers the ids that it has met."""
    sizes = ("AllocTRES", "ReqTRES", "AllocCPUS", "NCPUS", "ReqCPUS")
    return Columns(
        "the output of `sacct -P`",
        "JobID",
        ("State",),
        _History().read,
        optional=(
            *(*sizes, "ReqMem", "NNodes", "NodeList", "Partition", "ExitCode", "JobIDRaw"),
            *("User", "Account"),
            *("Submit", "Start", "End", "Elapsed", "ElapsedRaw", "Timelimit", "TimelimitRaw"),
        ),
        one_of=sizes,
        unique=False,
    )


class _History:
    def __init__(self) -> None:
        self._runs: dict[str, list[str]] = {}

    def read(self, row: Row, reading: Reading) -> Entry | None:
        row.cells = {name: t for name, t in row.cells.items() if t.lower() not in _NO_VALUE}
        name = row.text("JobID")
        if not (parts := _JOB_ID.fullmatch(name)):
            raise row.error(f"{quoted(name)} is not a JobID such as 81, 81_3 or 81.batch")
        if parts[2]:
            reading.pass_over("steps of jobs")
            return None
        state = row.text("State").split()[0].upper()
        _note_latest(name, row, reading)
        if state == "PENDING":
            reading.pass_over("jobs that still wait in Slurm")
            return None
        if state not in _OUTCOMES and state not in _ACTIVE:
            raise row.error(f"{quoted(state)} is not a state of a Slurm job")
        run = _Run(row, reading)
        if state in _ACTIVE:
            if not run.nodes:
                reading.pass_over("running jobs without a NodeList")
            events = list(run.reports(None))
            return Entry(events, row.file, row.line) if events else None

        # Slurm uses an id again after a requeue, and when its counter wraps.
        earlier = self._runs.setdefault(name, [])
        if run.mark in earlier:
            reading.pass_over("rows that repeat an earlier one")
            return None
        if state in _GOES_ON or earlier:
            name = f"{name}@{run.mark}"
        if state not in _GOES_ON:
            earlier.append(run.mark)
        return run.finished(name, state)


def _note_latest(name: str, row: Row, reading: Reading) -> None:
    """A requeue ends a run and sets `Submit` anew. Only `sacct -D` still shows the earlier run."""
    time = partial(_time, reading)
    since, known = row.get("Submit", time) or row.get("Start", time), reading.latest_runs.get(name)
    if since and (known is None or known.since < since):
        reading.latest_runs[name] = LatestRun(since, _queue(row, reading), row.cells.get("User"))


def _queue(row: Row, reading: Reading) -> str:
    account, partition = row.cells.get("Account", "").lower(), row.cells.get("Partition", "")
    return reading.queue_named(account) or reading.queue_named(partition) or DEFAULT_QUEUE


class _Run:
    """One row's job: when and where it ran, and with what."""

    def __init__(self, row: Row, reading: Reading) -> None:
        self._row, self._reading = row, reading
        time = partial(_time, reading)
        self.start, self.end = row.get("Start", time), row.get("End", time)
        self.elapsed = row.get("ElapsedRaw", values.count) or row.get("Elapsed", values.seconds)
        if self.start and self.elapsed is not None and (not self.end or self.end < self.start):
            self.end = self.start + timedelta(seconds=Duration.of(self.elapsed))
        if self.start and self.end and self.end < self.start:
            raise row.error("`End` is before `Start`")
        self.submit = row.get("Submit", time) or self.start
        began = self.start or self.submit
        self.mark = f"{began:%Y%m%dT%H%M%SZ}" if began else "0"
        self.nodes = row.get("NodeList", hostlists.expand) or []
        totals = _totals(row)
        count = len(self.nodes) or totals.get("node") or 1
        if count > _MOST_NODES or len(set(self.nodes)) < len(self.nodes):
            raise row.error(f"a job has at most {_MOST_NODES:,} nodes, each named once")
        totals.pop("node", None)
        self.shares = amounts.spread(totals, count)

    def reports(self, job: str | None) -> Iterator[Event]:
        nodes = iter(self.nodes)
        shares = (
            (str(n), size) for n, (size, times) in enumerate(self.shares) for _ in range(times)
        )
        for position, (task, size) in enumerate(shares if job or self.nodes else ()):
            node = next(nodes, UNKNOWN_NODE)
            id = f"{ALLOCATION_PREFIX}{self._row.text('JobID')}@{self.mark}/{position}"
            report = AllocationReported(node, size, job, task if job else None)
            yield Event(id, report, time=self.start)

    def finished(self, name: str, state: str) -> Entry:
        row, outcome = self._row, _OUTCOMES[state]
        never_started = state in _WITHOUT_A_RUN and not self.elapsed and not self.nodes
        never_started &= not self.start or self.start == self.end
        # Held, so that nothing could place it even if its end were lost.
        job = JobSubmitted(
            tuple(Task(size, count=count) for size, count in self.shares),
            queue=_queue(row, self._reading),
            min_available="all",
            time_limit=_time_limit(row),
            on_lost="fail",
            held=True,
            user=row.cells.get("User"),
        )
        events = [Event(name, job, time=self.submit)]
        reports = [] if never_started else list(self.reports(name))
        events += reports
        if outcome == "stopped" or never_started:
            events.append(Event(name, JobCancelled(), time=self.end))
        end = AllocationEnded(outcome, row.get("ExitCode", _exit_code), f"{state} in Slurm")
        events += (Event(report.subject, end, time=self.end) for report in reports)
        return Entry(events, row.file, row.line, timing=self._timing())

    def _timing(self) -> Timing | None:
        if not self.submit:
            return None
        ran = (self.end - self.start).total_seconds() if self.start and self.end else 0.0
        return Timing(self.submit.timestamp(), ran if self.elapsed is None else self.elapsed)


def _totals(row: Row) -> dict[str, int]:
    totals = row.get("AllocTRES", amounts.tres) or row.get("ReqTRES", amounts.tres) or {}
    if "node" not in totals:
        totals["node"] = row.get("NNodes", lambda text: values.count(text.split("-")[0])) or 0
    if "cpu" not in totals:
        cpus = (row.get(column, values.count) for column in ("AllocCPUS", "NCPUS", "ReqCPUS"))
        totals["cpu"] = next(filter(None, cpus), 0)
    if "memory" not in totals and (text := row.cells.get("ReqMem", "").rstrip("?")):
        nodes = totals["node"] or len(row.get("NodeList", hostlists.expand) or "1")
        times = {"c": totals["cpu"], "n": nodes}.get(text[-1])
        size = row.need("ReqMem", lambda _: values.memory(text if times is None else text[:-1]))
        totals["memory"] = size if times is None else size * times
    return totals


def _time(reading: Reading, text: str) -> datetime:
    if re.fullmatch(r"\d{9,10}", text, re.ASCII):  # SLURM_TIME_FORMAT=%s
        return datetime.fromtimestamp(int(text), UTC)
    return local_time(text, reading.zone)


def _time_limit(row: Row) -> Duration | None:
    minutes = row.get("TimelimitRaw", values.count)
    limit = minutes * 60 if minutes else row.get("Timelimit", values.seconds)
    return Duration.of(limit) if limit else None


def _exit_code(text: str) -> int:
    """As a shell gives it: 128 more than the signal, if there was one."""
    if not (match := re.fullmatch(r"(\d{1,3}):(\d{1,3})", text, re.ASCII)):
        raise Invalid(f"{quoted(text)} is not code:signal, such as 0:0")
    return int(match[1]) or (128 + int(match[2]) if int(match[2]) else 0)
