"""Puts a step in the accounts. A short one costs one event, and most of a long series none."""

import asyncio
from collections.abc import Awaitable, Collection
from datetime import UTC, datetime
from pathlib import Path

from msgspec.structs import replace

from allotd.api.client import Client
from allotd.daemon.clients.slurm.messages import tell
from allotd.daemon.clients.slurm.steps.tasks import Step
from allotd.daemon.clients.slurm.submitting.environment import submit_line
from allotd.events import hostlists, limits
from allotd.events.errors import Refusal
from allotd.events.quoting import printable
from allotd.events.slurm.options import Options
from allotd.events.steps import StepReported
from allotd.projections.views.streams import Closed

_UNREPORTED_SECONDS = 1


class Account:
    def __init__(self, client: Client, step: Step, options: Options, program: str) -> None:
        self._client, self._job, parts = client, step.job, step.parts
        self._report = StepReported(
            step=step.number,
            name=printable(options.values.get("job-name") or Path(program).name or "step")[:255],
            started=datetime.now(UTC),
            command=submit_line(options),
            nodes=hostlists.compress(part.host.name for part in parts),
            tasks=step.layout.tasks,
            cpus=sum(part.claim.cpus if step.layout.is_exact else part.host.cpus for part in parts),
            gpus=sum(len(part.gpus) for part in parts),
        )
        self._is_listed = step.number < limits.ACCOUNTED_STEPS

    async def of(self, running: Awaitable[Collection[Closed]]) -> Collection[Closed]:
        """The ends of its tasks, once the accounts have them."""
        announcing = asyncio.create_task(self._announce())
        try:
            ends = await running
        finally:
            announcing.cancel()
        report = _ended(self._report, ends)
        if self._is_listed or report.status > self._job.step_status:
            await self._post(report)
        return ends

    async def _announce(self) -> None:
        await asyncio.sleep(_UNREPORTED_SECONDS)
        if self._is_listed:
            await self._post(self._report)

    async def _post(self, report: StepReported) -> None:
        try:
            await self._client.send(self._job.hosts[0].allocation, report)
        except (Refusal, ConnectionError) as error:
            tell(f"step {report.step} may be missing from the accounts: {error}")


def _ended(report: StepReported, ends: Collection[Closed]) -> StepReported:
    used = [use for end in ends for use in end.used]
    code, signal = max(
        (0, end.signal) if end.signal else ((end.code or 0) % 256, 0) for end in ends
    )
    return replace(
        report,
        ended=datetime.now(UTC),
        exit_code=code,
        signal=signal,
        out_of_memory=any(end.out_of_memory for end in ends),
        cpu_seconds=round(sum(use.cpu_seconds for use in used), 3) if used else None,
        peak_memory=max((use.peak_memory or 0 for use in used), default=0) or None,
    )
