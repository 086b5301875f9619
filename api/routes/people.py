"""Signing in, and who has."""

import pwd
from collections.abc import Iterable
from contextlib import suppress
from typing import Annotated

from msgspec import Meta

from allotd.api.auth.callers import READERS, digest, new_secret
from allotd.api.call import Call
from allotd.api.http.paging import page_by_id
from allotd.api.http.routing import Routes
from allotd.api.routes.as_of import state_for, time_of
from allotd.api.routes.state import QueuesQuery
from allotd.api.routes.tokens import PIN
from allotd.events import limits, pins
from allotd.events.config import Provider
from allotd.events.data import DAEMON, Name, Strict
from allotd.events.envelope import Event
from allotd.events.errors import Forbidden, Invalid, NotFound
from allotd.events.times import to_datetime
from allotd.events.users import UserSignedIn, check_user, is_system_account
from allotd.projections import views
from allotd.projections.views.people import pool_views, user_views

routes = Routes()

# A login service renews its sessions unseen. At a provider, a person has to.
_VOUCHED_SECONDS = 3600
_SIGNED_IN_SECONDS = 12 * 3600


class Vouching(Strict, frozen=True):
    user: Name
    groups: Annotated[tuple[Name, ...], Meta(max_length=limits.GROUPS_PER_USER)] = ()


class Proof(Strict, frozen=True):
    """An authorization `code`, with what was sent to get it; or else an `id_token`."""

    code: str | None = None
    code_verifier: str = ""
    redirect_uri: str = ""
    nonce: str | None = None
    id_token: str | None = None


@routes.post("/v1/sessions", {"login"})
async def vouch(call: Call, body: Vouching) -> views.SessionView:
    """Begin a session for someone whom a login service has recognised."""
    return await _begin(call, body.user, body.groups, _VOUCHED_SECONDS)


@routes.get("/v1/sign-in", ())
async def describe_sign_in(call: Call) -> views.SignInView | None:
    """Where to send someone to sign in at the cluster's OpenID provider, if any."""
    if (provider := call.backend.state.config.oidc) is None:
        return None
    endpoints = await call.services.provider.endpoints(provider)
    scope = " ".join(provider.scopes)
    return views.SignInView(endpoints.authorization_endpoint, provider.client_id, scope)


@routes.post("/v1/sign-in", ())
async def sign_in(call: Call, body: Proof) -> views.SessionView:
    """Begin a session for someone whom the provider has recognised."""
    provider, client = _provider(call), call.services.provider
    if (body.code is None) == (body.id_token is None):
        raise Invalid("give a `code` or an `id_token`")
    id_token = body.id_token or ""
    if body.code is not None:
        id_token = await client.redeem(provider, body.code, body.code_verifier, body.redirect_uri)
    subject, user, groups = await client.person_in(provider, id_token, body.nonce)
    # A login service judges its own machine's accounts, and each agent those of its node.
    with suppress(KeyError, ValueError):
        if is_system_account(user, pwd.getpwnam(user).pw_uid):
            raise Forbidden(f"{user} is a system account, for which nothing vouches")
    return await _begin(call, user, groups, _SIGNED_IN_SECONDS, provider.issuer, subject)


@routes.get("/v1/users", READERS)
async def list_users(call: Call, query: QueuesQuery) -> views.Page[views.UserView]:
    """People by name, with their groups, their queues and their jobs."""
    state = await state_for(call, query)
    users = user_views(state, time_of(call, query, state))
    return page_by_id(users, query.after, query.limit, lambda view: view)


@routes.get("/v1/pools", READERS)
async def list_pools(call: Call, query: QueuesQuery) -> views.Page[views.PoolView]:
    """Pools by name, with their nodes."""
    pools = pool_views(await state_for(call, query))
    return page_by_id(pools, query.after, query.limit, lambda view: view)


def _provider(call: Call) -> Provider:
    if (provider := call.backend.state.config.oidc) is None:
        raise NotFound("this cluster has no OpenID provider; an admin names one under `oidc`")
    return provider


async def _begin(
    call: Call,
    user: str,
    groups: Iterable[str],
    seconds: float,
    issuer: str | None = None,
    subject: str | None = None,
) -> views.SessionView:
    check_user("user", user)
    if user == "root":
        raise Forbidden("nothing vouches for root")
    secret, expires = new_secret(), to_datetime(call.backend.now() + seconds)
    kept = tuple(sorted(set(groups))[: limits.GROUPS_PER_USER])
    signed_in = UserSignedIn(digest(secret), expires, kept, issuer, subject)
    events = [Event(user, signed_in, source=DAEMON)]
    receipt = await (
        call.backend.submit(events, DAEMON, 0, None) if issuer else call.submit(events)
    )
    token = pins.join(secret, call.request.app.get(PIN))
    return views.SessionView(token, user, expires, seconds, receipt.seq)
