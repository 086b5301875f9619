"""Why a job waits and how a task failed, in words for whoever has to act on them."""

import re
from datetime import datetime

from allotd.api.client import Client
from allotd.api.client.client import At
from allotd.daemon.clients.cli.display.output import amounts, local_time
from allotd.daemon.clients.cli.errors import Failure
from allotd.projections.views import AllocationView, JobView, WhyView

_NOT_FOUND = 127
_NO_SHELL = "No shell reads the command. For pipes or variables, run: sh -c 'COMMAND'"
_RULED_OUT = {
    "node_name": "not among those that it names",
    "exclusive": "that it can't share, or have to itself",
    "selector": "without the selected labels",
    "pool": "outside its pool, or in one that is kept for other work",
    "affinity": "that do not meet its affinity",
    "taint": "with a taint that it does not tolerate",
    "no_container_engine": "without podman or docker",
    "old_agent": "whose agent is older than the daemon",
    "other_user": "kept for another user (an agent needs root or --shared to run everyone's jobs)",
    "max_tasks": "with no room for another task",
}
_STOPPED_FOR = {
    "time_limit": "ran past its time limit",
    "evicted": "was evicted",
    "drain": "was stopped by a drain",
    "lost": "was lost",
}


async def details_of(why: WhyView, client: Client, at: At = None) -> dict[str, str]:
    """What stands behind the `message`."""
    details = {}
    if why.nodes:
        counts = (f"{count} {_ruled_out(cause)}" for cause, count in why.nodes.items())
        details["nodes"] = ", ".join(counts)
    elif why.reason == "no_node_fits":
        details["nodes"] = "none. `allotd token --node NAME` prints the command to join one"
    if why.nearest:
        details["nearest miss"] = f"{why.nearest.node}, short of {amounts(why.nearest.short)}"
    if why.reason in ("resources", "fragmentation") and (name := why.numbers.get("resource")):
        occupied = (await client.cluster(at=at)).occupied
        if used := amounts({str(name): occupied.get(str(name), 0)}):
            details["foreign use"] = f"{used}, by what allotd did not start. See `allotd nodes`"
    if why.forecast:
        details["forecast"] = describe_start(why.forecast.likely, why.forecast.latest)
    elif why.no_forecast and not why.never:
        details["forecast"] = f"none, as {why.no_forecast}"
    if evicted := why.evicted:
        details["evicted"] = f"{evicted.allocation}, for {evicted.by} ({evicted.rule})"
    return details


def describe_start(likely: datetime, latest: datetime) -> str:
    bound = f", and nine times in ten by {local_time(latest)}" if latest > likely else ""
    return f"likely to start at {local_time(likely)}{bound}"


def _ruled_out(cause: str) -> str:
    return _RULED_OUT.get(cause, cause.replace("short_of_", "short of "))


def how_it_failed(task: AllocationView) -> str:
    code = f" with exit code {task.exit_code}" if task.exit_code else ""
    if task.cause in _STOPPED_FOR:
        return f"{_STOPPED_FOR[task.cause]} on {task.node}"
    return f"failed on {task.node}{code}{f': {task.message}' if task.message else ''}"


def conclude(job: JobView, allocations: list[AllocationView]) -> None:
    """Unless the job succeeded, fail with the exit code of the last task that failed by itself."""
    if job.status == "succeeded":
        return
    failed = [each for each in allocations if each.status == "failed" and each.ended]
    if job.status == "failed" and failed and job.failures > job.retries:
        last = max(failed, key=lambda each: each.ended or job.submitted)
        code = last.exit_code if last.exit_code in range(1, 256) else None
        if job.on_failure == "continue":
            hint = f"`allotd logs {job.id} --failed --tail 5` shows them."
            raise Failure(f"{job.id} failed: {job.message}", hint, code=code or 1)
        program = next(iter(job.tasks[0].command or ()), "")
        hint = _NO_SHELL if code == _NOT_FOUND and re.search(r"[\s=]", program) else ""
        raise Failure(f"{job.id} {how_it_failed(last)}", hint or None, code=code or 1)
    verb = "was cancelled" if job.status == "cancelled" else "failed"
    raise Failure(f"{job.id} {verb}: {job.message}" if job.message else f"{job.id} {verb}")
