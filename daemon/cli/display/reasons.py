"""Why a job waits and how a task failed, in words for whoever has to act on them."""

from allotd.api.client import Client
from allotd.api.client.client import At
from allotd.daemon.cli.display.output import amounts, local_time
from allotd.projections.views import AllocationView, WhyView

_RULED_OUT = {
    "selector": "without the selected labels",
    "taint": "with a taint that it does not tolerate",
    "no_container_engine": "without podman or docker",
    "old_agent": "whose agent is too old for this task",
    "other_user": "kept for another user (an agent needs root or --shared to run everyone's jobs)",
    "max_tasks": "with no room for another task",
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
    if why.expected_start:
        details["expected start"] = local_time(why.expected_start)
    if evicted := why.evicted:
        details["evicted"] = f"{evicted.allocation}, for {evicted.by} ({evicted.rule})"
    return details


def _ruled_out(cause: str) -> str:
    return _RULED_OUT.get(cause, cause.replace("short_of_", "short of "))


def how_it_failed(task: AllocationView) -> str:
    code = f" with exit code {task.exit_code}" if task.exit_code else ""
    return f"failed on {task.node}{code}{f': {task.message}' if task.message else ''}"
