"""Runs a step's tasks, passes on their input, output and signals, and gathers their exit codes."""

import asyncio
import os
import resource
import signal
from collections.abc import Coroutine
from contextlib import suppress
from typing import Any

from msgspec.structs import replace

from allotd.api.client import Client
from allotd.api.client.client import NotEntered
from allotd.api.client.streams import DATA, ERROR
from allotd.daemon.clients import stdio
from allotd.daemon.clients.slurm.messages import Failure, tell
from allotd.daemon.clients.slurm.steps.links import Link
from allotd.daemon.clients.slurm.steps.mpi import Barriers
from allotd.daemon.clients.slurm.steps.outputs import Channel, Sinks
from allotd.daemon.clients.slurm.steps.tasks import File, Task
from allotd.daemon.clients.slurm.submitting.request import GRACE_SECONDS
from allotd.events.errors import Invalid, Refusal
from allotd.events.signal_names import SignalName
from allotd.events.slurm import values
from allotd.events.slurm.options import Options
from allotd.projections.views.streams import Abort, Barrier, Closed, Open, Signal

_OPENED_AT_ONCE = 32
_NOT_FOUND, _NOT_RUNNABLE = 127, 126
_ERRNOS = {_NOT_FOUND: 2, _NOT_RUNNABLE: 13}
"""Slurm exits with the error's number where a shell has a code of its own."""


