"""Who is calling."""

import hashlib
import secrets

import msgspec

from allotd.events import pins
from allotd.events.decisions import Role, TokenIssued
from allotd.events.errors import Unauthenticated
from allotd.events.record import Record
from allotd.projections.checks.permissions import find_job_token, find_session, is_valid
from allotd.projections.projection import Projection
from allotd.projections.state.identities import Identities

ADMINS: frozenset[Role] = frozenset({"admin"})
READERS: frozenset[Role] = ADMINS | {"viewer", "submitter", "auditor"}
WRITERS: frozenset[Role] = ADMINS | {"submitter", "agent", "bridge"}
EVERYONE: frozenset[Role] = READERS | WRITERS | {"login"}


class Caller(msgspec.Struct, frozen=True, gc=False, omit_defaults=True):
    """A token's holder. `node` binds an agent and `cluster` a bridge. `user` is who a submitter's
    jobs run as. It owns the jobs with its `identity`.
    """

    name: str
    role: Role
    node: str | None
    user: str | None
    cluster: str | None = None
    identity: str = ""

    def owns(self, identity: str) -> bool:
        return self.role == "submitter" and self.identity == identity

    def reads_whole(self, identity: str) -> bool:
        """Whether it may see the `env` and the output of that one's jobs."""
        return self.role in ("admin", "auditor") or self.owns(identity)

    @property
    def visibility(self) -> tuple[Role, str]:
        """A cache key. Callers with the same one are shown the same answers."""
        return self.role, self.identity if self.role == "submitter" else ""


def new_secret() -> str:
    # The prefix lets secret scanners recognise a token, and keeps it from starting with a dash.
    return f"allotd_{secrets.token_hex(24)}"


def digest(secret: str) -> str:
    """A secret is too long to guess, so a plain hash is as safe to store as a slow one."""
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()


def authenticate(state: Projection, authorization: str | None, now: float) -> Record[TokenIssued]:
    scheme, _, secret = (authorization or "").partition(" ")
    if scheme.lower() != "bearer":
        raise Unauthenticated("send a token, as `Authorization: Bearer TOKEN`")
    sha256 = digest(pins.split(secret.strip())[0])
    token = state.tokens_by_hash.get(sha256) or find_session(state, sha256)
    if (token := token or find_job_token(state, sha256)) is None:
        raise Unauthenticated("the token is unknown, or has been revoked")
    if token.data.expires and (expires := token.data.expires).timestamp() <= now:
        raise Unauthenticated(f"the {_kind(token)} expired at {expires:%F %T} UTC")
    if token.data.user and not is_valid(state, token):
        if state.users.is_disabled(token.data.user):
            raise Unauthenticated(f"the user {token.data.user} is disabled")
        raise Unauthenticated(f"the {_kind(token)} has been revoked")
    return token


def _kind(token: Record[TokenIssued]) -> str:
    return "session" if token.session else "token"


def caller_of(identities: Identities, token: Record[TokenIssued]) -> Caller:
    issued, identity = token.data, identities.of_token(token)
    return Caller(token.subject, issued.role, issued.node, issued.user, issued.cluster, identity)
