"""What a bridge's token may post: only about its own cluster's nodes, pods and queues."""

from collections.abc import MutableMapping
from typing import Any

from allotd.events.commands import JobSubmitted, NodeCordoned, NodeUncordoned
from allotd.events.config import Config
from allotd.events.envelope import Event
from allotd.events.errors import Forbidden
from allotd.events.facts import AllocationReported, NodeRegistered
from allotd.events.pods import CLUSTER_LABEL, IN_KUBERNETES, POD_PREFIX
from allotd.projections.checks.configs import is_only_queues
from allotd.projections.state.bridged import cluster_of, may_adopt
from allotd.projections.state.cluster import State


def check(state: State, ahead: MutableMapping[Any, Any], cluster: str, event: Event) -> None:
    """`ahead` holds the cluster of each subject that this commit has brought in."""
    data, id = event.data, event.subject

    def owns(kind: str, id: str) -> bool:
        return bool(ahead.get((f"bridged {kind}", id), _cluster(state, kind, id)) == cluster)

    node = state.nodes.get(id) if data.ABOUT == "node" else None
    match data:
        case NodeRegistered(labels=labels, heartbeat=None):
            is_free = node is None or may_adopt(node) or owns("node", id)
            allowed = is_free and (labels or {}).get(CLUSTER_LABEL) == cluster
        case JobSubmitted(pods=pods):
            allowed = pods is not None and pods.cluster == cluster
        case AllocationReported(pod=pod, node=on, job=job):
            is_new = id.startswith(POD_PREFIX) and not (
                id in state.allocations and state.allocations[id].node
            )
            allowed = pod is not None and pod.cluster == cluster and owns("node", on)
            allowed &= (is_new or owns("allocation", id)) and (job is None or owns("job", job))
        case NodeCordoned() | NodeUncordoned() if node and node.exists and node.status != "ready":
            # A cordon or a drain that an admin set is theirs to end.
            reason = (
                node.cordon.data.reason if node.cordon and not node.stands(node.drain) else None
            )
            allowed = owns("node", id) and (reason or "").startswith(IN_KUBERNETES)
        case Config():
            allowed = is_only_queues(data)
        case _:
            allowed = not isinstance(data, NodeRegistered) and owns(data.ABOUT, id)
    if not allowed:
        raise Forbidden(f"this token is for the cluster {cluster}, and can't post that about {id}")
    ahead[f"bridged {data.ABOUT}", id] = cluster


def _cluster(state: State, kind: str, id: str) -> str | None:
    if kind == "allocation":
        return cluster_of(state, state.allocations[id]) if id in state.allocations else None
    found = state.nodes.get(id) if kind == "node" else state.jobs.get(id)
    return found.cluster if found else None
