"""What Slurm calls a job: one of allotd's, a task of an array, or an array's unstarted tasks."""

import math
import time
from collections import Counter
from collections.abc import Iterable, Iterator

from allotd.daemon.clients.slurm import times
from allotd.daemon.clients.slurm.answers import Allocation, Job, Task
from allotd.daemon.clients.slurm.jobs import states
from allotd.daemon.clients.slurm.partitions import account_of
from allotd.events.indices import Indices, first_indices, parse_indices
from allotd.projections.state.lifecycles import ACTIVE

NOTE = "slurm."
"""Annotations that start so hold what only Slurm's commands need to know."""
BATCH = "batch"
"""The name of the task that runs a batch script."""
_NONE = Indices()


class Record:
    """`indices` are those of its array that it stands for, and `outcome` is its final state."""

    def __init__(
        self, job: Job, tasks: list[Allocation], outcome: str | None, indices: Indices = _NONE
    ) -> None:
        self.job, self.outcome, self.indices = job, outcome, indices
        self.is_earlier = False
        """It is a run that a later one has followed."""
        self._reason: str | None = None
        self.is_range = bool(indices) and not tasks and is_array(job)
        self.active = [task for task in tasks if task["status"] in ACTIVE]
        self.attempts = tasks
        """Each task's last attempt, by rank."""
        # Until it ends, an earlier attempt says nothing about where and when it runs.
        self.tasks = tasks if outcome else self.active
        self.number: int = (tasks[0]["number"] if tasks else None) or job["number"]
        self.array: int | None = (
            job["number"] - int(self.note("position") or 0) if indices else None
        )

    def note(self, name: str) -> str:
        return str(self.job["annotations"].get(NOTE + name, ""))

    def among(self, indices: Indices) -> "Record | None":
        kept = self.indices & indices
        if not kept:
            return None
        return self._part(kept) if self.is_range else self

    def by_reason(self) -> Iterator["Record"]:
        """An array's tasks that wait, parted into those that are held, unready, and free to run."""
        details, rest = self.job["details"], self.indices
        for reason, text in (("held", details["held"]), ("dependency", details["unready"])):
            if text and (some := rest & parse_indices(text)):
                part, rest = self._part(some), rest - some
                part._reason = reason
                yield part
        if rest:
            yield Record(self.job, [], None, rest)

    def one_by_one(self) -> Iterable["Record"]:
        return (
            (self._part(Indices.of([index])) for index in self.indices) if self.is_range else [self]
        )

    def _part(self, indices: Indices) -> "Record":
        part = Record(self.job, [], self.outcome, indices)
        part.is_range, part._reason = len(indices) > 1, self._reason
        return part

    @property
    def is_batch(self) -> bool:
        return self.job["tasks"][0].get("name") == BATCH

    @property
    def index_text(self) -> str:
        text, limit = ",".join(map(_as_slurm_writes, self.indices.ranges)), self.job["max_running"]
        return f"{text}%{limit}" if self.is_range and limit else text

    @property
    def id(self) -> str:
        if self.array is None:
            return str(self.number)
        return f"{self.array}_" + (f"[{self.index_text}]" if self.is_range else self.index_text)

    @property
    def state(self) -> str:
        if not self.active:
            return self.outcome or "PENDING"
        stops = self.outcome or any(task["cause"] for task in self.active)
        return "COMPLETING" if stops else "RUNNING"

    @property
    def lasting_state(self) -> str:
        """Accounting does not wait for processes to stop."""
        state = self.outcome or self.state
        return "REQUEUED" if state == "COMPLETING" else state

    @property
    def reason(self) -> str:
        if self.state == "PENDING":
            return states.REASONS.get(self._reason or self.job["details"]["reason"] or "", "None")
        if self.job["cause"] == "dependency":
            return "DependencyNeverSatisfied"
        return states.ENDINGS.get(self.outcome or "", "None")

    @property
    def message(self) -> str:
        """allotd's own words for how it ended."""
        own = self.tasks[0]["message"] if self.tasks and is_array(self.job) else None
        return str(own or self.job["message"] or "")

    @property
    def name(self) -> str:
        return str(self.job["name"] or self.job["id"])

    @property
    def partition(self) -> str:
        return self.note("partition") or self.job["pool"] or self.job["queue"]

    @property
    def account(self) -> str:
        queue = self.job["queue"]
        return self.note("account") or (
            "" if queue in ("default", self.partition) else account_of(queue)
        )

    def user(self, aliases: dict[str, str]) -> str:
        return str(self.job["user"] or aliases.get(self.job["owner"], self.job["owner"]))

    @property
    def nodes(self) -> list[str]:
        return list(dict.fromkeys(task["node"] for task in self.tasks if task["node"]))

    @property
    def node_count(self) -> int:
        least = self.job["min_available"] if self.job["moldable"] else self.job["counts"]["total"]
        return len(self.nodes) or (1 if is_array(self.job) else int(least))

    @property
    def requested(self) -> Counter[str]:
        total = Counter[str]()
        for group in self.job["tasks"]:
            count = 1 if is_array(self.job) else group.get("count", 1)
            if self.job["moldable"] and group is self.job["tasks"][-1]:
                count = self.node_count - 1
            total.update({name: amount * count for name, amount in group["resources"].items()})
        return total

    @property
    def allocated(self) -> Counter[str]:
        total = Counter[str]()
        for task in self.tasks:
            total.update(task["resources"])
        return total

    @property
    def cpus(self) -> int:
        return math.ceil((self.allocated or self.requested)["cpu"])

    @property
    def submitted(self) -> float:
        return times.from_api(self.job["submitted"]) or 0

    @property
    def eligible(self) -> float:
        return times.from_api(self.job["not_before"]) or self.submitted

    @property
    def started(self) -> float | None:
        starts = [times.from_api(task["started"]) for task in self.tasks]
        return min(filter(None, starts), default=time.time() if self.active else None)

    @property
    def expected_start(self) -> float | None:
        forecast = self.job.get("forecast") if self.state == "PENDING" else None
        return self.started or times.from_api(
            forecast["likely"] if forecast else self.job["not_before"]
        )

    @property
    def ended(self) -> float | None:
        if not self.outcome:
            return None
        has_own = self.tasks and (is_array(self.job) or self.is_earlier)
        own = self.tasks[0]["ended"] if has_own else None
        return times.from_api(own or self.job["finished"]) or time.time()

    @property
    def elapsed(self) -> float:
        started = self.started
        return 0 if started is None else max((self.ended or time.time()) - started, 0)

    @property
    def time_limit(self) -> float:
        return float(self.job["time_limit"] or math.inf)

    @property
    def expected_end(self) -> float | None:
        started, limit = self.started, self.time_limit
        return self.ended or (started + limit if started and limit < math.inf else None)

    @property
    def restarts(self) -> int:
        return int(self.attempts[0]["restarts"]) + (not self.tasks) if self.attempts else 0

    @property
    def script_exit(self) -> tuple[int, int]:
        """The exit code and the signal of its script, or of the task that failed it."""
        failed = [task for task in self.tasks if task["status"] == "failed"]
        for task in (failed or self.tasks)[:1]:
            code = task["exit_code"]
            if code is None:
                return int(bool(failed)), 0
            killed = task["status"] == "stopped" or "by signal" in (task["message"] or "")
            return (0, code - 128) if killed and code > 128 else (code, 0)
        return 0, 0

    @property
    def exit(self) -> tuple[int, int]:
        return self.script_exit if self.outcome in ("FAILED", "OUT_OF_MEMORY") else (0, 0)

    @property
    def derived_exit(self) -> tuple[int, int]:
        """The highest of its steps'."""
        return divmod(self.tasks[0]["step_status"], 256) if self.tasks else (0, 0)

    @property
    def dependency(self) -> str:
        return self.note("dependency") if self.reason == "Dependency" else ""


