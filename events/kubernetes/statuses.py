"""What a pod's status says of its allocation."""

from allotd.events.facts import AllocationEnded
from allotd.events.kubernetes.objects import PodStatus

STATIC = "kubernetes.io/config.mirror"
"""The annotation of a pod that its kubelet runs from a file."""
DELETED = AllocationEnded("stopped", message="the pod was deleted")


def end_of(status: PodStatus) -> AllocationEnded:
    if status.phase == "Succeeded":
        return AllocationEnded("succeeded", exit_code=0)
    ends = (container.state.terminated for container in status.containers)
    cause = next((end for end in ends if end and end.exit_code), None)
    message = status.reason or (cause and cause.reason) or None
    return AllocationEnded("failed", cause.exit_code if cause else None, message)
