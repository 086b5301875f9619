"""The agent's side of its tasks' supervisors: starting, watching and stopping them."""

import asyncio
import os
import shutil
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from io import FileIO
from pathlib import Path

import msgspec
import psutil

from allotd.daemon.agent import cgroups, containers, folder
from allotd.daemon.agent.messages import Exited, Run, Start, Started, Stimulus, Stop, Vanished
from allotd.daemon.agent.plans import TaskSettings, make_plan

_SPARE = "spare"


class Tasks:
    """What happens to them is passed to `tell`."""

    def __init__(
        self,
        runs: Path,
        settings: TaskSettings,
        tell: Callable[[Stimulus], None],
        group: asyncio.TaskGroup,
    ) -> None:
        self._runs = runs
        self._settings = settings
        self._tell = tell
        self._group = group
        self._spare: subprocess.Popen[bytes] | None = None
        self.supervisors: dict[str, int] = {}
        """The process id of each started task's supervisor, to measure by and never to signal."""

    def folder_of(self, run: Run) -> Path:
        return self._runs / run.key

    def keep_a_spare(self) -> None:
        """Start a supervisor in advance, as Python's start-up is the slowest step of a launch."""
        with suppress(OSError):
            self._spare = self._spare or self._spawn()

    def close(self) -> None:
        if self._spare:
            self._spare.communicate()

    def start(self, start: Start) -> None:
        run, spec = start.run, start.assignment.spec
        if spec and spec.image and not self._settings.engine:
            self._tell(Exited(run.id, None, message="this node has neither podman nor docker"))
            return
        spare, self._spare = self._spare, None
        try:
            supervisor = spare if spare and spare.poll() is None else self._spawn()
            (self._runs / _SPARE).rename(self.folder_of(run))
            assert supervisor.stdin is not None
            with supervisor.stdin as pipe:
                pipe.write(msgspec.json.encode(make_plan(start, self._settings)))
        except OSError as error:
            message = f"the node could not start it: {error}"
            self._tell(Exited(run.id, None, message=message, node_fault=True))
        else:
            self._group.create_task(self._follow(run, supervisor))

    def watch(self, run: Run) -> None:
        self._group.create_task(self._follow(run, None))

    def stop(self, stop: Stop) -> None:
        # If nothing reads the FIFO the supervisor has gone, and `_follow` says so.
        with suppress(OSError):
            fifo = os.open(self.folder_of(stop.run) / folder.CONTROL, os.O_WRONLY | os.O_NONBLOCK)
            with os.fdopen(fifo, "wb", buffering=0) as control:
                control.write(folder.KILL if stop.kill else folder.STOP)

    def discard(self, run: Run) -> None:
        shutil.rmtree(self.folder_of(run), ignore_errors=True)

    def _spawn(self) -> subprocess.Popen[bytes]:
        home = self._runs / _SPARE
        shutil.rmtree(home, ignore_errors=True)
        home.mkdir(0o700, parents=True)
        fifos = []
        try:
            # It inherits the FIFOs open, so there is no moment when it runs but looks dead.
            for name in (folder.ALIVE, folder.CONTROL):
                os.mkfifo(home / name, 0o600)
                fifos.append(os.open(home / name, os.O_RDWR))
            with (home / "supervisor.log").open("wb") as log:
                return subprocess.Popen(
                    [sys.executable, "-Pm", f"{__package__}.supervisor", *map(str, fifos)],
                    cwd=home,
                    env={k: v for k, v in os.environ.items() if not k.startswith("ALLOTD_")},
                    stdin=subprocess.PIPE,
                    stdout=log,
                    stderr=log,
                    pass_fds=fifos,
                    start_new_session=True,
                )
        finally:
            for fifo in fifos:
                os.close(fifo)

    async def _follow(self, run: Run, child: subprocess.Popen[bytes] | None) -> None:
        home = self.folder_of(run)
        with suppress(FileNotFoundError), _open_fifo(home / folder.ALIVE) as alive:
            self._notice_start(run)
            while (news := alive.read(16)) != b"":
                if news:
                    self._notice_start(run)
                    self.keep_a_spare()
                await _readable(alive.fileno())
        self._notice_start(run)
        self.supervisors.pop(run.id, None)
        if result := folder.read(home / folder.RESULT, folder.Result):
            how = result.interrupted, result.message, result.node_fault
            self._tell(Exited(run.id, result.code, _ago(result.time), *how))
        elif (home / folder.BEGAN).exists():
            await asyncio.to_thread(self._kill_orphans, run)
            self._tell(Vanished(run.id))
        elif child:
            message = f"its supervisor failed; see {home / 'supervisor.log'}"
            self._tell(Exited(run.id, None, message=message, node_fault=True))
        else:
            self._tell(Vanished(run.id, began=False))
        if child:
            await asyncio.to_thread(child.wait)

    def _notice_start(self, run: Run) -> None:
        if run.id in self.supervisors:
            return
        if start := folder.read(self.folder_of(run) / folder.STARTED, folder.Start):
            self.supervisors[run.id] = start.supervisor
            self._tell(Started(run.id, _ago(start.time), start.message))

    def _kill_orphans(self, run: Run) -> None:
        """They are known by a variable that only this run has, not by any process id."""
        settings = self._settings
        if settings.cgroup:
            cgroups.kill(settings.cgroup / run.key)
        if (env_file := self.folder_of(run) / "env").exists() and settings.engine:
            containers.remove(settings.engine, containers.name_of(run.key))
            env_file.unlink()
        killed: set[psutil.Process] = set()
        while (
            orphans := {each for each in psutil.process_iter() if run_of(each) == run.key} - killed
        ):
            killed |= orphans
            for orphan in orphans:
                with suppress(psutil.Error):
                    orphan.kill()
        if settings.cgroup:
            cgroups.remove(settings.cgroup / run.key)


def run_of(process: psutil.Process) -> str | None:
    with suppress(psutil.Error):
        return process.environ().get(folder.RUN_VARIABLE)
    return None


def _ago(wall_time: float) -> float:
    return max(time.time() - wall_time, 0)


def _open_fifo(path: Path) -> FileIO:
    return FileIO(os.open(path, os.O_RDONLY | os.O_NONBLOCK))


async def _readable(descriptor: int) -> None:
    loop, ready = asyncio.get_running_loop(), asyncio.Event()
    loop.add_reader(descriptor, ready.set)
    try:
        await ready.wait()
    finally:
        loop.remove_reader(descriptor)
