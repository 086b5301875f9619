"""`allotd login` and `logout`."""

import webbrowser
from pathlib import Path
from typing import Annotated

import msgspec
from cyclopts import Parameter

from allotd.api.client.blocking import BlockingTransport
from allotd.api.client.credentials import Credentials
from allotd.api.client.sessions import session_file
from allotd.api.client.transport import route
from allotd.daemon.clients.cli.brief import brief
from allotd.daemon.clients.cli.display.output import local_time, note, say
from allotd.daemon.clients.cli.errors import Failure
from allotd.daemon.clients.login.browser import get_proof
from allotd.events import pins
from allotd.events.log.folder import write_whole
from allotd.projections.views import SessionView, SignInView


@brief
async def login(
    url: Annotated[str | None, Parameter(env_var="ALLOTD_URL")] = None,
    *,
    ca_file: Annotated[Path | None, Parameter(env_var="ALLOTD_CA_FILE")] = None,
    no_browser: bool = False,
    port: int = 0,
) -> None:
    """Sign in at the cluster's OpenID provider. Commands then need no token for 12 hours.

    Parameters
    ----------
    url
        The daemon's URL, or several with commas. By default, that of your last session.
    ca_file
        The certificate authority to trust for https, in PEM.
    no_browser
        Only print the address to open.
    port
        The port on this machine that the provider sends the browser back to. By default, any.
    """
    file = session_file()
    last = msgspec.json.decode(file.read_bytes()) if not url and file.exists() else {}
    trusted = str(ca_file.absolute()) if ca_file else last.get("ca_file")
    if not (url or last):
        raise Failure("which cluster?", "Try: allotd login https://HOST:7480")
    credentials = Credentials.of(url or last["urls"], "", trusted)
    if not all(map(pins.is_private, credentials.urls)):
        raise Failure("a sign-in crosses the network only over TLS", "Give an https:// URL.")
    transport = BlockingTransport(credentials, timeout=30, patience=2)
    answer = await transport.request("GET", route("sign-in"))
    if (provider := msgspec.json.decode(answer, type=SignInView | None)) is None:
        raise Failure("this cluster has no OpenID provider", "An admin names one under `oidc`.")

    def show(address: str) -> None:
        note("To sign in, open this in a browser on this machine:")
        note(address)
        if not no_browser:
            webbrowser.open(address)

    proof = msgspec.json.encode(get_proof(provider, port, show))
    answer = await transport.request("POST", route("sign-in"), body=proof, repeatable=False)
    session = msgspec.json.decode(answer, type=SessionView)
    saved = {"urls": credentials.urls, "ca_file": trusted, "token": session.token}
    file.parent.mkdir(0o700, parents=True, exist_ok=True)
    write_whole(file, msgspec.json.encode(saved | {"seq": session.seq}))
    say(f"signed in as {session.user}, until {local_time(session.expires)}")


def logout() -> None:
    """Forget the session that `allotd login` began."""
    session_file().unlink(missing_ok=True)
    say("signed out")