def is_array(job: Job) -> bool:
    return bool(job["on_failure"] == "continue")


def records_of(job: Job, attempts: Iterable[Allocation] | None = None) -> Iterator[Record]:
    """An array's tasks that have ended are known only from its `attempts`."""
    if is_array(job):
        yield from _of_array(job, attempts)
        return
    tasks = _by_rank(job, job["details"]["allocations"])
    if job["moldable"]:  # An earlier run may have had more nodes.
        tasks = [task for task in tasks if task["started"] == tasks[0]["started"]]
    index = job["annotations"].get(f"{NOTE}index")
    member = Indices.of([int(index)]) if index and is_member(job["annotations"]) else _NONE
    yield Record(job, tasks, states.outcome_of_job(job, tasks), member)


def earlier_runs(record: Record, attempts: Iterable[Allocation]) -> Iterator[Record]:
    """`attempts` are all of its job's. The tasks of one run were placed at one moment."""
    runs: dict[str, list[Allocation]] = {}
    for task in attempts:
        if not is_array(record.job) or task["index"] in record.indices:
            runs.setdefault(task["started"] or "", []).append(task)
    shown = {task["id"] for task in record.tasks}
    for tasks in sorted(runs.values(), key=lambda run: times.from_api(run[0]["started"]) or 0):
        if shown.isdisjoint(task["id"] for task in tasks):
            tasks = _by_rank(record.job, tasks)
            indices = Indices.of([tasks[0]["index"]]) if is_array(record.job) else record.indices
            run = Record(record.job, tasks, states.outcome_of_run(tasks), indices)
            run.is_earlier = True
            yield run


