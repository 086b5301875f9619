"""Gets an authorization code through a browser, with a redirect to loopback and PKCE (RFC 8252)."""

import base64
import hashlib
import secrets
import time
from collections.abc import Callable
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import parse_qsl, urlencode, urlsplit

from allotd.events.errors import Unauthenticated
from allotd.projections.views import SignInView

_PATIENCE_SECONDS = 600


def get_proof(provider: SignInView, port: int, show: Callable[[str], None]) -> dict[str, str]:
    """The body for `POST /v1/sign-in`. `show` is given the address that the person must open."""
    state, nonce, verifier = (secrets.token_urlsafe(32) for _ in range(3))
    answer: dict[str, str] = {}

    class Redirected(BaseHTTPRequestHandler):
        timeout = 2  # A browser opens connections that it never uses.

        def do_GET(self) -> None:
            query = dict(parse_qsl(urlsplit(self.path).query))
            if is_ours := query.get("state") == state:
                answer.update(query)
            self.send_response(200 if is_ours else 404)
            self.send_header("Content-Type", "text/plain")
            self.end_headers()
            self.wfile.write(b"Go back to your terminal.\n" * is_ours)

        def log_message(self, *_: object) -> None:
            """The request's line holds the code."""

    with HTTPServer(("127.0.0.1", port), Redirected) as server:
        redirect_uri = f"http://127.0.0.1:{server.server_port}/"
        challenge = base64.urlsafe_b64encode(hashlib.sha256(verifier.encode()).digest())
        query = {"response_type": "code", "client_id": provider.client_id, "scope": provider.scope}
        query |= {"redirect_uri": redirect_uri, "state": state, "nonce": nonce}
        query |= {"code_challenge": challenge.decode().rstrip("="), "code_challenge_method": "S256"}
        endpoint = provider.authorization_endpoint
        show(f"{endpoint}{'&' if '?' in endpoint else '?'}{urlencode(query)}")
        server.timeout, deadline = 1, time.monotonic() + _PATIENCE_SECONDS
        while not answer and time.monotonic() < deadline:
            server.handle_request()
    if "code" not in answer:
        cause = answer.get("error_description") or answer.get("error") or "nobody came back in time"
        raise Unauthenticated(f"the provider signed nobody in: {cause}")
    proof = {"code": answer["code"], "code_verifier": verifier, "nonce": nonce}
    return proof | {"redirect_uri": redirect_uri}
