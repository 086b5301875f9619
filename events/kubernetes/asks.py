"""What the labels and annotations of a pod, its owner or its group ask of a batch scheduler."""

from collections.abc import Mapping

from msgspec import Struct
from msgspec.structs import astuple

KUEUE_QUEUE = "kueue.x-k8s.io/queue-name"
BARE_QUEUE = "queue"
"""YuniKorn's, though applications use it for queues of their own too."""
QUEUES = (
    *("allotd/queue", KUEUE_QUEUE, "scheduling.volcano.sh/queue-name", "volcano.sh/queue-name"),
    *("kai.scheduler/queue", "runai/queue", "yunikorn.apache.org/queue", BARE_QUEUE),
)
"""The keys that name a queue, in order of precedence."""
WITHIN = (
    "allotd/within",
    "kueue.x-k8s.io/podset-required-topology",
    "kai.scheduler/topology-required-placement",
)
PREEMPTIBLE = "allotd/preemptible", "kai.scheduler/preemptibility", "volcano.sh/preemptable"
NODE_POOL = "kai.scheduler/node-pool"

_MINIMUMS = (
    *("allotd/min-available", "kueue.x-k8s.io/pod-group-total-count"),
    "gang.scheduling.koordinator.sh/min-available",
    "pod-group.scheduling.sigs.k8s.io/min-available",
    "scheduling.volcano.sh/group-min-member",
)
_ANSWERS = {"true": True, "preemptible": True, "false": False, "non-preemptible": False}
_NOT_HONOURED = (
    *("gpu-fraction", "gpu-memory", "yunikorn.apache.org/task-groups"),
    "kueue.x-k8s.io/podset-slice-required-topology",
    "kai.scheduler/segment-topology-required-placement",
    *("volcano.sh/task-topology-affinity", "volcano.sh/task-topology-anti-affinity"),
    "gang.scheduling.koordinator.sh/groups",
)
_HARMLESS_VALUES = {
    "volcano.sh/network-topology-mode": ("soft",),
    "volcano.sh/numa-topology-policy": ("none", "best-effort"),
}


class Asks(Struct, frozen=True, omit_defaults=True, gc=False):
    queue: str | None = None
    queue_if_known: str | None = None
    minimum: str | None = None
    within: str | None = None
    preemptible: bool | None = None
    node_pool: str | None = None
    unsupported: str | None = None
    """Names what it asks for that allotd can't honour."""

    def over(self, other: "Asks") -> "Asks":
        """Its own, and the other's where it asks nothing."""
        if other == NO_ASKS:
            return self
        pairs = zip(astuple(self), astuple(other), strict=True)
        return Asks(*(theirs if ours is None else ours for ours, theirs in pairs))


NO_ASKS = Asks()


def asks_in(labels: Mapping[str, str] | None, annotations: Mapping[str, str] | None) -> Asks:
    given = {**(annotations or {}), **(labels or {})}

    def first(keys: tuple[str, ...]) -> tuple[str, str | None]:
        return next(((key, given[key]) for key in keys if given.get(key)), ("", None))

    key, queue = first(QUEUES)
    is_sure = key != BARE_QUEUE or given[key].lower().startswith("root.")
    queue = queue and queue_name(key, queue)
    named = [key for key in _NOT_HONOURED if given.get(key)]
    named += (key for key, fine in _HARMLESS_VALUES.items() if given.get(key, fine[0]) not in fine)
    key, answer = first(PREEMPTIBLE)
    named += [key] if answer and preemptible(answer) is None else []
    return Asks(
        queue if is_sure else None,
        None if is_sure else queue,
        first(_MINIMUMS)[1],
        first(WITHIN)[1],
        preemptible(answer) if answer else None,
        given.get(NODE_POOL),
        f"{named[0]}: {given[named[0]][:60]}" if named else None,
    )


def queue_name(key: str, value: str) -> str:
    """YuniKorn's have a root, and ignore letter case."""
    return value.lower().removeprefix("root.") if key in QUEUES[-2:] else value


def preemptible(answer: str) -> bool | None:
    return _ANSWERS.get(answer.strip().lower())
