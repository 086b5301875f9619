"""The agent's I/O: it tells the state machine what happens, and does what that asks."""

import asyncio
import random
import secrets
import time
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from pathlib import Path

import structlog
from msgspec import Struct
from msgspec.structs import replace

from allotd.api.client import Client, Unreachable, route
from allotd.api.client.streams import Stream
from allotd.daemon.agent.core.machine import Agent
from allotd.daemon.agent.core.messages import (
    Delivered,
    Described,
    Discard,
    Disconnected,
    Effect,
    Exited,
    KillLargest,
    Post,
    Reaction,
    Refused,
    Run,
    SendSignal,
    SetAside,
    Start,
    Stimulus,
    Stop,
    Undelivered,
    Watch,
)
from allotd.daemon.agent.core.pinning import Cpus
from allotd.daemon.agent.core.users import Users
from allotd.daemon.agent.hardware import discovery
from allotd.daemon.agent.hardware.gpus import Gpus
from allotd.daemon.agent.hardware.sensor import Sensor
from allotd.daemon.agent.runs import folder
from allotd.daemon.agent.service import outputs, streams
from allotd.daemon.agent.service.faults import attempt, persist, survived
from allotd.daemon.agent.service.health import check_health, check_room
from allotd.daemon.agent.service.journal import Journal
from allotd.daemon.agent.service.plans import TaskSettings
from allotd.daemon.agent.service.staging import Stager
from allotd.daemon.agent.service.tasks import Tasks
from allotd.events import codec
from allotd.events.errors import (
    Conflict,
    Forbidden,
    Overloaded,
    Refusal,
    Unauthenticated,
    Unavailable,
)
from allotd.events.facts import (
    AGENT_ID_LABEL,
    AGENT_PROTOCOL,
    AGENT_VERSION_LABEL,
    AllocationEnded,
    NodeRegistered,
)
from allotd.events.quantities import WHOLE_GPU
from allotd.projections.views.assignments import Assignments, Output, OutputRead, StreamRequest
from allotd.projections.views.streams import Closed, Open

log = structlog.get_logger()

REFUSED_FILE = "refused.ndjson"

_PASSING = (Unreachable, Unavailable, Overloaded, Unauthenticated)
_CONNECTED = "connected"
_NO_WORD = "no word from the daemon; tasks go on"
_REFUSED = "the daemon refuses this agent, which stops its tasks and asks again"
_FIRST_BACKOFF_SECONDS = 0.1
_LONGEST_BACKOFF_SECONDS = 5.0
_MEMORY_CHECK_SECONDS = 1.0
_FULL_DISK_SECONDS = 1.0
_CHECKPOINT_SECONDS = 1.0
_TRIM_SECONDS = 60
_CHECK_SECONDS = 60
_TAILS_AT_ONCE = 64
# Measuring slows down on a machine with many processes, to stay within these parts of a core.
_MEMORY_CHECK_DUTY = 0.05
_SURVEY_DUTY = 0.005


class Settings(Struct, frozen=True):
    """`describe` gives the node as it is now. `survey` is the seconds between looks at the whole
    machine. `kept_output` is in bytes.
    """

    data: Path
    describe: Callable[[], NodeRegistered]
    users: Users
    tasks: TaskSettings
    survey: float
    kept_output: int
    finds_strays: bool
    health_check: str | None
    health_interval: float


async def run_agent(settings: Settings, client: Client, gpus: Gpus) -> None:
    """Until cancelled. Tasks go on running after that, for the next agent to pick up."""
    with closing(Journal(settings.data / "journal.db")) as journal:
        async with asyncio.TaskGroup() as group:
            await _Service(settings, client, gpus, journal, group).run()


