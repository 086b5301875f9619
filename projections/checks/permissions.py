"""Which events a request may log, judged by its own token at its place in the log."""

from collections import ChainMap
from collections.abc import Callable
from typing import Any, NamedTuple

from msgspec.structs import replace

from allotd.events.commands import JobSubmitted
from allotd.events.config import Config
from allotd.events.data import DAEMON
from allotd.events.decisions import JobPlaced, Role, TokenIssued, TokenRevoked
from allotd.events.envelope import Event
from allotd.events.errors import Forbidden, Unauthenticated, Unprocessable
from allotd.events.facts import AllocationEnded, AllocationReported
from allotd.events.pods import CLUSTER_LABEL
from allotd.events.record import Record
from allotd.events.users import PRINCIPAL, UserDisabled
from allotd.projections.checks import bridges
from allotd.projections.checks.lookups import Lookups
from allotd.projections.state.cluster import State
from allotd.projections.state.identities import Identity, name_of
from allotd.projections.state.jobs import Job
from allotd.projections.state.users import Directory

Token = Record[TokenIssued]
"""The record that issued a token. A name can be issued again, so the name alone is not enough.

A job token stands where its job was submitted, with a submitter's role and `job_token` set.
A session stands where its user signed in, with `session` set.
"""

_DIRECTORY = ("directory", "")
_WRONG_ROLE = {
    "agent": "may post facts, and {} is a command",
    "bridge": "may post about nodes and pods, but not {}",
    "submitter": "may submit and change jobs, but not post {}",
}


def is_valid(state: State, token: Token) -> bool:
    """Expiry is left to the caller, who has a clock."""
    if token.job_token:
        return _job_served(state, token.job_token) is not None
    if token.session:
        return _session_stands(state, token)
    current = state.tokens.get(token.subject)
    is_current = current is not None and current.seq == token.seq
    return is_current and not state.users.is_disabled(token.data.user)


def find_session(state: State, sha256: str) -> Token | None:
    if (session := state.users.sessions_by_hash.get(sha256)) is None:
        return None
    name, data = session.subject, session.data
    role: Role = "admin" if state.directory.is_admin(name, data.groups) else "submitter"
    issued = TokenIssued(role, sha256, user=name, expires=data.expires)
    record: Record[Any] = session
    return replace(record, subject=PRINCIPAL + name, data=issued, session=session.seq)


def _session_stands(state: State, token: Token) -> bool:
    """It ends with whatever vouched for it, and when its user is disabled or no longer an admin."""
    name, session = token.data.user or "", state.users.sessions.get(token.seq)
    if token.principal == DAEMON:
        provider = state.config.oidc
        is_vouched = provider is not None and (
            not session or session.data.issuer == provider.issuer
        )
    else:
        voucher = state.tokens.get(token.principal)
        is_vouched = voucher is not None and voucher.seq < token.seq
    if token.data.role == "admin" and not state.directory.is_admin(name, _groups(state, token)):
        return False
    return is_vouched and not state.users.has_ended(name, token.seq)


def _groups(state: State, token: Token) -> tuple[str, ...]:
    return state.users.groups_in(token.session)


def find_job_token(state: State, sha256: str) -> Token | None:
    allocation = state.job_tokens.get(sha256, "")
    if (job := _job_served(state, allocation)) is None:
        return None
    submission: Record[Any] = job.submission
    issued = TokenIssued("submitter", sha256, user=job.user)
    return replace(submission, subject=job.owner, data=issued, job_token=allocation)


def _job_served(state: State, allocation: str) -> Job | None:
    """A job token ends with its task, and for good once its user is disabled or, unless they had
    signed in, has been without a token.
    """
    job = state.job_of(allocation)
    if not (job and state.allocations[allocation].active) or state.users.has_ended(
        job.user, job.seq
    ):
        return None
    is_held = job.submission.session or state.identities.has_held_since(job.identity, job.seq)
    return job if is_held else None


class _Ownership(NamedTuple):
    """The job that an allocation belongs to, and the nodes it was placed or reported on."""

    job: str
    task: str | None
    nodes: tuple[str | None, ...]


