"""Speaks to the config's OpenID provider, and checks the ID tokens that it signs."""

import os
import time
from base64 import b64encode
from typing import Any, NamedTuple, TypeVar
from urllib.parse import quote_plus

import aiohttp
import msgspec

from allotd.events import pins
from allotd.events.config import Provider
from allotd.events.errors import Unauthenticated, Unavailable

T = TypeVar("T")

SECRET_VARIABLE = "ALLOTD_OIDC_SECRET"
"""The client's secret, if it has one. The config is in the log, so it can't hold that."""

# A shared secret would let any of its holders sign, so only public keys are trusted.
_ALGORITHMS = [
    *(f"{kind}{bits}" for kind in ("RS", "PS", "ES") for bits in (256, 384, 512)),
    "EdDSA",
]
_ANSWER_SECONDS = 5
_ANSWER_BYTES = 2**20
_KEPT_SECONDS = 300
_LEEWAY_SECONDS = 30


class Endpoints(msgspec.Struct):
    issuer: str
    authorization_endpoint: str
    token_endpoint: str
    jwks_uri: str


class _Grant(msgspec.Struct):
    id_token: str = ""
    error: str = ""
    error_description: str = ""


class Person(NamedTuple):
    subject: str
    user: str
    groups: list[str]


class ProviderClient:
    def __init__(self) -> None:
        self._kept: dict[str, tuple[float, Any]] = {}

    async def endpoints(self, provider: Provider) -> Endpoints:
        url = f"{provider.issuer.rstrip('/')}/.well-known/openid-configuration"
        found = await self._recent(url, Endpoints, _KEPT_SECONDS)
        if found.issuer != provider.issuer:
            raise Unavailable(f"the provider calls itself {found.issuer}, not {provider.issuer}")
        if not all(map(pins.is_private, msgspec.structs.astuple(found))):
            raise Unavailable(f"the provider {provider.issuer} has an endpoint without https")
        return found

    async def redeem(self, provider: Provider, code: str, verifier: str, redirect_uri: str) -> str:
        """The ID token that an authorization code stands for."""
        form = {"grant_type": "authorization_code", "code": code, "code_verifier": verifier}
        form |= {"redirect_uri": redirect_uri, "client_id": provider.client_id}
        headers = {}
        if secret := os.environ.get(SECRET_VARIABLE):
            pair = f"{quote_plus(provider.client_id)}:{quote_plus(secret)}"
            headers["Authorization"] = f"Basic {b64encode(pair.encode()).decode()}"
        grant = await _fetch((await self.endpoints(provider)).token_endpoint, _Grant, form, headers)
        if not grant.id_token:
            cause = grant.error_description or grant.error or "it gave no ID token"
            raise Unauthenticated(f"the provider refused the code: {cause[:300]}")
        return grant.id_token

    async def person_in(self, provider: Provider, id_token: str, nonce: str | None) -> Person:
        claims = await self._claims(provider, id_token)
        if claims.get("azp", provider.client_id) != provider.client_id:
            raise Unauthenticated("the ID token is refused: it was issued to another client")
        if nonce is not None and claims.get("nonce") != nonce:
            raise Unauthenticated("the ID token is refused: it is from another sign-in")
        user, groups = (
            claims.get(provider.user_claim),
            claims.get(provider.groups_claim or "") or [],
        )
        if not isinstance(user, str):
            raise Unauthenticated(f"the ID token has no claim `{provider.user_claim}`")
        if provider.user_claim == "email" and claims.get("email_verified") is not True:
            raise Unauthenticated("the ID token is refused: its `email` is not verified")
        listed = groups if isinstance(groups, list) else [groups]
        return Person(claims["sub"], user, [each for each in listed if isinstance(each, str)])

    async def _claims(self, provider: Provider, id_token: str) -> dict[str, Any]:
        import jwt  # Most daemons never need it.

        url = (await self.endpoints(provider)).jwks_uri
        try:
            wanted = jwt.get_unverified_header(id_token).get("kid")
            # A provider may have changed its keys, but a stranger must not make us ask each time.
            for age in (_KEPT_SECONDS, _ANSWER_SECONDS):
                keys = jwt.PyJWKSet.from_dict(await self._recent(url, dict, age)).keys
                signing = [key for key in keys if key.public_key_use in (None, "sig")]
                if key := next((each for each in signing if wanted in (None, each.key_id)), None):
                    return jwt.decode(
                        id_token,
                        key,
                        _ALGORITHMS,
                        {"require": ["exp", "iat", "iss", "aud", "sub"]},
                        audience=provider.client_id,
                        issuer=provider.issuer,
                        leeway=_LEEWAY_SECONDS,
                    )
        except jwt.PyJWTError as error:
            raise Unauthenticated(f"the ID token is refused: {str(error)[:300]}") from None
        raise Unauthenticated("the ID token is refused: the provider has no such key")

    async def _recent(self, url: str, kind: type[T], seconds: float) -> T:
        if url not in self._kept or self._kept[url][0] + seconds < time.monotonic():
            self._kept[url] = time.monotonic(), await _fetch(url, kind)
        found: T = self._kept[url][1]
        return found


async def _fetch(
    url: str,
    kind: type[T],
    form: dict[str, str] | None = None,
    headers: dict[str, str] | None = None,
) -> T:
    limit, body = aiohttp.ClientTimeout(total=_ANSWER_SECONDS), b""
    try:
        async with (
            aiohttp.ClientSession(
                timeout=limit, headers=headers, trust_env=url.startswith("https")
            ) as session,
            session.request(
                "POST" if form else "GET", url, data=form, allow_redirects=False
            ) as answer,
        ):
            if answer.status >= (500 if form else 300):
                raise Unavailable(f"the OpenID provider answers {answer.status} at {url}")
            while len(body) < _ANSWER_BYTES and (piece := await answer.content.readany()):
                body += piece
        return msgspec.json.decode(body, type=kind)
    except (aiohttp.ClientError, TimeoutError) as error:
        cause = str(error) or "it is silent"
        raise Unavailable(f"the OpenID provider can't be reached at {url}: {cause}") from None
    except msgspec.DecodeError as error:
        raise Unavailable(f"the answer at {url} is not an OpenID provider's: {error}") from None
