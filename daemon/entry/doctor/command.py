"""The command, which takes the agent's own flags."""

import asyncio
import shutil
import tempfile
from collections.abc import AsyncIterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from urllib.parse import quote

from allotd.api.client import Client
from allotd.daemon.agent.hardware import discovery
from allotd.daemon.agent.hardware.gpus import NUMBERS_FILE, Gpus
from allotd.daemon.agent.service.loop import run_agent
from allotd.daemon.clients.cli.display.output import say
from allotd.daemon.clients.cli.errors import Failure
from allotd.daemon.clients.cli.options.connection import LOCAL, Connection
from allotd.daemon.common.local import ADMIN_TOKEN_FILE, default_data_folder
from allotd.daemon.common.logs import configure_logs
from allotd.daemon.entry.agent import REMOVES_IPC
from allotd.daemon.entry.doctor import checks
from allotd.daemon.entry.doctor.checks import Finding, Probes
from allotd.daemon.entry.node_options import THIS_MACHINE, NodeOptions, settings_of
from allotd.daemon.server.serve import running
from allotd.daemon.server.settings import Settings
from allotd.events.data import check_name
from allotd.events.errors import Invalid, NotFound

_ANY_IMAGE = "docker.io/library/debian:stable-slim"


async def doctor(
    *,
    image: str | None = None,
    data: Path | None = None,
    options: NodeOptions = THIS_MACHINE,
    connection: Connection = LOCAL,
) -> None:
    """Try this machine as a node, with real tasks. Give it the flags that its agent will have.

    The cluster is only asked for its time, and logs nothing.

    Parameters
    ----------
    image
        The image for a container's probe. By default Debian's, and only if there are GPUs.
    data
        The agent's folder, which says which GPUs the node should have.
    """
    check_name("--node", options.name)
    configure_logs("error", "text")
    failures = 0
    for findings in (
        _of_the_cluster(connection, options.name),
        _of_this_machine(options, data, image),
    ):
        async for finding in findings:
            say(f"{'FAILED' if finding.advice else 'ok':<7}{finding.check}: {finding.seen}")
            if finding.advice:
                failures += 1
                say(f"{'':<7}{finding.advice}")
    if failures:
        raise Failure(f"{failures} of its checks failed")


async def _of_the_cluster(connection: Connection, node: str) -> AsyncIterator[Finding]:
    try:
        client = connection.open(patience=0)
    except (Failure, Invalid) as error:
        yield Finding(
            "daemon",
            str(error),
            checks.NO_DAEMON,
        )
        return
    async with client:
        async for finding in checks.of_the_daemon(client, node):
            yield finding


async def _of_this_machine(
    options: NodeOptions, data: Path | None, image: str | None
) -> AsyncIterator[Finding]:
    if discovery.logind_removes_ipc():
        yield Finding("logind", *REMOVES_IPC.split("; "))
    with tempfile.TemporaryDirectory() as folder:
        (home := Path(folder, "agent")).mkdir()
        with suppress(OSError):
            shutil.copy(
                (data or default_data_folder())
                / "agents"
                / quote(options.name, safe="")
                / NUMBERS_FILE,
                home,
            )
        async with running(Settings(data=Path(folder, "daemon"), listen="127.0.0.1:0")) as daemon:
            token = Path(folder, "daemon", ADMIN_TOKEN_FILE).read_text().strip()  # noqa: ASYNC240
            async with Client(daemon.url, token) as client:
                gpus = Gpus(home)
                settings = settings_of(
                    replace(options, taint=()), home, gpus, client.transport, None
                )
                agent = asyncio.create_task(run_agent(settings, client, gpus))
                try:
                    await _until_registered(client, options.name, agent)
                    probes = Probes(client, options.name, settings.tasks, gpus)
                    async for finding in probes.run(
                        image or (_ANY_IMAGE if gpus.devices else None)
                    ):
                        yield finding
                finally:
                    agent.cancel()
                    await asyncio.gather(agent, return_exceptions=True)


async def _until_registered(client: Client, node: str, agent: asyncio.Task[None]) -> None:
    while not agent.done():
        with suppress(NotFound):
            await client.node(node)
            return
        await asyncio.sleep(0.05)
    await agent
