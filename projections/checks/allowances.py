"""The limits on what one caller, or all of them, may make the daemon hold or do at once."""

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any

from allotd.events import limits
from allotd.events.commands import (
    JobCancelled,
    JobSubmitted,
    JobUpdated,
    JobWithdrawn,
    TasksCommand,
)
from allotd.events.config import Config
from allotd.events.data import Data, Fact
from allotd.events.errors import Invalid, Overloaded, TooLarge
from allotd.events.facts import (
    AllocationEnded,
    AllocationReported,
    AllocationStatus,
    NodeRegistered,
    NodeRemoved,
    NodeUpdated,
)
from allotd.events.record import Record
from allotd.events.users import UserDisabled, UserEnabled
from allotd.projections.state.cluster import State
from allotd.projections.state.footprints import excess_bytes

_MIB = 2**20
_COSTLY = Config, UserDisabled, UserEnabled, NodeRemoved, TasksCommand, JobUpdated


def effects(state: State, subject: str, data: Data) -> int:
    """At most how many jobs and allocations the event's fold visits, besides its subject."""
    match data:
        case Config() | UserDisabled() | UserEnabled():
            return len(state.jobs)
        case NodeRegistered() | NodeRemoved() if node := state.nodes.get(subject):
            return max(len(node.allocations), len(state.ledger.by_node.get(subject, ())))
        case JobCancelled() | JobWithdrawn():
            return len(state.attempts.get(subject, ())) + len(state.dependants.get(subject, ()))
        case TasksCommand() | JobUpdated(indices=str()):
            return len(state.attempts.get(subject, ()))
    return 0


class Allowances:
    """Serves one commit, and counts the batches ahead in it, which are not applied yet."""

    def __init__(self, state: State) -> None:
        self._state = state
        self._ahead: Counter[tuple[str, str]] = Counter()
        self._new_names: dict[str, set[str]] = {}

    def charge(self, records: list[Record[Any]], principal: str) -> None:
        """Count a whole batch, or refuse it and count nothing."""
        jobs = [each.data for each in records if isinstance(each.data, JobSubmitted)]
        updates = [each.data for each in records if isinstance(each.data, JobUpdated)]
        size, used = (
            sum(map(excess_bytes, jobs)) + sum(map(excess_bytes, updates)),
            self._state.footprints,
        )
        asked = {"parked": self._parked(records, principal), "jobs": len(jobs), "bytes": size}

        def passes(kind: str, held: Mapping[str, int], limit: int) -> bool:
            before = held.get(principal, 0) + self._ahead[kind, principal]
            return asked[kind] > 0 and before + asked[kind] > limit

        if passes("parked", self._state.parking.by_principal, limits.PARKED_PER_TOKEN):
            raise Overloaded(
                f"{principal} would have over {limits.PARKED_PER_TOKEN} parked facts; "
                "register the nodes and report the allocations that they wait for"
            )
        if passes("jobs", used.unfinished_jobs, limits.UNFINISHED_JOBS_PER_TOKEN):
            raise Overloaded(
                f"{principal} would have over {limits.UNFINISHED_JOBS_PER_TOKEN} unfinished jobs"
            )
        for which, held, limit in (
            ("unfinished", used.unfinished_bytes, limits.UNFINISHED_JOB_BYTES_PER_TOKEN),
            ("unarchived", used.unarchived_bytes, limits.UNARCHIVED_JOB_BYTES_PER_TOKEN),
        ):
            if passes("bytes", held, limit):
                raise Overloaded(
                    f"the {which} jobs of {principal} would take over {limit // _MIB} MiB; "
                    "put a large `env` in an `env_file`"
                )
        self._check_repeats(records)
        self._new_names = self._with_names_of(records)
        self._ahead.update({(kind, principal): count for kind, count in asked.items()})

    def _check_repeats(self, records: list[Record[Any]]) -> None:
        if not any(issubclass(kind, _COSTLY) for kind in {type(each.data) for each in records}):
            return
        seen, repeated, added = set[tuple[type, str]](), 0, 0
        reported = Counter[str]()
        for record in records:
            added += isinstance(record.data, JobSubmitted)
            if isinstance(record.data, AllocationReported):
                reported[record.data.node] += 1
            # A job that is cancelled whole is passed over the next time.
            if isinstance(record.data, _COSTLY) and record.data != JobCancelled():
                # Each user's jobs are looked for among all jobs.
                key = type(record.data), "" if record.data.ABOUT == "user" else record.subject
                if key in seen:
                    own = added if isinstance(record.data, Config) else reported[record.subject]
                    repeated += own + effects(self._state, record.subject, record.data)
                seen.add(key)
            if repeated > limits.BATCH_EFFECTS:
                raise TooLarge(
                    f"the batch repeats {record.type} of {record.subject} too often for one "
                    "commit; send it in smaller batches"
                )

    def _parked(self, records: list[Record[Any]], principal: str) -> int:
        """At most how many of them will be parked. It is exact only near the limit."""
        state = self._state
        before = state.parking.by_principal[principal] + self._ahead["parked", principal]
        if before + len(records) <= limits.PARKED_PER_TOKEN:
            return len(records)
        nodes = {each.subject for each in records if isinstance(each.data, NodeRegistered)}
        makers = AllocationReported | AllocationEnded
        allocations = {each.subject for each in records if isinstance(each.data, makers)}
        count = 0
        for record in records:
            data, subject = record.data, record.subject
            if isinstance(data, AllocationStatus):
                count += subject not in allocations and subject not in state.allocations
            elif isinstance(data, Fact) and not isinstance(data, AllocationEnded):
                node = data.node if isinstance(data, AllocationReported) else subject
                count += node not in nodes and node not in state.nodes
        return count

    def _with_names_of(self, records: list[Record[Any]]) -> dict[str, set[str]]:
        """Resource names are limited because each adds a key to every total, and a column to the
        node table.
        """
        state, new = self._state, {scope: set(names) for scope, names in self._new_names.items()}

        def count(scope: str, names: Iterable[str], *in_use: Mapping[str, int]) -> None:
            for name in () if scope in new and new[scope].issuperset(names) else names:
                if name not in state.capacity and not any(name in each for each in in_use):
                    new.setdefault(scope, set()).add(name)
                    if len(new[scope]) + sum(map(len, in_use)) > limits.RESOURCE_NAMES_IN_USE:
                        raise Invalid(
                            f"the resource {name!r} is one too many: {scope} may name "
                            f"{limits.RESOURCE_NAMES_IN_USE} resources at a time"
                        )

        capacities = {}
        for record in records:
            match record.data:
                case AllocationReported(resources=resources):
                    count("reports", resources.units, state.allocated, state.occupied)
                case JobSubmitted(queue=path, tasks=tasks):
                    pending = state.queues[path].pending if path in state.queues else {}
                    for task in tasks:
                        count(f"the jobs of queue {path}", task.resources.units, pending)
                case NodeRegistered(capacity=given) | NodeUpdated(capacity=given) if given:
                    capacities[record.subject] = given
        for capacity in capacities.values():
            count("nodes", capacity.units, state.capacity)
        return new