class _Service:
    def __init__(
        self,
        settings: Settings,
        client: Client,
        gpus: Gpus,
        journal: Journal,
        group: asyncio.TaskGroup,
    ) -> None:
        self._settings = settings
        self._client = client
        self._gpus = gpus
        self._sensor = Sensor(gpus, 0, strays=settings.finds_strays)
        self._journal = journal
        self._group = group
        self._node = settings.tasks.node
        self._id = journal.agent_id()
        self._health_problem: str | None = None
        self._disk_problem: str | None = None
        self._spare_memory: int | None = None
        """The limit that was last set on the tasks that name no `memory`."""
        self._task_failed = asyncio.Event()
        self._cpus = discovery.find_cpus(settings.tasks.cgroup)
        self._agent = Agent(
            self._node,
            self._described().registration,
            settings.users,
            journal.load(),
            discovery.boot_id(),
            secrets.token_hex(6),
        )
        self._inbox: asyncio.Queue[Stimulus] = asyncio.Queue()
        self._tell = self._inbox.put_nowait
        self._tasks = Tasks(
            settings.data / "runs", settings.tasks, gpus, Stager(client), self._tell, group
        )
        self._booted = time.time() - time.clock_gettime(time.CLOCK_BOOTTIME)
        self._longest_backoff = _LONGEST_BACKOFF_SECONDS
        self._post_pauses = self._pauses()

    async def run(self) -> None:
        with closing(self._tasks):
            self._tasks.warm_up()
            with survived("tidying its folder"):
                self._tasks.tidy({run.key for run in self._agent.running.values()})
            self._carry_out([self._agent.recover()])
            # Strays and faults are known before the node registers, so that room is never offered.
            await attempt("checking its disk", self._check_disk())
            await attempt("the health check", self._check_health())
            await attempt("measuring", self._measure(whole=True))
            # Events from while no agent ran are reported in order, as times may only increase.
            self._handle(sorted(self._waiting(), key=lambda each: -getattr(each, "ago", 0)))
            self._group.create_task(self._poll())
            for doing, loop in {
                "measuring": self._keep_measuring,
                "checking its disk": self._keep_checking_disk,
                "the health check": self._keep_checking_health,
                "looking for checkpoints": self._keep_noticing_checkpoints,
                "trimming output": self._keep_trimming,
            }.items():
                self._group.create_task(persist(doing, loop))
            while True:
                self._handle([await self._inbox.get(), *self._waiting()])

    def _waiting(self) -> list[Stimulus]:
        return [self._inbox.get_nowait() for _ in range(self._inbox.qsize())]

    def _handle(self, stimuli: list[Stimulus]) -> None:
        now = self._booted + time.clock_gettime(time.CLOCK_BOOTTIME)
        steps = []
        for stimulus in stimuli:
            with survived(f"handling {type(stimulus).__name__}"):
                steps.append(self._agent.handle(stimulus, now))
        self._carry_out(steps)
        for stimulus in stimuli:
            if isinstance(stimulus, Exited):
                code, cause = stimulus.code, stimulus.message
                log.info("task ended", allocation=stimulus.id, exit_code=code, cause=cause)
                if code != 0 and stimulus.interrupted != "agent":
                    self._task_failed.set()
            for read in stimulus.reads if isinstance(stimulus, Assignments) else ():
                self._group.create_task(attempt("reading output", self._answer(read)))
            for request in stimulus.streams if isinstance(stimulus, Assignments) else ():
                self._group.create_task(attempt("serving a stream", self._serve(request)))

    def _carry_out(self, steps: list[Reaction]) -> None:
        self._journal.commit({key: value for step in steps for key, value in step.writes.items()})
        if self._journal.problem:
            self._note_disk(self._journal.problem)
        elif self._inbox.empty():
            self._tasks.ends_are_durable()
        for step in steps:
            for effect in step.effects:
                with survived(type(effect).__name__):
                    self._do(effect)

    def _do(self, effect: Effect) -> None:
        match effect:
            case Start() if self._journal.problem:
                # The next agent would not know of it, and would start it again.
                message = f"the node could not start it: {self._disk_problem}"
                self._tell(Exited(effect.run.id, None, message=message, node_fault=True))
            case Start():
                self._tasks.start(effect)
                log.info("task starting", allocation=effect.run.id, user=effect.user)
            case Watch():
                self._tasks.watch(effect.run)
            case Stop():
                self._tasks.stop(effect)
            case KillLargest():
                self._tasks.order(effect.run, folder.KILL_LARGEST)
            case SendSignal():
                self._tasks.send_signal(effect)
            case Discard():
                self._tasks.discard(effect.run)
            case Post():
                self._group.create_task(self._post(effect))
            case SetAside(event, detail):
                kept = self._settings.data / REFUSED_FILE
                about = {"type": event.type, "subject": event.subject, "kept_in": str(kept)}
                log.error("the daemon refused an event", cause=detail, **about)
                with suppress(OSError), kept.open("ab") as file:
                    file.write(codec.encode({**event.envelope(), "refusal": detail}) + b"\n")

    async def _poll(self) -> None:
        version, wait, pauses = "", 0.0, self._pauses()
        last_said = None
        while True:
            try:
                listing = await self._client.assignments(
                    self._node, version, wait=wait, agent=self._id
                )
            except Exception as error:
                if not version and isinstance(error, Unauthenticated | Forbidden):
                    raise
                news = _REFUSED if isinstance(error, Conflict) else _NO_WORD
                if news != last_said:
                    log.warning(news, cause=str(error))
                # Nothing is posted until the next list, so that is not waited for.
                last_said, wait = news, 0
                self._tell(Disconnected(replaced=isinstance(error, Conflict)))
                await asyncio.sleep(next(pauses))
                continue
            if last_said != _CONNECTED:
                log.info(_CONNECTED, node=self._node, url=self._client.transport.url)
            version, last_said, pauses = listing.version, _CONNECTED, self._pauses()
            self._longest_backoff = min(_LONGEST_BACKOFF_SECONDS, listing.interval)
            wait = listing.interval  # A daemon that holds it longer may have frozen.
            self._tell(listing)

    async def _post(self, post: Post) -> None:
        try:
            await self._post_tails(post)
            await self._client.post(post.events)
        except Exception as error:
            if isinstance(error, _PASSING) or not isinstance(error, Refusal):
                if not isinstance(error, _PASSING):
                    log.exception("the agent failed at posting, and tries again")
                await asyncio.sleep(next(self._post_pauses))
                self._tell(Undelivered())
                return
            self._tell(Refused(error.detail, error.index))
        else:
            self._tell(Delivered())
        self._post_pauses = self._pauses()

    async def _post_tails(self, post: Post) -> None:
        """They go ahead of the ends, so whoever sees that a task has ended can read its tail."""
        ids = [event.subject for event in post.events if isinstance(event.data, AllocationEnded)]
        for start in range(0, len(ids), _TAILS_AT_ONCE):
            runs = filter(None, map(self._agent.ended.get, ids[start : start + _TAILS_AT_ONCE]))
            if tails := outputs.tails({run.id: self._tasks.folder_of(run) for run in runs}):
                # An end must never be held up for the sake of its output.
                with suppress(Refusal):
                    path = route("nodes", self._node, "tails")
                    await self._client.transport.request("POST", path, body=codec.encode(tails))

    async def _serve(self, request: StreamRequest) -> None:
        id, path = request.allocation, route("nodes", self._node, "streams", request.id)
        # The caller is told by the daemon if this fails.
        with suppress(Refusal, OSError):
            async with Stream(await self._client.transport.connect(path)) as stream:
                asked = await stream.read()
                run = await self._once_started(id, stream)
                if run is None or not isinstance(asked, Open):
                    await stream.send(Closed(error=f"{id} is not running"))
                elif asked.port:
                    home = self._tasks.folder_of(run)
                    await streams.serve_port(stream, asked.port, self._tasks.supervisors[id], home)
                else:
                    await streams.serve_step(stream, asked, self._tasks.folder_of(run))

    async def _once_started(self, id: str, stream: Stream) -> Run | None:
        while (run := self._agent.run_of(id)) and not (run.end or stream.ended.is_set()):
            if id in self._tasks.supervisors:
                return run
            await asyncio.sleep(0.01)
        return None

    def _pauses(self) -> Iterator[float]:
        """Never so long that a daemon which has come back would think the node lost."""
        pause = _FIRST_BACKOFF_SECONDS
        while True:
            pause = min(pause * 2, self._longest_backoff)
            yield random.uniform(pause / 2, pause)

    async def _answer(self, read: OutputRead) -> None:
        run = self._agent.run_of(read.allocation)
        # A reader who gets no answer asks again.
        with suppress(Refusal, OSError):
            output = Output(b"", read.offset, ended=True)
            if run:
                output = await outputs.read_when_there(self._tasks.folder_of(run), run, read)
            await self._client.answer_read(self._node, read, output)

    async def _keep_measuring(self) -> None:
        pause = shortest = min(_MEMORY_CHECK_SECONDS, self._settings.survey)
        survey_due = time.monotonic() + self._settings.survey
        while True:
            await asyncio.sleep(pause)
            whole = time.monotonic() >= survey_due
            if whole or self._spare_memory or self._agent.spare_memory:
                cost = await self._measure(whole=whole)
                pause = max(shortest, cost / _MEMORY_CHECK_DUTY)
                if whole:
                    survey_due = time.monotonic() + max(self._settings.survey, cost / _SURVEY_DUTY)

    async def _measure(self, *, whole: bool) -> float:
        """Gives the CPU seconds that it took."""
        running = self._agent.running
        tasks = {pid: running[id] for id, pid in self._tasks.supervisors.items() if id in running}

        self._spare_memory = spare = self._agent.spare_memory

        def measure() -> tuple[Stimulus, float]:
            began, has_engine = time.thread_time(), self._settings.tasks.engine
            ids = {pid: self._tasks.container_of(run) for pid, run in tasks.items() if has_engine}
            containers = {pid: id for pid, id in ids.items() if id is not None}
            measured = self._sensor.measure(tasks, containers, whole=whole, spare=spare)
            cost = time.thread_time() - began
            self._tasks.limit_to_spare(tasks.values(), spare)
            return measured, cost

        if whole:
            for run in tasks.values():
                self._tasks.restore_limits(run)
            await attempt("looking at the GPUs", asyncio.to_thread(self._gpus.refresh))
            self._tell(self._described())
        measured, cost = await asyncio.to_thread(measure)
        self._tell(measured)
        return cost

    def _described(self) -> Described:
        found = self._settings.describe()
        self._sensor.devices = offered = found.capacity.gpu // WHOLE_GPU
        own = {AGENT_ID_LABEL: self._id, AGENT_VERSION_LABEL: str(AGENT_PROTOCOL)}
        registration = replace(
            found,
            labels=(found.labels or {}) | own,
            device_groups=self._gpus.groups(offered) or None,
            unhealthy_devices=tuple(n for n in self._gpus.problems if n < offered) or None,
            health_problem=self._disk_problem or self._health_problem,
        )
        return Described(registration, Cpus(self._cpus, tuple(d.cpus for d in self._gpus.devices)))

    async def _keep_noticing_checkpoints(self) -> None:
        while True:
            await asyncio.sleep(_CHECKPOINT_SECONDS)
            self._tasks.notice_checkpoints(r for r in self._agent.running.values() if r.started)

    async def _keep_checking_disk(self) -> None:
        while True:
            pause = self._settings.survey
            await asyncio.sleep(min(pause, _FULL_DISK_SECONDS) if self._disk_problem else pause)
            await self._check_disk()

    async def _check_disk(self) -> None:
        problem = await asyncio.to_thread(check_room, self._settings.data)
        self._journal.flush()
        self._note_disk(problem or self._journal.problem)

    def _note_disk(self, cause: str | None) -> None:
        if bool(cause) != bool(self._disk_problem):
            self._disk_problem = (
                cause and f"the agent can't write to {self._settings.data}: {cause}"
            )
            log.warning(self._disk_problem or "the agent's disk can be written again")
            self._tell(self._described())

    async def _check_health(self) -> None:
        if command := self._settings.health_check:
            problem = await check_health(
                command, max(self._settings.health_interval, _CHECK_SECONDS)
            )
            # Its words may hold a time or a count, and each change would be an event.
            if bool(problem) != bool(self._health_problem):
                log.warning(
                    "the health check fails" if problem else "the health check passes",
                    cause=problem,
                )
                self._health_problem = problem
                self._tell(self._described())

    async def _keep_checking_health(self) -> None:
        while self._settings.health_check:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._task_failed.wait(), self._settings.health_interval)
            self._task_failed.clear()
            await self._check_health()

    async def _keep_trimming(self) -> None:
        trimmed: list[str] = []
        while True:
            if (ended := list(self._agent.ended)) != trimmed:
                homes = [self._tasks.folder_of(run) for run in self._agent.ended.values()]
                await asyncio.to_thread(outputs.trim, homes, self._settings.kept_output)
                trimmed = ended
            await asyncio.sleep(_TRIM_SECONDS)
