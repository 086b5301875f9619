"""Tokens. They are issued and revoked by events, so the log shows who could do what, and when."""

import math

import structlog
from aiohttp import web
from msgspec import Struct

from allotd.api.auth.callers import ADMINS, EVERYONE, Caller, digest, new_secret
from allotd.api.call import Call
from allotd.api.http.paging import DEFAULT_LIMIT, Limit, page_by_id
from allotd.api.http.routing import Query, Routes
from allotd.events import pins
from allotd.events.data import DAEMON, Decision, Name, Strict, check_name
from allotd.events.decisions import Role, TokenIssued, TokenRevoked
from allotd.events.envelope import Event
from allotd.events.errors import Invalid, NotFound
from allotd.events.pods import DEFAULT_CLUSTER
from allotd.events.times import Deadline, to_datetime
from allotd.events.users import GROUP, PRINCIPAL, check_user
from allotd.projections.explain.open_queues import warnings_on_joining
from allotd.projections.views import Page, RevokedToken, TokenView, entities

log = structlog.get_logger()
routes = Routes()

PIN = web.AppKey("pin", str)
"""It is set while the daemon serves under the cluster's own authority."""


class TokenRequest(Strict, frozen=True):
    """`node` binds an agent to one node, and `cluster` names a bridge's. `user` is the Unix user
    whose jobs it submits. It `expires` at a time, or after a duration.
    """

    name: Name
    role: Role
    node: Name | None = None
    user: Name | None = None
    cluster: Name | None = None
    expires: Deadline | None = None

    def check(self) -> None:
        check_name("name", self.name)
        if "/" in self.name or self.name == DAEMON:
            raise Invalid(f"a token's `name` has no / and is never {DAEMON}")
        if self.name.startswith((PRINCIPAL, GROUP)):
            raise Invalid(f"a token's `name` can't start with {PRINCIPAL} or {GROUP}")
        if self.node is not None:
            check_name("node", self.node)
            if self.role != "agent":
                raise Invalid(f"`node` binds only an agent, and the role is {self.role}")
        if self.cluster is not None:
            check_name("cluster", self.cluster)
            if self.role != "bridge":
                raise Invalid(f"`cluster` is for a bridge, and the role is {self.role}")
        if self.user is not None:
            check_user("user", self.user)
            if self.role not in ("submitter", "admin"):
                raise Invalid(f"`user` is for a role that submits jobs, not for {self.role}")


class TokensQuery(Query, frozen=True):
    after: str = ""
    limit: Limit = DEFAULT_LIMIT


class NewToken(Struct):
    """`token` is shown only this once."""

    token: str
    name: str
    role: Role
    node: str | None
    user: str | None
    warnings: tuple[str, ...] = ()


@routes.post("/v1/tokens", ADMINS)
async def issue_token(call: Call, body: TokenRequest) -> NewToken:
    """Make a token."""
    body.check()
    secret = new_secret()
    cluster = body.cluster or DEFAULT_CLUSTER if body.role == "bridge" else None
    ends = body.expires.instant(call.backend.now()) if body.expires else math.inf
    if ends <= call.backend.now():
        raise Invalid("`expires` is in the past")
    expires = to_datetime(ends) if ends < math.inf else None
    issued = TokenIssued(body.role, digest(secret), body.node, body.user, cluster, expires)
    await _log(call, body.name, issued)
    state = call.backend.state
    joined = body.role == "submitter"
    warnings = warnings_on_joining(state.queues, state.tokens, body.name) if joined else []
    for warning in warnings:
        log.warning(warning)
    token = pins.join(secret, call.request.app.get(PIN))
    return NewToken(token, body.name, body.role, body.node, body.user, tuple(warnings))


@routes.add("DELETE", "/v1/tokens/{name}", ADMINS)
async def revoke_token(call: Call, name: str) -> RevokedToken:
    """Revoke a token, at once. Its jobs go on."""
    token = call.backend.state.tokens.get(name)
    if token is None:
        raise NotFound(f"no token is named {name!r}")
    await _log(call, name, TokenRevoked())
    return entities.revoked_token_view(call.backend.state, token)


@routes.get("/v1/tokens", ADMINS | {"auditor"})
async def list_tokens(call: Call, query: TokensQuery) -> Page[TokenView]:
    """The tokens that work, without their secrets."""
    return page_by_id(call.backend.state.tokens, query.after, query.limit, entities.token_view)


@routes.get("/v1/whoami", EVERYONE)
async def whoami(call: Call) -> Caller:
    """The caller's own name and role."""
    return call.caller


async def _log(call: Call, name: str, decision: Decision) -> None:
    await call.submit([Event(name, decision, source=DAEMON)])
