"""The agent's side of its tasks' supervisors: starting, watching and stopping them."""

import asyncio
import os
import shutil
import socket
import time
from collections.abc import Callable, Collection, Iterable
from contextlib import ExitStack, suppress
from functools import partial
from io import FileIO
from pathlib import Path

import structlog
from msgspec.structs import astuple

from allotd.daemon.agent.core.memory import promised
from allotd.daemon.agent.core.messages import (
    Exited,
    Run,
    Saved,
    SendSignal,
    Start,
    Started,
    Stimulus,
    Stop,
    Vanished,
)
from allotd.daemon.agent.hardware.gpus import Gpus
from allotd.daemon.agent.linux import cgroups, orphans
from allotd.daemon.agent.runs import control, folder
from allotd.daemon.agent.runs.reports import FIFO_BYTES, Reports
from allotd.daemon.agent.service.descriptors import readable
from allotd.daemon.agent.service.faults import persist, survived
from allotd.daemon.agent.service.plans import TaskSettings, make_plan, scratch_of
from allotd.daemon.agent.service.pool import Pool
from allotd.daemon.agent.service.staging import Stager
from allotd.daemon.agent.supervisor import containers, scratch
from allotd.events.errors import Refusal

log = structlog.get_logger()

_KILL_AGAIN_SECONDS = 0.05
_LONGEST_KILL_PAUSE_SECONDS = 5


