"""`allotd up`."""

import asyncio
import os
import shlex
import shutil
import sysconfig
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import uvloop

from allotd.api.auth.callers import digest, new_secret
from allotd.api.client import Client, Unreachable
from allotd.daemon.clients.cli.display.output import say
from allotd.daemon.clients.cli.errors import Failure
from allotd.daemon.common.local import URL_FILE, default_data_folder, find_local_daemon
from allotd.daemon.common.logs import configure_logs
from allotd.daemon.common.signals import until_signalled
from allotd.daemon.entry.agent import be_a_node
from allotd.daemon.entry.node_options import THIS_MACHINE, NodeOptions
from allotd.daemon.entry.serve import DEFAULTS, DaemonOptions
from allotd.daemon.server.serve import Daemon, running
from allotd.daemon.server.settings import Settings
from allotd.events import limits, pins
from allotd.events.data import DAEMON, check_name
from allotd.events.decisions import TokenIssued, TokenRevoked
from allotd.events.envelope import Event
from allotd.events.errors import StoreError
from allotd.events.facts import NodeRegistered
from allotd.events.log.folder import write_whole
from allotd.events.record import Record


def up(
    *,
    url: str | None = None,
    ca_file: Path | None = None,
    daemon: DaemonOptions = DEFAULTS,
    machine: NodeOptions = THIS_MACHINE,
) -> None:
    """Run the daemon with its dashboard, and an agent for this machine.

    Tasks go on running when it stops, and the next `allotd up` picks them up.

    Parameters
    ----------
    url
        With --tls-cert: the daemon's URL, by the name in its certificate.
    ca_file
        With --tls-cert: the authority that signed the certificate, unless the system trusts it.
    """
    check_name("--node", machine.name)
    configure_logs(daemon.log_level, daemon.log_format)
    try:
        uvloop.run(until_signalled(_run(daemon.settings(), machine, url, ca_file)))
    except StoreError as error:
        raise Failure(str(error)) from None


async def _run(
    settings: Settings, machine: NodeOptions, url: str | None, ca_file: Path | None
) -> None:
    async with running(settings) as daemon:
        url = url or daemon.url
        token = (
            _given_token(settings.data)
            if settings.store
            else await _new_token(daemon, machine.name)
        )
        client = Client(url, token, ca_file=ca_file, patience=0)
        async with client, asyncio.TaskGroup() as group:
            await _check_reachable(client)
            write_whole(settings.data / URL_FILE, f"{client.transport.url}\n".encode())
            group.create_task(
                be_a_node(machine, settings.data, client, _own_token(daemon, settings.data))
            )
            await _registration(daemon, machine.name)
            _welcome(client.transport.url, settings.data, ca_file)
            await daemon.wait()


async def _check_reachable(client: Client) -> None:
    """The agent would try for ever."""
    try:
        await client.transport.request("GET", "/healthz")
    except Unreachable as error:
        raise Failure(
            f"the agent can't reach the daemon: {error}",
            "With --tls-cert, give --url with the certificate's name, and --ca-file unless the "
            "system trusts its authority.",
        ) from None


def _given_token(data: Path) -> str:
    """A daemon on a database may only follow, and then can't issue one by itself."""
    local = find_local_daemon(data)
    if token := os.environ.get("ALLOTD_TOKEN") or (local and local.token):
        return token
    raise Failure(
        "this machine's agent has no token", "Set ALLOTD_TOKEN to one from `allotd token`."
    )


def _own_token(daemon: Daemon, data: Path) -> int | None:
    local = find_local_daemon(data)
    issued = local and daemon.writer.state.tokens_by_hash.get(digest(pins.split(local.token)[0]))
    return issued.seq if issued else None


async def _new_token(daemon: Daemon, node: str) -> str:
    """A new one each time, which is written nowhere that a task could read it."""
    name, secret = f"up@{node}".replace("/", "-")[: limits.ID_CHARACTERS], new_secret()
    old = [TokenRevoked()] if name in daemon.writer.state.tokens else []
    decisions = (*old, TokenIssued("agent", digest(secret), node))
    await daemon.writer.submit([Event(name, each, source=DAEMON) for each in decisions], DAEMON)
    return pins.join(secret, daemon.pin)


async def _registration(daemon: Daemon, node: str) -> None:
    """Wait for it, so that whoever acts on the welcome finds a node."""
    registered = asyncio.Event()

    def listen(records: Sequence[Record[Any]], _: object) -> None:
        if any(each.subject == node and isinstance(each.data, NodeRegistered) for each in records):
            registered.set()

    daemon.writer.listeners.append(listen)
    await registered.wait()
    daemon.writer.listeners.remove(listen)


def _welcome(url: str, data: Path, ca_file: Path | None) -> None:
    local = find_local_daemon(data)
    say(f"Dashboard: {url}/#token={local.token}" if local else f"Dashboard: {url}/")
    if data != default_data_folder():
        say(f"In other shells: export ALLOTD_DATA={shlex.quote(str(data.absolute()))}")
    if ca_file:
        say(f"In other shells: export ALLOTD_CA_FILE={shlex.quote(str(ca_file.absolute()))}")
    say(f"Try: {_program()} run --cpu 1 -- python3 -c 'print(1)'")


def _program() -> str:
    """After `make up`, it is not on the PATH."""
    installed = Path(sysconfig.get_path("scripts"), "allotd")
    return "allotd" if shutil.which("allotd") else shlex.quote(str(installed))
