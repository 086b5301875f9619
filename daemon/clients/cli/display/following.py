"""Following a job: why it waits, and what its tasks write."""

import asyncio
import math
import time
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import TypeVar

from allotd.api.client import Client, Unreachable
from allotd.daemon.clients.cli.display.output import note
from allotd.daemon.clients.cli.display.printer import Printer
from allotd.daemon.clients.cli.display.reasons import details_of, how_it_failed
from allotd.daemon.clients.cli.errors import Failure
from allotd.events.errors import NotFound, Overloaded, Unavailable
from allotd.projections.state.lifecycles import ACTIVE, FINISHED
from allotd.projections.views import AllocationView, JobView
from allotd.projections.views.assignments import Output

T = TypeVar("T")

_FIRST_PAUSE_SECONDS = 0.01
_LONGEST_PAUSE_SECONDS = 1.0
_QUIET_SECONDS = 0.3
_EXPLAIN_SECONDS = 10
_OUTPUT_WAIT_SECONDS = 20
_STREAMS = 200


def label_of(job: JobView, allocation: AllocationView) -> str | None:
    if job.counts.total == 1:
        return None
    return f"{allocation.task}.{allocation.index}" if len(job.tasks) > 1 else str(allocation.index)


async def tasks_of(client: Client, job: str, index: int | None = None) -> list[AllocationView]:
    """A job's allocations, with each task's attempts in order."""
    found = [each async for each in client.allocations(job=job) if index in (None, each.index)]
    return sorted(found, key=_attempt_order)


def _attempt_order(allocation: AllocationView) -> tuple[str, int, float]:
    began = allocation.started or allocation.ended
    return allocation.task or "", allocation.index or 0, began.timestamp() if began else math.inf


