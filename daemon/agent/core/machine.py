"""The agent's decisions: what to start, stop and report.

    agent = Agent(node, registration, users, disk, boot, incarnation)
    step = agent.recover()
    step = agent.handle(stimulus, now)

The caller commits each step's writes to `disk`, then carries out its effects, and may crash at any
point. `now` is the node's clock, which may be wrong but must not jump within one incarnation.
Lists of assignments may come late, twice or out of order.

A task never starts twice, because its `Run` is on disk before it starts, and stays long after it
ends. Whatever the daemon's list shows that it has missed is simply said again.

Another log, or one that an earlier version restored, may give out the same ids. So a run is known
by its id and the time of its placement, and nothing is said about one that is not listed.
"""

from collections.abc import Container, Mapping
from itertools import count

from allotd.daemon.agent.core import ends, memory
from allotd.daemon.agent.core.gpu_use import GpuUse
from allotd.daemon.agent.core.messages import (
    Delivered,
    Described,
    Discard,
    Disconnected,
    Effect,
    Exited,
    KillLargest,
    Measured,
    Reaction,
    Refused,
    Run,
    Saved,
    SendSignal,
    Start,
    Started,
    Stimulus,
    Stop,
    Undelivered,
    Vanished,
    Watch,
    Writes,
)
from allotd.daemon.agent.core.pinning import Cpus
from allotd.daemon.agent.core.spool import Spool
from allotd.daemon.agent.core.strays import Strays, differs
from allotd.daemon.agent.core.users import Users
from allotd.events import codec, limits
from allotd.events.data import Fact
from allotd.events.facts import (
    AllocationCheckpointed,
    AllocationEnded,
    AllocationReported,
    AllocationStatus,
    NodeRegistered,
    NodeUpdated,
)
from allotd.events.quantities import NOTHING, WHOLE_GPU, Resources
from allotd.projections.views.assignments import Assignment, Assignments

KEPT_RUNS = 1000
USAGE_SECONDS = 60

_RUN = "run/"
_decode_run = codec.decoder(Run).decode


