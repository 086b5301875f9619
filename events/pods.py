"""How the log speaks of Kubernetes' pods, which a bridge brings to it."""

import re

import msgspec

from allotd.events import limits
from allotd.events.affinity import Affinities
from allotd.events.data import Count, Name, Strict

NO_AGENT = "no-agent"
"""The taint of a node that another scheduler runs. An agent's registration clears it."""
IN_KUBERNETES = "in Kubernetes: "
"""How the reason of a cordon starts, if it only follows Kubernetes."""
DEFAULT_CLUSTER = "kubernetes"
CLUSTER_LABEL = "bridge.cluster"
"""On the nodes of a bridge. They take only that cluster's pods."""
KUBERNETES_TAINT = f"{NO_AGENT}=kubernetes"
POD_PREFIX = "pod:"
NAMESPACE_PREFIX = "namespace:"
"""A job of pods has this and its namespace as its `user`."""


class Pods(Strict, frozen=True):
    """The pods that are a job's tasks. `uids` and `names` have a list for each group, in order of
    index.

    `version` changes with anything that the job was made from. The jobs of one `gang` are evicted
    as one, once they would have fewer than its `minimum` of pods between them.
    """

    cluster: Name
    namespace: Name
    uids: tuple[tuple[Name, ...], ...]
    names: tuple[tuple[Name, ...], ...]
    version: str = ""
    gang: Name | None = None
    minimum: Count = 0


class PodReport(Strict, frozen=True):
    """What other pods' rules see of a pod that is bound."""

    cluster: Name
    labels: dict[str, str] = msgspec.field(default_factory=dict)
    apart: Affinities = ()


def allocation_id(namespace: str, name: str, uid: str) -> str:
    """For a pod that allotd did not place. A pod's name can be used again, and its uid can't."""
    named = f"{POD_PREFIX}{namespace}/{name}"
    return f"{named[: limits.ID_CHARACTERS - len(uid) - 1]}:{uid}" if uid else named


def name_in(allocation: str) -> str | None:
    """The namespace and the name that `allocation_id` was given."""
    return re.split("[:@]", allocation)[1] if allocation.startswith(POD_PREFIX) else None


def uid_in(allocation: str) -> str:
    return allocation.rpartition(":")[2]
