"""`allotd token`."""

import secrets
import shlex
import socket

from cyclopts import App
from yarl import URL

from allotd.daemon.clients.cli.brief import brief
from allotd.daemon.clients.cli.display.output import Json, note, print_json, print_table, say, warn
from allotd.daemon.clients.cli.errors import Failure
from allotd.daemon.clients.cli.options.arguments import coming
from allotd.daemon.clients.cli.options.connection import LOCAL, Connection
from allotd.daemon.common.addresses import LOOPBACK_OF
from allotd.daemon.common.local import listens_on
from allotd.daemon.common.routes import find_address
from allotd.events import pins
from allotd.events.decisions import Role
from allotd.events.errors import Conflict

_LOOPBACK = ("127.0.0.1", "::1", "localhost")

token = App(name="token", help="Make a token for a machine or a program, or list or revoke them.")


@token.default
@token.command
@brief
async def create(
    name: str | None = None,
    /,
    *,
    role: Role | None = None,
    node: str | None = None,
    user: str | None = None,
    cluster: str | None = None,
    expires: str | None = None,
    json: Json = False,
    connection: Connection = LOCAL,
) -> None:
    """Make a token, and print it with the command that uses it. It is shown only this once.

    Parameters
    ----------
    name
        What the log calls its holder. By default, the node or the user.
    role
        By default `submitter` with --user, `bridge` with --cluster, and otherwise `agent`.
    node
        Let it speak only for this node.
    user
        The Unix user that its jobs run as.
    cluster
        For the role `bridge`, a name for its Kubernetes cluster. By default `kubernetes`.
    expires
        When it stops working: a time, or a while from now such as 90d. By default, never.
    """
    if user == "root":
        raise Failure("tasks never run as root", "Give another --user.")
    role = role or ("submitter" if user else "bridge" if cluster else "agent")
    name = name or (node or user or f"{role}-{secrets.token_hex(3)}").replace("/", "-")
    async with connection.open() as client:
        try:
            secret = await client.issue_token(
                name,
                role,
                node=node,
                user=user,
                cluster=cluster,
                expires=coming(expires),
                on_warning=warn,
            )
        except Conflict as error:
            revoking = shlex.join(["allotd", "token", "revoke", name])
            raise Failure(error.detail, f"Give another NAME, or first run: {revoking}") from None
        pinned = pins.split(secret)[1] is not None
        urls = [
            _for_other_machines(url, pinned=pinned) for url in client.transport.credentials.urls
        ]
    variables = f"ALLOTD_URL={shlex.quote(','.join(urls))} ALLOTD_TOKEN={secret}"
    joining = shlex.join(["allotd", "agent", *(["--node", node] if node else [])])
    program = {
        "agent": joining,
        "bridge": "allotd kubernetes",
        "login": "allotd login-service",
    }.get(role)
    command = f"{variables} {program}" if program else f"export {variables}"
    if json:
        fields = {"name": name, "role": role, "node": node, "user": user}
        print_json({**fields, "token": secret, "command": command})
        return
    say(secret)
    place = "To join, run this on the machine" if role == "agent" else "To use it"
    note(f"That is the {role} token {name}. It is shown only this once. {place}:")
    say(command)
    if role == "agent" and not node:
        note("This token can speak for any node. With --node NAME, one speaks only for its own.")
    if connection.ca_file and not pinned:
        note(f"Another machine also needs a copy of {connection.ca_file}, as ALLOTD_CA_FILE.")
    if URL(urls[0]).host in _LOOPBACK:
        note(
            "That URL works only on this machine. For others, start the daemon with "
            "--listen 0.0.0.0:7480, and put this machine's name in the URL."
        )


def _for_other_machines(url: str, *, pinned: bool) -> str:
    """An address needs no DNS, but a certificate from --tls-cert is for a name."""
    parts = URL(url)
    if parts.host not in _LOOPBACK or not (listen := listens_on(url)):
        return url
    host, port = listen
    if host in LOOPBACK_OF:
        address = find_address(url)
        by_name = parts.scheme == "https" or address in _LOOPBACK
        host = socket.gethostname() if by_name else address
    elif not pinned:
        return url
    scheme = "https" if pinned else parts.scheme
    return str(URL.build(scheme=scheme, host=host, port=port or parts.port))


@token.command(name="list")
@brief
async def list_tokens(*, json: Json = False, connection: Connection = LOCAL) -> None:
    """List the tokens that work."""
    async with connection.open() as client:
        tokens = [each async for each in client.tokens()]
    if json:
        print_json(tokens)
    else:
        rows = [
            (each.name, each.role, each.node, each.user, each.issued, each.expires)
            for each in tokens
        ]
        print_table(("NAME", "ROLE", "NODE", "USER", "ISSUED", "EXPIRES"), rows)


@token.command
@brief
async def revoke(name: str, /, *, connection: Connection = LOCAL) -> None:
    """Make a token stop working, at once.

    Parameters
    ----------
    name
        As `allotd token list` shows it.
    """
    async with connection.open() as client:
        left = await client.revoke_token(name)
    say(f"revoked {name}")
    if left.running or left.waiting:
        more = ", ..." if left.running > len(left.examples) else ""
        examples = f" ({', '.join(left.examples)}{more})" if left.running else ""
        note(
            f"It was the last token of {left.user or name}, so their job tokens have ended too. "
            f"Their jobs go on: {left.running} running{examples}, and {left.waiting} waiting."
        )
