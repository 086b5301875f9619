"""Turns the way that a task stopped into the event that reports it."""

from msgspec.structs import replace

from allotd.daemon.agent.core.messages import Exited, Run
from allotd.events import facts
from allotd.events.facts import NODE_FAULT, AllocationEnded
from allotd.events.quantities import describe

OUT_OF_MEMORY = "out_of_memory"
START_FAILED = "start_failed"
_NONE_SPARE = "it names no `memory`, and the node had no more to spare"

NEVER_STARTED = AllocationEnded(
    "stopped", message="it was withdrawn before it started", reason=facts.NEVER_STARTED
)
REBOOTED = AllocationEnded("failed", message="the node rebooted", reason="reboot")
UNSUPERVISED = AllocationEnded(
    "failed", message="its supervisor was killed, and the task with it", reason="supervisor_killed"
)
UNKNOWN = AllocationEnded(
    "failed", message="the node's agent has no record of it", reason="unknown_to_agent"
)


def refusal(message: str) -> AllocationEnded:
    return AllocationEnded("failed", message=message, reason=START_FAILED)


def after_exit(run: Run, exited: Exited, *, rebooted: bool) -> AllocationEnded:
    """The kernel's peak is that of one process, and the agent's samples can miss a short one."""
    return replace(
        _how(run, exited, rebooted),
        node_problem=exited.node_problem,
        cpu_seconds=exited.cpu_seconds,
        peak_memory=max(exited.peak_memory or 0, run.peak_memory) or None,
        gpu_seconds=None if run.gpu_seconds is None else round(run.gpu_seconds, 1),
        peak_gpu_memory=run.peak_gpu_memory or None,
    )


def _how(run: Run, exited: Exited, rebooted: bool) -> AllocationEnded:
    code = exited.code
    if code is None and exited.interrupted == "agent":
        return NEVER_STARTED
    if code is None:
        reason = NODE_FAULT if exited.node_fault else START_FAILED
        return AllocationEnded("failed", message=exited.message, reason=reason)
    if exited.interrupted == "memory" or (exited.interrupted == "agent" and run.over_memory):
        limit = run.resources.get("memory", 0)
        cause = f"it used more than its {describe('memory', limit)}" if limit else _NONE_SPARE
        return AllocationEnded("failed", code, f"out of memory: {cause}", OUT_OF_MEMORY)
    if exited.interrupted == "agent":
        return AllocationEnded("stopped", code)
    if exited.interrupted == "system" and rebooted:
        return REBOOTED
    if exited.interrupted == "system":
        return AllocationEnded("failed", code, "the system stopped it, as for a reboot", "shutdown")
    return AllocationEnded("failed" if code else "succeeded", code, exited.message)
