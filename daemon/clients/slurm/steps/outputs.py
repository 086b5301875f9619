"""Merges what a step's tasks write, without mixing their lines."""

import asyncio
import os

from allotd.daemon.clients import stdio
from allotd.daemon.clients.slurm.messages import Failure
from allotd.daemon.clients.slurm.steps.tasks import File

_LONGEST_LINE = 2**16


class Sink:
    def __init__(self, descriptor: int) -> None:
        self._descriptor, self._lock = descriptor, asyncio.Lock()

    async def write(self, data: bytes) -> None:
        async with self._lock:
            await stdio.show(self._descriptor, data)


class Sinks:
    """srun's own output and error, and the files that it writes."""

    def __init__(self, *, appends: bool) -> None:
        self._flags = os.O_WRONLY | os.O_CREAT | (os.O_APPEND if appends else os.O_TRUNC)
        self._open: dict[str | int, Sink] = {1: Sink(1), 2: Sink(2)}

    def of(self, file: File | None, standard: int) -> Sink:
        if file is None or file.on_node:
            return self._open[standard]
        if file.path not in self._open:
            try:
                self._open[file.path] = Sink(os.open(file.path, self._flags, 0o666))
            except OSError as error:
                raise Failure(f"Could not open {file.path}: {error.strerror}") from None
        return self._open[file.path]


class Channel:
    """One task's output or error. With `by_line`, an unfinished line waits for its end."""

    def __init__(self, sink: Sink, label: bytes, *, by_line: bool) -> None:
        self._sink, self._label, self._by_line = sink, label, by_line or bool(label)
        self._rest = b""

    async def write(self, data: bytes) -> None:
        data = self._rest + data
        end = data.rfind(b"\n") + 1
        if not self._by_line or len(data) - end > _LONGEST_LINE:
            end = len(data)
        self._rest = data[end:]
        await self._pass_on(data[:end])

    async def flush(self) -> None:
        await self._pass_on(self._rest)

    async def _pass_on(self, data: bytes) -> None:
        if data and self._label:
            lines = data.removesuffix(b"\n").split(b"\n")
            data = b"".join(self._label + line + b"\n" for line in lines)
        if data:
            await self._sink.write(data)
