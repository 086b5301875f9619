"""The agent's end of a stream: it joins the caller to a step, or to a port of the task."""

import asyncio
import fcntl
import os
import socket
import termios
from collections.abc import Coroutine
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

from allotd.api.client.streams import DATA, ERROR, PIECE_BYTES, Stream
from allotd.daemon.agent.linux import ports
from allotd.daemon.agent.runs import control, folder
from allotd.daemon.agent.service import descriptors
from allotd.daemon.agent.supervisor.relays import END_OF_INPUT
from allotd.projections.views.streams import (
    STEP_IS_OVER,
    Abort,
    AnyMessage,
    Barrier,
    Closed,
    Eof,
    Open,
    Opened,
    Resize,
    Signal,
)


async def serve_port(stream: Stream, port: int, supervisor: int, home: Path) -> None:
    address = await asyncio.to_thread(ports.address_of, port, supervisor, home)
    if address is None:
        await stream.send(Closed(error=f"no process of the task listens on port {port}"))
        return
    try:
        reader, writer = await asyncio.open_connection(address, port, limit=PIECE_BYTES)
    except OSError as error:
        await stream.send(Closed(error=f"can't reach port {port}: {error.strerror}"))
        return
    try:
        await stream.send(Opened())
        await stream.join(reader, writer)
    finally:
        writer.close()


async def serve_step(stream: Stream, request: Open, home: Path) -> None:
    with ExitStack() as stack:
        try:
            step = stack.enter_context(_connect(request, home))
            answer, ends = await _receive(step)
        except OSError:
            answer, ends = None, []
        for descriptor in ends:
            stack.callback(os.close, descriptor)
            os.set_blocking(descriptor, False)
        if isinstance(answer, Opened):
            await stream.send(answer)
            is_relayed = answer.received is not None
            await _Bridge(stream, step, ends, is_relayed=is_relayed).run(request)
        else:
            gone = STEP_IS_OVER if request.resume else "the task is over"
            await stream.send(answer or Closed(error=gone))


def _connect(request: Open, home: Path) -> socket.socket:
    if request.resume:
        return control.connect(home, control.step_socket(request.step or ""))
    connection = control.connect(home, folder.SOCKET)
    control.send_large(connection, request)
    return connection


async def _receive(step: socket.socket) -> tuple[AnyMessage | None, list[int]]:
    await descriptors.readable(step.fileno())
    return control.receive_message(step)


class _Bridge:
    def __init__(
        self, stream: Stream, step: socket.socket, ends: list[int], *, is_relayed: bool
    ) -> None:
        self._stream, self._step, self._ends = stream, step, ends
        self._is_terminal = len(ends) == 1
        self._is_relayed = is_relayed
        """The step's parent stands between these pipes and the step, and has any terminal."""
        stream.on_control = self._control
        for descriptor in () if self._is_terminal else ends:
            with suppress(OSError):
                fcntl.fcntl(descriptor, fcntl.F_SETPIPE_SZ, PIECE_BYTES)

    async def run(self, request: Open) -> None:
        """Closing the socket to the step's parent is what tells it that the caller has gone."""
        if self._is_relayed:
            self._tell(Open(received=request.received))
        work: list[Coroutine[Any, Any, object]] = [self._finish(), self._stream.ended.wait()]
        tasks = [asyncio.create_task(each) for each in (self._feed(), *work)]
        try:
            await asyncio.wait(tasks[1:], return_when=asyncio.FIRST_COMPLETED)
            if self._stream.was_closed:
                self._tell(Closed())
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)

    async def _finish(self) -> None:
        async with asyncio.TaskGroup() as group:
            for descriptor, channel in zip(self._ends, (DATA, ERROR), strict=False):
                group.create_task(self._pass_on(descriptor, channel))
            while isinstance(last := (await _receive(self._step))[0], Barrier | Abort):
                await self._stream.send(last)
        await self._stream.send(last or Closed(error="the step was killed with its task"))
        await self._stream.ended.wait()

    async def _pass_on(self, descriptor: int, channel: bytes) -> None:
        while data := await descriptors.read(descriptor, PIECE_BYTES):
            await self._stream.write(data, channel)
            await asyncio.sleep(0)

    async def _feed(self) -> None:
        """What the step no longer reads is dropped."""
        stdin = self._ends[-1] if len(self._ends) != 2 else None
        while not isinstance(item := await self._stream.read(), Closed):
            data = item[1] if isinstance(item, tuple) else END_OF_INPUT * self._is_terminal
            if stdin is not None:
                with suppress(OSError):
                    await descriptors.write(stdin, data)
            if isinstance(item, Eof) and stdin is not None and not self._is_terminal:
                # The descriptor is closed later, so only its pipe is let go of now.
                os.dup2(self._ends[0], stdin, inheritable=False)
                stdin = None
                self._tell(item)

    def _control(self, message: Resize | Signal | Barrier) -> None:
        if isinstance(message, Barrier):
            with suppress(OSError):
                control.send_large(self._step, message)
        elif isinstance(message, Signal) or self._is_relayed:
            self._tell(message)
        elif self._is_terminal:
            with suppress(OSError, termios.error):
                termios.tcsetwinsize(self._ends[0], (message.rows, message.columns))

    def _tell(self, message: AnyMessage) -> None:
        with suppress(OSError):
            control.send(self._step, message)