def _by_rank(job: Job, tasks: list[Allocation]) -> list[Allocation]:
    order = {group.get("name", str(at)): at for at, group in enumerate(job["tasks"])}
    return sorted(tasks, key=lambda task: (order.get(task["task"], 0), task["index"] or 0))


def is_member(notes: dict[str, str]) -> bool:
    """Anyone can write annotations, and theirs must not break a listing."""
    texts = (notes.get(NOTE + name, "") for name in ("index", "position", "members"))
    return all(text.isascii() and text.isdecimal() and len(text) < 10 for text in texts)


def _of_array(job: Job, attempts: Iterable[Allocation] | None) -> Iterator[Record]:
    details, last = job["details"], dict[int, Allocation]()
    waiting = parse_indices(details["waiting"]) if details["waiting"] else _NONE
    cancelled = parse_indices(job["cancelled"]) if job["cancelled"] else _NONE
    for task in attempts or ():
        earlier = last.get(task["index"])
        if task["index"] not in waiting and (not earlier or earlier["restarts"] < task["restarts"]):
            last[task["index"]] = task
    last |= {task["index"]: task for task in details["allocations"]}
    started = Indices.of(index for index in last if index is not None)
    if unstarted := waiting - started:
        yield from Record(job, [], None, unstarted).by_reason()
    for index in started:
        outcome = states.outcome_of_task(job, last[index], cancelled=index in cancelled)
        yield Record(job, [last[index]], outcome, Indices.of([index]))
    if attempts is not None:
        every = Indices.union(run for group in job["tasks"] for run in _indices(group).ranges)
        if never := every - waiting - started:
            yield Record(job, [], "CANCELLED", never)


def _indices(group: Task) -> Indices:
    given = group.get("indices")
    return parse_indices(given) if given else first_indices(group.get("count", 1))


def _as_slurm_writes(run: range) -> str:
    """Slurm writes a step only for over five indices that span over ten."""
    if run.step > 1 and (len(run) <= 5 or run[-1] - run[0] <= 10):
        return ",".join(map(str, run))
    return str(Indices([run]))