class Follower:
    """It outlasts a daemon's restart, as the job does.

    With `paces` it is the reader for which `paced` tasks wait, and is owed all their output.
    """

    def __init__(
        self, client: Client, job: str, index: int | None = None, *, paces: bool = False
    ) -> None:
        self._client = client
        self._job = job
        self._index = index
        self._paces = paces
        self._printing = ThreadPoolExecutor(1)
        self._with_gaps: set[str] = set()
        self._cut_short: set[str] = set()
        self._streams = asyncio.Semaphore(_STREAMS)
        self._changed = asyncio.Event()
        self._said: set[str] = set()
        self._explain_at = time.monotonic() + _QUIET_SECONDS
        self._explained: tuple[str | None, int] | None = None
        self._out_of_touch = False
        self.allocations: dict[str, AllocationView] = {}

    async def follow(self) -> JobView:
        """Gives the job, once it has finished and all its output is shown."""
        try:
            return await self._follow()
        except ExceptionGroup as group:
            raise group.exceptions[0] from None

    async def started(self) -> AllocationView | None:
        """Its first task, once that runs or has ended. None if the job ends without one."""
        pause = _FIRST_PAUSE_SECONDS
        while True:
            job = await self._patiently(lambda: self._client.job(self._job))
            tasks = await self._patiently(lambda: tasks_of(self._client, self._job))
            if (tasks and tasks[-1].status not in ("placed", "starting")) or job.status in FINISHED:
                return tasks[-1] if tasks else None
            if not tasks:
                await self._patiently(self._explain)
            pause = await self._rest(pause)

    async def finished(self) -> JobView:
        pause = _FIRST_PAUSE_SECONDS
        while (job := await self._patiently(lambda: self._client.job(self._job))).finished is None:
            pause = await self._rest(pause)
        return job

    def check_output_is_whole(self) -> None:
        """An attempt that was lost with its node is not the job's result, so its end may lack."""
        succeeded = (id for id in self._cut_short if self.allocations[id].status == "succeeded")
        if partial := self._with_gaps.union(succeeded):
            hint = "`--output FILE` keeps all of a task's output, on its node."
            raise Failure(f"some output of {min(partial)} is missing here", hint)

    def tell_failures(self) -> None:
        for allocation in self.allocations.values():
            if allocation.status == "failed":
                self._tell_failure(allocation)

    async def _follow(self) -> JobView:
        pause = _FIRST_PAUSE_SECONDS
        async with asyncio.TaskGroup() as group:
            while True:
                job = await self._patiently(lambda: self._client.job(self._job))
                tasks = await self._patiently(
                    lambda: tasks_of(self._client, self._job, self._index)
                )
                for allocation in tasks:
                    if allocation.id not in self.allocations:
                        group.create_task(self._stream(allocation, label_of(job, allocation)))
                    self.allocations[allocation.id] = allocation
                    self._remark_on(allocation, job)
                if job.status in FINISHED:
                    return job
                if job.counts.waiting and not job.counts.active:
                    await self._patiently(self._explain)
                pause = await self._rest(pause)

    async def _rest(self, pause: float) -> float:
        try:
            await asyncio.wait_for(self._changed.wait(), pause)
        except TimeoutError:
            return min(pause * 1.5, _LONGEST_PAUSE_SECONDS)
        self._changed.clear()
        return _FIRST_PAUSE_SECONDS

    async def _explain(self) -> None:
        if time.monotonic() >= self._explain_at:
            why = await self._client.why(self._job)
            # The numbers in a message change all the time on a busy cluster, so they alone do not
            # print it again.
            wait = why.reason, len(self.allocations)
            if why.reason and wait != self._explained:
                details = await details_of(why, self._client)
                note(f"allotd: {self._job} waits ({why.reason}): {why.message}")
                for name, detail in details.items():
                    note(f"  {name}: {detail}")
                self._explained = wait
            if why.reason:
                self._explain_at = time.monotonic() + _EXPLAIN_SECONDS

    def _remark_on(self, allocation: AllocationView, job: JobView) -> None:
        if allocation.evicted:
            self._say_once(f"{allocation.id} was evicted to make room for {allocation.evicted.by}")
        elif allocation.cause == "time_limit" and job.status not in FINISHED:
            self._say_once(f"{allocation.id} reached its time limit")
        elif allocation.status == "lost":
            self._say_once(f"{allocation.id} was lost with its node, {allocation.node}")
        elif allocation.status == "failed":
            # The caller reports a failure that ends the job, after all output.
            if 0 < job.failures <= job.retries or job.on_failure == "continue":
                self._tell_failure(allocation)
        elif allocation.message and job.status not in ("failed", "cancelled"):
            self._say_once(f"{allocation.id}: {allocation.message}")

    def _tell_failure(self, allocation: AllocationView) -> None:
        self._say_once(f"{allocation.id} {how_it_failed(allocation)}")

    def _say_once(self, message: str) -> None:
        if message not in self._said:
            self._said.add(message)
            note(f"allotd: {message}")

    async def _stream(self, allocation: AllocationView, label: str | None) -> None:
        id, printer = allocation.id, Printer(label)
        ended = last_try = False
        async with self._streams:
            while not ended:
                try:
                    output = await self._client.output(
                        id, printer.offset, wait=_OUTPUT_WAIT_SECONDS, paces=self._paces
                    )
                except (Unreachable, Unavailable, Overloaded, NotFound) as error:
                    if last_try:
                        note(f"allotd: the rest of the output of {id} is out of reach: {error}")
                        self._cut_short.add(id)
                        break
                    last_try = await self._is_over(id)
                    await asyncio.sleep(_LONGEST_PAUSE_SECONDS)
                else:
                    if self._paces and output.offset > printer.offset:
                        self._with_gaps.add(id)
                    await self._print(id, printer, output)
                    ended = output.ended
        await asyncio.wrap_future(self._printing.submit(printer.finish_line))
        if printer.has_gap:
            self._with_gaps.add(id)
        self._changed.set()

    async def _print(self, id: str, printer: Printer, output: Output) -> None:
        """While a pager holds it up, the task's node is told that its reader is still there."""
        work = asyncio.wrap_future(self._printing.submit(printer.write, output.offset, output.data))
        try:
            while not (await asyncio.wait([work], timeout=_OUTPUT_WAIT_SECONDS))[0]:
                if self._paces:
                    with suppress(Unreachable, Unavailable, Overloaded, NotFound):
                        await self._client.output(id, output.offset, paces=True)
            work.result()
        finally:
            work.cancel()

    async def _is_over(self, id: str) -> bool:
        job = await self._patiently(lambda: self._client.job(self._job))
        allocation = await self._patiently(lambda: self._client.allocation(id))
        return job.status in FINISHED and allocation.status not in ACTIVE

    async def _patiently(self, ask: Callable[[], Awaitable[T]]) -> T:
        while True:
            try:
                answer = await ask()
            except (Unreachable, Unavailable, Overloaded) as error:
                if not self._out_of_touch:
                    note(f"allotd: {error}. The job goes on; still trying.")
                self._out_of_touch = True
                await asyncio.sleep(_LONGEST_PAUSE_SECONDS)
            else:
                self._out_of_touch = False
                return answer