class Tasks:
    """The node's running tasks. Each thing that happens to one is passed to `tell`."""

    def __init__(
        self,
        runs: Path,
        settings: TaskSettings,
        gpus: Gpus,
        stager: Stager,
        tell: Callable[[Stimulus], None],
        group: asyncio.TaskGroup,
    ) -> None:
        self._runs = runs
        self._settings = settings
        self._gpus = gpus
        self._stager = stager
        self._tell = tell
        self._group = group
        self._pool = Pool()
        self._connections: dict[str, socket.socket] = {}
        self._finished: list[socket.socket] = []
        self._staging: dict[str, asyncio.Task[None]] = {}
        self.supervisors: dict[str, int] = {}
        """The process id of each started task's supervisor, to measure by and never to signal."""

    def folder_of(self, run: Run) -> Path:
        return self._runs / run.key

    def container_of(self, run: Run) -> str | None:
        """The engine's id for it, which is in the name of its cgroup. Empty until it has one."""
        with suppress(OSError):
            return (self.folder_of(run) / folder.CONTAINER_ID).read_text().strip()
        return "" if (self.folder_of(run) / "env").exists() else None

    def restore_limits(self, run: Run) -> None:
        if (parent := self._settings.cgroup) and (parent / run.key).exists():
            size = run.resources.numbers.get("cpu", 0), run.resources.get("memory", 0)
            cgroups.restore(parent / run.key, *size, run.cpus, as_one=not run.slurm)

    def limit_to_spare(self, runs: Iterable[Run], spare: int | None) -> None:
        """It may block. The kernel holds each to `spare`, and the agent checks their sum."""
        if parent := self._settings.cgroup:
            for run in runs:
                if not promised(run):
                    cgroups.limit_memory(parent / run.key, spare)

    def tidy(self, running: Collection[str]) -> None:
        """Delete the inputs that earlier agents left in the folders of all but these keys."""
        for home in self._runs.glob("*"):
            if home.name not in running:
                folder.drop_inputs(home)

    def warm_up(self) -> None:
        self._pool.warm_up()

    def close(self) -> None:
        for connection in (*self._connections.values(), *self._finished):
            connection.close()
        self._pool.close()

    def ends_are_durable(self) -> None:
        """Call it once all that was told is in the journal. Their supervisors may then go on."""
        while self._finished:
            self._pool.put_back(self._finished.pop())

    def start(self, start: Start) -> None:
        run, spec = start.run, start.assignment.spec
        if spec and spec.image and not self._settings.engine:
            self._tell(Exited(run.id, None, message="this node has neither podman nor docker"))
        elif spec and (spec.token or spec.attachments):
            self._staging[run.id] = self._group.create_task(self._stage(start))
        else:
            self._launch(start, {}, {})

    def watch(self, run: Run, *, launched: bool = False) -> None:
        follow = partial(self._follow, run, launched=launched)
        self._group.create_task(persist(f"following {run.id}", follow))

    def stop(self, stop: Stop) -> None:
        if staging := self._staging.pop(stop.run.id, None):
            staging.cancel()
            self._tell(Exited(stop.run.id, None, interrupted="agent"))
            return
        if stop.cause and stop.run.slurm:
            with suppress(OSError):
                folder.write(self.folder_of(stop.run) / folder.CAUSE, stop.cause)
        self.order(
            stop.run, folder.KILL if stop.kill else folder.WARN if stop.warn else folder.STOP
        )

    def order(self, run: Run, order: bytes) -> None:
        # If nothing reads the FIFO the supervisor has gone, and `_follow` says so.
        with suppress(OSError):
            fifo = os.open(self.folder_of(run) / folder.CONTROL, os.O_WRONLY | os.O_NONBLOCK)
            with os.fdopen(fifo, "wb", buffering=0) as stops:
                stops.write(order)

    def send_signal(self, effect: SendSignal) -> None:
        try:
            with control.connect(self.folder_of(effect.run), folder.SOCKET) as connection:
                control.send(connection, effect.order)
        except OSError as error:
            log.warning("a signal was not delivered", allocation=effect.run.id, cause=str(error))

    def notice_checkpoints(self, runs: Iterable[Run]) -> None:
        for run in runs:
            if made := scratch.take_checkpoint(scratch_of(run, self._settings)):
                self._tell(Saved(run.id, _ago(made)))

    def discard(self, run: Run) -> None:
        shutil.rmtree(self.folder_of(run), ignore_errors=True)

    async def _stage(self, start: Start) -> None:
        run = start.run
        try:
            self.folder_of(run).mkdir(0o700, parents=True)
            files, env = await self._stager.stage(start.assignment, self.folder_of(run))
        except BaseException as error:
            self.discard(run)
            if not isinstance(error, Exception):
                raise
            message = f"its attachments or its token could not be had: {error}"
            node_fault = not isinstance(error, Refusal)
            self._tell(Exited(run.id, None, message=message, node_fault=node_fault))
        else:
            self._launch(start, files, env)
        finally:
            self._staging.pop(run.id, None)

    def _launch(self, start: Start, files: dict[str, str], env: dict[str, str]) -> None:
        run, home = start.run, self.folder_of(start.run)
        try:
            with ExitStack() as stack:
                home.mkdir(0o700, parents=True, exist_ok=True)
                plan = make_plan(start, self._settings, self._gpus, files, env)
                descriptors = [stack.enter_context(control.in_memory_file(plan))]
                # The FIFOs travel open, so there is no moment when it runs but looks dead.
                for name in (folder.ALIVE, folder.CONTROL):
                    os.mkfifo(home / name, 0o600)
                    descriptors.append(os.open(home / name, os.O_RDWR))
                    stack.callback(os.close, descriptors[-1])
                self._connections[run.key] = self._pool.hand_over(bytes(home), descriptors)
        except Exception as error:
            folder.drop_inputs(home)
            message = f"the node could not start it: {error}"
            self._tell(Exited(run.id, None, message=message, node_fault=True))
        else:
            self.watch(run, launched=True)

    async def _follow(self, run: Run, *, launched: bool) -> None:
        home = self.folder_of(run)
        reports, supervisor_is_held = Reports(home), False
        with suppress(FileNotFoundError), _open_fifo(home / folder.ALIVE) as alive:
            adopting = not launched
            while (news := alive.read(FIFO_BYTES)) != b"":
                if supervisor_is_held := reports.hear(news or b""):
                    break
                if news or adopting:
                    self._notice_start(run, reports)
                    adopting = False
                await readable(alive.fileno())
        self._notice_start(run, reports)
        self.supervisors.pop(run.id, None)
        result = reports.result()
        if connection := self._connections.pop(run.key, None):
            is_free = result and not supervisor_is_held
            self._finished.append(connection) if is_free else connection.close()
        if result:
            folder.drop_inputs(home)
            self._tell(Exited(run.id, result.code, _ago(result.time), *astuple(result)[2:]))
            return
        began = run.started or any((home / n).exists() for n in (folder.BEGAN, folder.STARTED))
        await self._clear_away(run)
        if began or not launched:
            self._tell(Vanished(run.id, began))
        else:
            message = f"its supervisor failed; see {home / 'supervisor.log'}"
            self._tell(Exited(run.id, None, message=message, node_fault=True))

    def _notice_start(self, run: Run, reports: Reports) -> None:
        if run.id in self.supervisors or (start := reports.start()) is None:
            return
        self.supervisors[run.id] = start.supervisor
        self._tell(Started(run.id, _ago(start.time), start.message))

    async def _clear_away(self, run: Run) -> None:
        """Do what its supervisor did not. It returns only once all of the task is dead."""
        settings, pause = self._settings, _KILL_AGAIN_SECONDS
        if settings.cgroup:
            with survived(f"killing the cgroup of {run.id}"):
                cgroups.kill(settings.cgroup / run.key)
        if settings.engine and self.container_of(run) is not None:
            await asyncio.to_thread(containers.remove, settings.engine, containers.name_of(run.key))
        if settings.engine:
            await asyncio.to_thread(containers.remove_steps, settings.engine, self.folder_of(run))
        while await asyncio.to_thread(orphans.kill, run.key):
            await asyncio.sleep(pause)
            pause = min(pause * 2, _LONGEST_KILL_PAUSE_SECONDS)
        if settings.cgroup:
            cgroups.remove(settings.cgroup / run.key)
        folder.drop_inputs(self.folder_of(run))
        with survived(f"deleting the files of {run.id}"):
            await asyncio.to_thread(scratch.remove, scratch_of(run, settings))


def _ago(wall_time: float) -> float:
    return max(time.time() - wall_time, 0)


def _open_fifo(path: Path) -> FileIO:
    return FileIO(os.open(path, os.O_RDONLY | os.O_NONBLOCK))