class Agent:
    """`boot` names this boot of the node. `incarnation` is unique to this start of the agent."""

    def __init__(
        self,
        node: str,
        registration: NodeRegistered,
        users: Users,
        disk: Mapping[str, bytes],
        boot: str,
        incarnation: str,
    ) -> None:
        self.node = node
        self._registration = registration
        self._cpus = Cpus()
        self._users = users
        self._boot = boot
        ids = (f"{incarnation}-{number}" for number in count(1))
        self._new_id = ids.__next__
        self._writes: Writes = {}
        self._effects: list[Effect] = []
        self.spool = Spool(disk, self._writes, self._new_id)
        self._strays = Strays(node, self.spool, self._new_id)
        runs = [_decode_run(text) for key, text in disk.items() if key.startswith(_RUN)]
        runs.sort(key=lambda run: run.seq)
        self.running = {run.id: run for run in runs if run.end is None}
        self.ended = {run.id: run for run in runs if run.end is not None}
        self._registered = False
        self._latest: Assignments | None = None
        self._disowned: set[str] = set()
        """The running tasks that the latest list does not have."""
        self._deferred: list[tuple[Assignment, int]] = []
        """What waits for one of them to end, with the `seq` of its list."""
        self._signalled: list[Assignment] = []
        self._gpus_measured_at: float | None = None
        self._gpu_use: dict[str, GpuUse] = {}
        self._usage: dict[str | None, tuple[float, Resources]] = {}

    def recover(self) -> Reaction:
        """The first step, which picks up the tasks of the agent before."""
        for run in self.running.values():
            self._effects.append(Watch(run))
            if run.over_memory:
                self._effects.append(Stop(run, kill=True))
        return self._step()

    def handle(self, stimulus: Stimulus, now: float) -> Reaction:
        match stimulus:
            case Assignments():
                self._listed(stimulus, now)
            case Disconnected():
                self.spool.paused, self._deferred = True, []
                if stimulus.replaced:
                    # The other agent reports them as gone, so they are started again.
                    self._disown({})
            case Measured():
                self._measured(stimulus, now)
            case Described():
                is_news = stimulus.registration != self._registration
                self._registration, self._cpus = stimulus.registration, stimulus.cpus
                if is_news and self._registered:
                    self.spool.add(self.node, self._registration, now)
            case Delivered():
                self.spool.delivered()
            case Undelivered():
                self.spool.undelivered()
            case Refused():
                if set_aside := self.spool.refused(stimulus):
                    self._effects.append(set_aside)
            case _ if run := self.running.get(stimulus.id):
                self._task_changed(run, stimulus, now)
                if run.id not in self.running:
                    self._take_up_deferred(now)
        return self._step()

    def run_of(self, id: str) -> Run | None:
        """The run that the daemon means by this id."""
        return None if id in self._disowned else self.running.get(id) or self.ended.get(id)

    @property
    def spare_memory(self) -> int | None:
        """What the tasks that name no memory may use between them."""
        return memory.spare(self._registration.capacity.get("memory", 0), self.running.values())

    def _step(self) -> Reaction:
        if post := self.spool.next_post():
            self._effects.append(post)
        step = Reaction(dict(self._writes), self._effects)
        self._writes.clear()
        self._effects = []
        return step

    def _listed(self, listing: Assignments, now: float) -> None:
        if self._latest and listing.seq < self._latest.seq:
            # No answer is delayed by minutes. So unless a newer one overtook it, the log was
            # restored.
            if 0 < (self._latest.time - listing.time).total_seconds() < limits.FUTURE_SECONDS:
                return
            self._registered = False
        if self._latest and listing.restored != self._latest.restored:
            self._registered = False  # The log may have lost the node's latest description.
        self._latest, self._deferred, self.spool.paused = listing, [], False
        self.spool.set_clock(listing.time.timestamp(), now)
        missing = not listing.registered and not self.spool.holds(NodeRegistered, self.node)
        if missing or not self._registered:
            self._registered = True
            self.spool.add(self.node, self._registration, now)
        self._strays.listed(listing.foreign, now)
        listed = {assignment.id: assignment for assignment in listing.items}
        self._signalled = [assignment for assignment in listing.items if assignment.signals]
        self._disown(listed)
        for assignment in listing.items:
            self._reconcile(assignment, listing.seq, now)
        self._prune(listed)

    def _disown(self, listed: Mapping[str, Assignment]) -> None:
        """Stop the tasks that the daemon does not know. They are not reported, since their ids may
        now belong to other tasks.
        """
        self._disowned = {id for id, run in self.running.items() if not _is(run, listed.get(id))}
        for run in self.running.values():
            if disowned := run.id in self._disowned:
                self._effects.append(Stop(run))
            if (disowned or listed[run.id].status == "lost") and not run.was_lost:
                run.was_lost = True
                self._save(run)
        told = filter(None, (self.running.get(s) or self.ended.get(s) for s in self.spool.subjects))
        self.spool.withdraw({run.id for run in told if not _is(run, listed.get(run.id))})

    def _take_up_deferred(self, now: float) -> None:
        deferred, self._deferred = self._deferred, []
        for assignment, seq in deferred:
            self._reconcile(assignment, seq, now)

    def _reconcile(self, assignment: Assignment, seq: int, now: float) -> None:
        id, status = assignment.id, assignment.status
        past = self.ended.get(id)
        if past and not _is(past, assignment):
            self._forget(past)
            past = None
        if past and past.end:
            if not self.spool.holds(AllocationEnded, id):
                self.spool.add(id, past.end, now)
        elif (run := self.running.get(id)) is None or id in self._disowned:
            if run or (status == "placed" and self._must_wait(assignment)):
                self._deferred.append((assignment, seq))
            else:
                self._take_on(assignment, seq, now)
        elif status == "stopping":
            self._pass_signals(run, assignment)
            warn = bool(assignment.stopping and assignment.stopping.warned)
            self._effects.append(Stop(run, assignment.signal == "kill", warn, assignment.cause))
        elif status == "lost" and not self.spool.holds(AllocationReported, id):
            self.spool.add(
                id, AllocationReported(self.node, run.resources, devices=run.devices), now
            )
        elif status == "placed" and run.started and not self.spool.holds(AllocationStatus, id):
            self.spool.add(id, AllocationStatus("running"), now)
        if (run := self.running.get(id)) and id not in self._disowned:
            self._pass_signals(run, assignment)

    def _pass_signals(self, run: Run, assignment: Assignment) -> None:
        """Each is noted before it is sent, so none is sent twice."""
        for order in assignment.signals if run.started else ():
            if order.seq > run.signalled:
                run.signalled = order.seq
                self._save(run)
                self._effects.append(SendSignal(run, order))

    def _must_wait(self, assignment: Assignment) -> bool:
        """Whether its room is still in use by a task that the daemon thought was gone."""
        runs = self.running.values()
        in_doubt = {name for run in runs if run.was_lost for name in run.resources}
        users: list[Assignment | Run] = [assignment, *runs]
        for name in in_doubt.intersection(assignment.resources):
            used = sum(each.resources.get(name, 0) for each in users)
            if used > self._registration.capacity.get(name, 0):
                return True
        return "gpu" in in_doubt and any(
            sum(min(e.resources.gpu, WHOLE_GPU) for e in users if device in e.devices) > WHOLE_GPU
            for device in assignment.devices
        )

    def _take_on(self, assignment: Assignment, seq: int, now: float) -> None:
        held = assignment.resources, assignment.devices
        run = Run(assignment.id, self._new_id(), self._boot, seq, _placed(assignment), *held)
        self.running[run.id] = run
        spec = assignment.spec
        if assignment.status in ("stopping", "lost"):
            self._end(run, ends.NEVER_STARTED, now)
        elif assignment.status != "placed":
            self._end(run, ends.UNKNOWN, now)
        elif spec is None or not (spec.arguments or spec.image or spec.script or spec.idle):
            self._end(run, ends.refusal("the task has neither a `command` nor an `image`"), now)
        elif (user := self._users.run_as(assignment)) is None:
            refusal = f"this node runs only admins' jobs and those of {self._users.own}"
            self._end(run, ends.refusal(refusal), now)
        else:
            run.cpus, run.slurm = self._free_cpus(run), spec.slurm
            self._save(run)
            spare = None if memory.promised(run) else self.spare_memory
            self._effects.append(
                Start(run, assignment, user, spare, self._users.is_roots(assignment))
            )

    def _free_cpus(self, run: Run) -> tuple[int, ...]:
        cores = run.resources.numbers.get("cpu", 0)
        if not (self._cpus.nodes and cores and cores == int(cores)):
            return ()
        taken = {cpu for each in self.running.values() for cpu in each.cpus}
        return self._cpus.choose(int(cores), run.devices, taken)

    def _task_changed(
        self, run: Run, change: Started | Saved | Exited | Vanished, now: float
    ) -> None:
        rebooted = run.boot != self._boot
        match change:
            case Started() if not run.started:
                run.started = True
                self._save(run)
                self._tell(run, AllocationStatus("running", change.message), now - change.ago)
                for assignment in self._signalled:
                    if assignment.id == run.id and run.id not in self._disowned:
                        self._pass_signals(run, assignment)
            case Saved():
                self._tell(run, AllocationCheckpointed(), now - change.ago)
            case Exited():
                self._end(run, ends.after_exit(run, change, rebooted=rebooted), now - change.ago)
            case Vanished() if rebooted or change.began or run.started:
                self._end(run, ends.REBOOTED if rebooted else ends.UNSUPERVISED, now)
            case Vanished():
                self._forget(run)

    def _measured(self, measured: Measured, now: float) -> None:
        if measured.gpus:
            self._count_gpus(measured.gpus, now)
        runs = [r for r in self.running.values() if r.id in measured.tasks and not r.over_memory]
        used = {run.id: measured.tasks[run.id].get("memory", 0) for run in runs}
        over = {run.id for run in memory.offenders(runs, used, self.spare_memory)}
        for run in runs:
            run.peak_memory = max(run.peak_memory, used[run.id])
            use = self._with_gpus(run.id, measured.tasks[run.id], now)
            if run.id in over and run.slurm:
                self._effects.append(KillLargest(run))
            elif run.id in over:
                run.over_memory = True
                self._save(run)
                self._effects.append(Stop(run, kill=True))
            elif run.started and self._worth_reporting(run.id, use, now):
                self._tell(run, AllocationStatus("running", usage=use), now)
        if measured.node and self._worth_reporting(None, measured.node, now):
            self.spool.add(self.node, NodeUpdated(usage=measured.node), now)
        if measured.strays is not None:
            self._strays.measured(measured.strays, now)

    def _count_gpus(self, gpus: Mapping[str, tuple[float, int]], now: float) -> None:
        """Each sample stands for the time since the last. A task's first one starts the count."""
        since, self._gpus_measured_at = self._gpus_measured_at or now, now
        for id, (busy, held) in gpus.items():
            if run := self.running.get(id):
                counted = run.gpu_seconds
                run.gpu_seconds = 0 if counted is None else counted + busy * (now - since)
                run.peak_gpu_memory = max(run.peak_gpu_memory or 0, held)
                self._save(run)
                self._gpu_use.setdefault(id, GpuUse(now)).sample(busy, now)

    def _with_gpus(self, id: str, use: Resources, now: float) -> Resources:
        busy = self._gpu_use[id].lately(now) if id in self._gpu_use else None
        return use if busy is None else Resources({**use.units, "gpu": busy})

    def _worth_reporting(self, id: str | None, use: Resources, now: float) -> bool:
        """Usage is reported seldom, and never while events are queued. A task that seemed to leave
        its GPUs idle may be stopped for that, so the end of such a spell is told at once.
        """
        if self.spool or not self._registered:
            return False
        told, last = self._usage.setdefault(id, (now - (0 if id else USAGE_SECONDS), NOTHING))
        was_idle, is_idle = (bool(id) and each.get("gpu") == 0 for each in (last, use))
        is_news = now - told >= USAGE_SECONDS and (is_idle != was_idle or differs(last, use))
        if not (is_news or (was_idle and not is_idle)):
            return False
        self._usage[id] = now, use
        return True

    def _end(self, run: Run, end: AllocationEnded, happened: float) -> None:
        run.end = end
        self.ended[run.id] = self.running.pop(run.id)
        self._usage.pop(run.id, None)
        self._gpu_use.pop(run.id, None)
        self._save(run)
        self._tell(run, end, happened)
        self._disowned.discard(run.id)

    def _tell(self, run: Run, fact: Fact, happened: float) -> None:
        if run.id not in self._disowned:
            self.spool.add(run.id, fact, happened)

    def _prune(self, listed: Container[str]) -> None:
        surplus = len(self.ended) - KEPT_RUNS
        for run in list(self.ended.values())[:surplus] if surplus > 0 else ():
            if run.id not in listed and not self.spool.holds(AllocationEnded, run.id):
                self._forget(run)

    def _save(self, run: Run) -> None:
        self._writes[_RUN + run.id] = codec.encode(run)

    def _forget(self, run: Run) -> None:
        (self.ended if run.end else self.running).pop(run.id)
        self._disowned.discard(run.id)
        self._writes[_RUN + run.id] = None
        self._effects.append(Discard(run))


def _is(run: Run, assignment: Assignment | None) -> bool:
    if assignment is None:
        return False
    return run.placed is None or _placed(assignment) in (None, run.placed)


def _placed(assignment: Assignment) -> float | None:
    return assignment.placed.timestamp() if assignment.placed else None