class Permissions:
    """Sees the state, and the records ahead in the same commit, which are not applied yet."""

    def __init__(self, state: State, lookups: Lookups) -> None:
        self._state, self._lookups = state, lookups
        self._accepted: dict[tuple[str, str], Any] = {}
        self._batch: dict[tuple[str, str], Any] = {}
        self._ahead = ChainMap(self._batch, self._accepted)

    def begin_batch(self, token: Token | None) -> None:
        """Forget the last batch, unless it was accepted, and refuse a token that is revoked."""
        self._batch.clear()
        if token is None:
            return
        if not is_valid(self._state, token) or self._ends_ahead(token):
            raise Unauthenticated("the token has been revoked")

    def _ends_ahead(self, token: Token) -> bool:
        if ("disabled", token.data.user or "") in self._ahead:
            return True
        if token.job_token is None and token.session:
            directory = self._ahead.get(_DIRECTORY) if token.data.role == "admin" else None
            groups = _groups(self._state, token)
            is_demoted = directory and not directory.is_admin(token.data.user, groups)
            return bool(is_demoted) or ("revoked", token.principal) in self._ahead
        if token.job_token is None:
            return ("revoked", token.subject) in self._ahead
        if token.session:
            return ("ended", token.job_token) in self._ahead
        identities = self._state.identities
        identity = identities.of_token(token)
        lost: int = self._ahead.get(("tokens lost", identity), 0)
        return ("ended", token.job_token) in self._ahead or lost >= identities.tokens_of(identity)

    def accept_batch(self) -> None:
        self._accepted.update(self._batch)

    def note(self, record: Record[Any]) -> None:
        """Follow a record that changes who may do what."""
        data, subject = record.data, record.subject
        if isinstance(data, AllocationReported):
            self._note_report(record)
        elif isinstance(data, JobSubmitted):
            self._batch["owner", subject] = self._state.identities.of_job(record)
        elif isinstance(data, JobPlaced):
            for each in data.allocations:
                self._batch["ownership", each.id] = _Ownership(
                    subject, each.task, (each.node, each.node)
                )
        elif isinstance(data, AllocationEnded):
            self._batch["ended", subject] = True
        elif isinstance(data, UserDisabled):
            self._batch["disabled", subject] = True
        elif isinstance(data, Config) and self._state.config.admins:
            self._batch[_DIRECTORY] = Directory(data)
        elif isinstance(data, TokenRevoked):
            self._batch["revoked", subject] = True
            if revoked := self._state.tokens.get(subject):
                key = "tokens lost", self._state.identities.of_token(revoked)
                self._batch[key] = self._ahead.get(key, 0) + 1

    def check(self, token: Token, event: Event, permission: "Permission") -> None:
        name, role = token.subject, token.data.role
        if permission.role is None:
            raise Forbidden(f"{event.type} is a decision, which only the daemon makes")
        if role == permission.role == "login":
            return
        if role == "admin":
            if event.source == DAEMON and event.data.ABOUT != "token":
                raise Forbidden(f"the `source` {DAEMON} is the daemon's own")
        elif event.source is not None and event.source.partition("/")[0] != name:
            raise Forbidden(f"`source` must be {name}, or start with {name}/")
        elif role == "bridge" and permission.bridges:
            bridges.check(self._state, self._ahead, token.data.cluster or "", event)
        elif role == "submitter" and permission.owners:
            self.is_own_task(token, event)
        elif role != permission.role:
            refusal = _WRONG_ROLE.get(role, "may not post events").format(event.type)
            raise Forbidden(f"the role {role} {refusal}")
        elif permission.condition:
            permission.condition(self, token, event)

    def is_own_node(self, token: Token, event: Event) -> None:
        if CLUSTER_LABEL in (getattr(event.data, "labels", None) or ()):
            raise Forbidden(f"only a bridge may set the label {CLUSTER_LABEL}")
        if token.data.node not in (None, event.subject):
            raise Forbidden(f"{_bound(token)}, and can't speak for {event.subject}")

    def is_on_own_node(self, token: Token, event: Event) -> None:
        node, data = token.data.node, event.data
        if isinstance(data, AllocationReported) and data.pod:
            raise Forbidden("only a bridge may report a `pod`")
        if node is None:
            return
        owned = self._ownership(event.subject)
        if not (node in owned.nodes if owned else event.subject.startswith(f"{node}/")):
            raise Forbidden(
                f"{_bound(token)}: {event.subject} was not placed there, "
                f"and is not a foreign allocation whose id starts with {node}/"
            )
        if isinstance(data, AllocationReported):
            if data.node != node:
                raise Forbidden(f"{_bound(token)}, and can't report `data.node` {data.node}")
            job, task = (owned.job, owned.task) if owned else (None, None)
            if data.job not in (None, job) or data.task not in (None, task):
                raise Forbidden(
                    f"{_bound(token)}, and can't tie an allocation to a `job` or `task`"
                )

    def is_for_own_user(self, token: Token, event: Event) -> None:
        if isinstance(event.data, JobSubmitted) and event.data.user is not None:
            raise Forbidden("only an admin may submit a job for another `user`")

    def is_own_job(self, token: Token, event: Event) -> None:
        if (owner := self._owner(event.subject)) is None:
            raise Unprocessable(f"there is no job {event.subject}")
        if owner != self._state.identities.of_token(token):
            raise Forbidden(f"the job {event.subject} belongs to {name_of(owner)}")

    def is_own_task(self, token: Token, event: Event) -> None:
        owned, identity = self._ownership(event.subject), self._state.identities.of_token(token)
        if owned is None or self._owner(owned.job) != identity:
            raise Forbidden(f"{event.subject} is not a task of a job of {name_of(identity)}")

    def _owner(self, id: str) -> Identity | None:
        if job := self._state.jobs.get(id):
            return job.identity
        return self._ahead.get(("owner", id)) or self._lookups.owners.get(id)

    def _ownership(self, id: str) -> _Ownership | None:
        ownership: _Ownership | None = self._batch.get(("ownership", id)) or self._accepted.get(
            ("ownership", id)
        )
        if ownership:
            return ownership
        if allocation := self._state.allocations.get(id):
            placed_on = allocation.placement.node if allocation.placement else None
            nodes = (allocation.node, placed_on)
            return _Ownership(allocation.job, allocation.task, nodes) if allocation.job else None
        last = self._lookups.summaries.get(id)
        return _Ownership(last.job, last.task, (last.node, None)) if last and last.job else None

    def _note_report(self, record: Record[AllocationReported]) -> None:
        """A report can tie an allocation to a job, or move one that is tied."""
        report, ownership = record.data, self._ownership(record.subject)
        if not (ownership or report.job):
            return
        known = self._state.allocations.get(record.subject)
        if ownership is None and report.job:
            self._batch["ownership", record.subject] = _Ownership(
                report.job, report.task, (report.node, None)
            )
        elif ownership and record.newer_than(known.report if known else None):
            placed_on = ownership.nodes[1]
            job = ownership.job if placed_on else report.job or ownership.job
            self._batch["ownership", record.subject] = _Ownership(
                job, ownership.task, (report.node, placed_on)
            )


def _bound(token: Token) -> str:
    return f"this token is bound to the node {token.data.node}"


class Permission(NamedTuple):
    """Who may post a type of event: an admin, or `role` if the `condition` does not raise."""

    role: Role | None
    """None is for decisions, which not even an admin may post."""
    condition: Callable[[Permissions, Token, Event], None] | None = None
    bridges: bool = False
    """A bridge may too, about its own cluster."""
    owners: bool = False
    """The owner of the task may too."""

    @property
    def or_owner(self) -> "Permission":
        return self._replace(owners=True)

    @property
    def or_bridge(self) -> "Permission":
        return self._replace(bridges=True)


DAEMON_ONLY = Permission(None)
ADMIN = Permission("admin")
LOGIN = Permission("login")
NODES_AGENT = Permission("agent", Permissions.is_own_node)
ALLOCATIONS_AGENT = Permission("agent", Permissions.is_on_own_node)
SUBMITTER = Permission("submitter", Permissions.is_for_own_user)
JOBS_OWNER = Permission("submitter", Permissions.is_own_job)
TASKS_OWNER = Permission("submitter", Permissions.is_own_task)