class Running:
    """`request` has what all the tasks share."""

    def __init__(self, client: Client, options: Options, request: Open, tasks: list[Task]) -> None:
        self._client, self._options, self._tasks = client, options, tasks
        self._appends = bool(options.get("open-mode", values.appends))
        self._patience = options.get("wait", values.count)
        self._limit = options.get("time", values.time_limit)
        self._terminal = "pty" in options and os.isatty(0)
        self._sinks = Sinks(appends=self._appends)
        self._emptied: set[tuple[str, str | None]] = set()
        self._channels = {task.rank: self._channels_of(task) for task in tasks}
        self._links = {t.rank: Link(client, t.allocation, self._open(request, t)) for t in tasks}
        self._ends: dict[int, Closed] = {}
        self._barriers, self._abort = Barriers(len(tasks)), Closed()
        self._background: set[asyncio.Task[None]] = set()
        self._interrupted = False

    async def run(self) -> list[Closed]:
        """Returns how each task ended. Those that an abort ended have its code."""
        _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
        self._handle_signals()
        try:
            with stdio.raw_terminal(enabled=self._terminal):
                await self._start()
                self._pass_input()
                started = (task for task in self._tasks if task.rank not in self._ends)
                await asyncio.gather(*map(self._attend, started))
        finally:
            await asyncio.gather(*(link.close() for link in self._links.values()))
        code = self._abort.code
        return [
            replace(end, code=code, signal=None) if code else end for end in self._ends.values()
        ]

    def _open(self, request: Open, task: Task) -> Open:
        def on_node(file: File | None) -> str | None:
            return file.path if file and file.on_node else None

        request = replace(request, env=task.env, devices=task.gpus, inherit=False)
        request = replace(request, rank=request.rank and replace(request.rank, rank=task.rank))
        if self._terminal and task.rank == 0:
            return replace(request, terminal=stdio.window_size())
        # Tasks that share a file on their node leave it to the first to empty it.
        output, error = on_node(task.output), on_node(task.error)
        first = self._emptied.isdisjoint((task.node, path) for path in (output, error) if path)
        self._emptied |= {(task.node, output), (task.node, error)}
        return replace(request, output=output, error=error, overwrite=first and not self._appends)

    def _channels_of(self, task: Task) -> dict[bytes, Channel]:
        width, options = len(str(len(self._tasks) - 1)), self._options
        label = f"{task.rank:{width}}: ".encode() if "label" in options else b""
        by_line = len(self._tasks) > 1 and not ("unbuffered" in options or self._terminal)
        files = {DATA: (task.output, 1), ERROR: (task.error, 2)}
        if self._terminal and task.rank:
            return {}
        return {k: Channel(self._sinks.of(*at), label, by_line=by_line) for k, at in files.items()}

    async def _start(self) -> None:
        turns = asyncio.Semaphore(_OPENED_AT_ONCE)

        async def start(task: Task) -> None:
            try:
                async with turns:
                    await self._links[task.rank].open()
            except NotEntered as error:
                if error.code is None:
                    raise Failure(f"Task launch failed on node {task.node}: {error}") from None
                await self._links[task.rank].close()
                self._ended(task, Closed(_ERRNOS.get(error.code, error.code), error.detail))

        for is_first in (True, False):
            wave = (start(task) for task in self._tasks if (task.local == 0) == is_first)
            for outcome in await asyncio.gather(*wave, return_exceptions=True):
                if outcome:
                    raise outcome
        if isinstance(self._limit, int):
            self._later(self._limit, "TERM", "the step has reached its time limit")
            self._later(self._limit + GRACE_SECONDS, "KILL")

    def _pass_input(self) -> None:
        source = self._options.values.get("input", "0" if self._terminal else "all")
        readers = [link for rank, link in self._links.items() if source in ("all", str(rank))]
        if not (source in ("all", "none") or source.isdecimal()):
            os.dup2(os.open(source, os.O_RDONLY), 0)
            readers = list(self._links.values())

        async def broadcast(data: bytes) -> None:
            await asyncio.gather(*(link.write(data) for link in readers))

        for link in set(self._links.values()).difference(readers):
            self._soon(link.write(b""))
        if readers:
            # In the background of a shell, reading its terminal would stop this process.
            signal.signal(signal.SIGTTIN, signal.SIG_IGN)
            stdio.pass_input(broadcast)

    async def _attend(self, task: Task) -> None:
        link, channels = self._links[task.rank], self._channels[task.rank]
        while not isinstance(item := await link.read(), Closed):
            if isinstance(item, Barrier):
                self._arrive(task, item)
            elif isinstance(item, Abort):
                self._end_program(f"{task.node}: task {task.rank} aborted the program", item.code)
            elif channels:
                await channels[item[0]].write(item[1])
        for channel in channels.values():
            await channel.flush()
        await link.close()
        self._ended(task, item)

    def _arrive(self, task: Task, barrier: Barrier) -> None:
        try:
            ranks, merged = self._barriers.arrive(task.rank, barrier)
        except Invalid as error:
            self._end_program(error.detail, 1)
            return
        for rank in ranks:
            self._soon(self._links[rank].send(merged))
        self._check_barrier()

    def _check_barrier(self) -> None:
        if self._barriers.waiting and (gone := self._ends.keys() - self._barriers.waiting):
            code = self._ends[min(gone)].code or 1
            self._end_program(
                f"task {min(gone)} has ended, and the others wait for it in MPI", code
            )

    def _end_program(self, cause: str, code: int) -> None:
        if self._abort.code is None and not self._interrupted:
            tell(f"error: {cause}")
            self._abort, self._interrupted = Closed(code % 256 or 1), True
            self._signal("KILL")

    def _ended(self, task: Task, closed: Closed) -> None:
        lost = Closed(128 + signal.SIGKILL, signal=int(signal.SIGKILL))
        end = self._ends[task.rank] = lost if closed.code is None else closed
        if (code := end.code) and not self._interrupted:
            how = (
                signal.strsignal(closed.signal)
                if closed.signal
                else f"Exited with exit code {code}"
            )
            how = closed.error or ("Out Of Memory" if closed.out_of_memory else how)
            tell(f"error: {task.node}: task {task.rank}: {how}")
        self._check_barrier()
        # The others would wait for ever for one that is lost.
        kills = self._options.values.get("kill-on-bad-exit", "0") != "0"
        if (code and kills) or closed.code is None:
            self._interrupted = True
            self._signal("KILL")
        if self._patience and len(self._ends) == 1:
            self._later(self._patience, "KILL", f"First task exited {self._patience}s ago")

    def _handle_signals(self) -> None:
        loop = asyncio.get_running_loop()
        for number in (signal.SIGUSR1, signal.SIGUSR2, signal.SIGALRM):
            loop.add_signal_handler(number, self._signal, number.name)
        for number in (signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT):
            loop.add_signal_handler(number, lambda: self._soon(self._terminate()))
        if signal.getsignal(signal.SIGINT) != signal.SIG_IGN:
            loop.add_signal_handler(signal.SIGINT, self._interrupt)
        if self._terminal:
            resize = self._links[0].send
            loop.add_signal_handler(
                signal.SIGWINCH, lambda: self._soon(resize(stdio.window_size()))
            )

    def _interrupt(self) -> None:
        if not self._interrupted:
            tell("sending Ctrl-C to the step; another ends it")
        self._signal("KILL" if self._interrupted else "INT")
        self._interrupted = True

    async def _terminate(self) -> None:
        """If the whole job is stopping, the tasks have had their own signal, and have its grace."""
        with suppress(ConnectionError, Refusal):
            if (await self._client.allocation(self._tasks[0].allocation)).status != "running":
                return
        self._interrupted = True
        self._signal("KILL")

    def _signal(self, name: str) -> None:
        message = Signal(SignalName.of(name))
        for rank in self._links.keys() - self._ends.keys():
            self._soon(self._links[rank].send(message))

    def _later(self, seconds: float, name: str, cause: str = "") -> None:
        def act() -> None:
            if cause:
                tell(f"error: {cause}")
            self._signal(name)

        asyncio.get_running_loop().call_later(seconds, act)

    def _soon(self, work: Coroutine[Any, Any, None]) -> None:
        self._background.add(task := asyncio.create_task(work))
        task.add_done_callback(self._background.discard)
