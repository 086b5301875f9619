"""Which gang a pod is of, and in which role, by the labels that its operator gives it."""

from collections.abc import Mapping
from typing import Literal, NamedTuple

from allotd.daemon.clients.kubernetes.objects import Owner

GangKind = Literal[
    "named", "volcano", "coscheduling", "kai", "jobset", "kubeflow", "lws", "ray", "spark", "job"
]

LWS = "leaderworkerset.sigs.k8s.io"

_NAMES: dict[str, GangKind] = {
    "allotd/gang": "named",
    "scheduling.k8s.io/group-name": "volcano",
    "scheduling.volcano.sh/group-name": "volcano",
    "scheduling.x-k8s.io/pod-group": "coscheduling",
    "pod-group-name": "kai",
    "kueue.x-k8s.io/pod-group-name": "named",
    "gang.scheduling.koordinator.sh/name": "named",
    "pod-group.scheduling.sigs.k8s.io/name": "named",
    "jobset.sigs.k8s.io/jobset-name": "jobset",
    "training.kubeflow.org/job-name": "kubeflow",
    f"{LWS}/name": "lws",
    "spark-app-selector": "spark",
}
"""The keys that name a gang, in order of precedence."""
_PARTS = {"jobset": "jobset.sigs.k8s.io/restart-attempt", "lws": f"{LWS}/group-index"}
_ROLES = {
    "volcano": "volcano.sh/task-spec",
    "jobset": "jobset.sigs.k8s.io/replicatedjob-name",
    "ray": "ray.io/node-type",
    "spark": "spark-role",
}
_OWNERS: dict[str, GangKind] = {"RayCluster": "ray", "Job": "job"}


class GangKey(NamedTuple):
    """The pods of a plain Job have one too, but are a gang only if the Job asks for that."""

    kind: GangKind
    namespace: str
    name: str


def gang_of(namespace: str, given: Mapping[str, str], owner: Owner | None) -> GangKey | None:
    for key, kind in _NAMES.items():
        if name := given.get(key):
            part = given.get(_PARTS.get(kind, ""))
            return GangKey(kind, namespace, f"{name}/{part}" if part else name)
    if owner and owner.kind in _OWNERS:
        return GangKey(_OWNERS[owner.kind], namespace, owner.name)
    return None


def role_in(gang: GangKey, given: Mapping[str, str]) -> str | None:
    if gang.kind == "lws":
        return "leader" if given.get(f"{LWS}/worker-index") == "0" else "worker"
    return given.get(_ROLES.get(gang.kind, ""))
