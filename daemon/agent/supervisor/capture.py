"""Takes in what a task writes: all of it into the run's folder, and a copy into the job's files."""

import os
from contextlib import ExitStack, suppress

from allotd.daemon.agent.runs.folder import OutputWriter
from allotd.daemon.agent.runs.pacing import Pace
from allotd.daemon.agent.supervisor.sandbox import Sandbox

_READ_BYTES = 2**16


class Capture:
    def __init__(self, sandbox: Sandbox, held: ExitStack) -> None:
        plan, self._held = sandbox.plan, held
        self._tasks_ends = held.enter_context(ExitStack())
        self._account, self._overwrite = sandbox.account, plan.overwrite
        self._kept = OutputWriter(sandbox.home, plan.output_limit)
        self._pace = Pace(sandbox.home, plan.output_limit) if plan.paced else None
        self.problem: str | None = None
        self.pipes: dict[int, tuple[str, int] | None] = {}
        """The ends to read, each with the path and the descriptor of its file."""
        self.stdout = self._pipe("output", plan.output)
        separate = plan.error not in (None, plan.output)
        self.stderr = self._pipe("error", plan.error) if separate else self.stdout

    def must_wait(self) -> bool:
        return self._pace is not None and self._pace.must_wait(self._kept.written)

    def close_tasks_ends(self) -> None:
        self._tasks_ends.close()

    def take(self, pipe: int) -> bool:
        """False at its end. A full disk loses output, but never stops the task."""
        data = os.read(pipe, _READ_BYTES)
        self._keep(data, self.pipes[pipe])
        return bool(data)

    def remark(self, line: str) -> None:
        """Add a line of the agent's own to the task's errors."""
        self._keep(line.encode(), [*self.pipes.values()][-1])

    def _keep(self, data: bytes, file: tuple[str, int] | None) -> None:
        self._kept.write(data)
        if file:
            try:
                with self._account.acting():
                    while data:
                        data = data[os.write(file[1], data) :]
            except OSError as error:
                self.problem = f"some output is missing from {file[0]}: {error.strerror}"

    def drain(self) -> None:
        for pipe in self.pipes:
            with suppress(BlockingIOError):
                while self.take(pipe):
                    pass

    def _pipe(self, field: str, path: str | None) -> int:
        ours, theirs = os.pipe()
        self._held.callback(os.close, ours)
        self._tasks_ends.callback(os.close, theirs)
        os.set_blocking(ours, False)
        # So that the task can open /dev/stdout again.
        os.fchown(theirs, self._account.uid, -1)
        self.pipes[ours] = None
        if path:
            file = self._account.open_output(path, field, overwrite=self._overwrite)
            self.pipes[ours] = path, file
            self._held.callback(_close, file)
        return theirs


def _close(file: int) -> None:
    """A network file system may report a failed write only now, which must not lose the result."""
    with suppress(OSError):
        os.close(file)
