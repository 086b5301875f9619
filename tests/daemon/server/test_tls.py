"""Daemons that listen off loopback, on a network that nothing else is on."""

import asyncio
import json
import shutil
import subprocess
import sys
from contextlib import AsyncExitStack

import pytest

from tests.support.agents import QUIET_NODE, environment, kill_tasks
from tests.support.certificates import self_signed
from tests.support.networks import two_machines
from tests.support.processes import ALLOTD
from tests.support.waits import until

EVERYWHERE = "--listen", "0.0.0.0:7480"
HEAD = "https://192.0.2.1:7480"
# It prints the status and the body, and checks a certificate as curl would.
FETCH = """
import ssl, sys, urllib.error, urllib.request as r
method, url, token, *ca = sys.argv[1:]
tls = ssl.create_default_context(cafile=ca[0]) if ca else None
if tls:
    tls.verify_flags |= ssl.VERIFY_X509_STRICT
opener = r.build_opener(r.ProxyHandler({}), r.HTTPSHandler(context=tls))
try:
    answer = opener.open(r.Request(url, None, {"Authorization": f"Bearer {token}"}, method=method))
except urllib.error.HTTPError as error:
    answer = error
print(answer.status, answer.read().decode())
"""


class Site:
    def __init__(self, folder, machines, stack):
        self.folder, self._stack = folder, stack
        self.head, self.other = machines

    def _options(self, data, variables):
        return {"env": environment(ALLOTD_DATA=str(self.folder / data), **variables), "cwd": "/"}

    async def attempt(self, machine, *words, data="none", program=ALLOTD, **variables):
        """The exit code, and all that it wrote."""
        options = self._options(data, variables) | {"stderr": subprocess.STDOUT, "timeout": 100}
        command = [*machine.prefix, program, *words]
        done = await asyncio.to_thread(subprocess.run, command, stdout=subprocess.PIPE, **options)
        return done.returncode, done.stdout.decode()

    async def run(self, *arguments, **options):
        code, out = await self.attempt(*arguments, **options)
        assert code == 0, out
        return out

    async def fetch(self, machine, url, *ca_file, method="GET", token=""):
        words = "-c", FETCH, method, url, token, *ca_file
        return await self.run(machine, *words, program=sys.executable)

    async def start(self, machine, *words, data="head", awaited="ready", **variables):
        log = self.folder / f"{data}.log"
        with log.open("wb") as file:
            options = self._options(data, variables) | {"stdout": file, "stderr": file}
            process = await asyncio.create_subprocess_exec(
                *machine.prefix, ALLOTD, *words, **options
            )
        self._stack.push_async_callback(stop, process)

        def is_up():
            assert process.returncode is None, log.read_text()
            return awaited in log.read_text()

        await until(is_up, 100)
        return process

    async def joining(self, *flags):
        """The variables in the command that `allotd token` prints."""
        made = json.loads(await self.run(self.head, "token", "--json", *flags, data="head"))
        return dict(word.split("=") for word in made["command"].split() if "=" in word)


async def stop(process):
    if process.returncode is None:
        process.terminate()
    return await process.wait()


@pytest.fixture
async def site(tmp_path):
    with two_machines() as machines:
        async with AsyncExitStack() as stack:
            stack.callback(kill_tasks, tmp_path)
            yield Site(tmp_path, machines, stack)


async def test_a_machine_joins_over_tls_with_only_the_printed_command(site, public):
    await site.start(site.head, "up", *EVERYWHERE, "--node=n1", *QUIET_NODE, awaited="Try:")
    assert "Dashboard: http://127.0.0.1:7480/#token=" in (site.folder / "head.log").read_text()
    join, user = await site.joining("--node=n2"), await site.joining("--role=admin")
    assert join["ALLOTD_URL"] == HEAD
    agent = "agent", "--node=n2", "--label=far=yes", *QUIET_NODE
    await site.start(site.other, *agent, data="n2", awaited="connected", **join)

    script = 'echo "$ALLOTD_URL $ALLOTD_TOKEN"; exec sleep 600'
    job = "run", "-d", "--name=j", "--select=far=yes", "--job-token", "sh", "-c", script
    await site.run(site.other, *job, **user)

    async def written():
        code, out = await site.attempt(site.other, "logs", "j", **user)
        return not code and out.startswith(HEAD) and out.split()

    own = dict(zip(user, await until(written, 60), strict=True))
    assert await site.run(site.other, "exec", "j", "--", "echo", "inside", **own) == "inside\n"
    await site.run(site.head, "slurm", "link", public)
    assert " j " in await site.run(site.other, program=public / "squeue", **own)


@pytest.mark.parametrize("host", ["0.0.0.0", "192.0.2.1"])
async def test_plain_http_is_served_only_to_loopback(site, host):
    await site.start(site.head, "serve", "--listen", f"{host}:7480")
    token, ca_file = (site.folder / "head/admin.token").read_text().strip(), "head/authority.pem"
    assert (await site.joining())["ALLOTD_URL"] == HEAD
    for machine, url, status in (
        (site.head, "http://127.0.0.1:7480", "200"),
        (site.head, "https://localhost:7480", "200"),
        (site.other, HEAD, "200"),
        (site.other, "http://192.0.2.1:7480", "503"),
    ):
        answer = await site.fetch(machine, f"{url}/v1/whoami", site.folder / ca_file, token=token)
        assert answer.split()[0] == status, url
    assert "only by https" in answer
    assert (site.folder / "head/authority.key").stat().st_mode & 0o077 == 0


async def test_no_client_sends_a_token_in_the_clear_or_to_an_impostor(site, public):
    real = await site.start(site.head, "serve", *EVERYWHERE)
    user = await site.joining("--role=viewer")
    await stop(real)
    await site.run(site.head, "slurm", "link", public)

    async def refusals(cause, **changes):
        for words, program in ((["nodes"], ALLOTD), ([], public / "sinfo")):
            code, out = await site.attempt(site.other, *words, program=program, **user | changes)
            assert (code, cause in out) == (1, True), out
        assert "/v1/" not in (site.folder / "impostor.log").read_text()

    impostor = "serve", *EVERYWHERE, "--access-log"
    process = await site.start(site.head, *impostor, data="impostor")
    await refusals("not the one that the token pins")
    await refusals(f"use {HEAD}", ALLOTD_URL="192.0.2.1:7480")
    await stop(process)

    cert, key = self_signed(site.folder, valid_for="IP:192.0.2.1")
    await site.start(site.head, *impostor, "--tls-cert", cert, "--tls-key", key, data="impostor")
    await refusals("not trusted")


async def test_a_pinned_token_outlasts_a_restart_and_a_move_to_a_certificate(site):
    process = await site.start(site.head, "serve", *EVERYWHERE)
    user = await site.joining("--role=viewer")
    cert, key = self_signed(site.folder, valid_for="IP:192.0.2.1")
    for flags in ((), ("--tls-cert", cert, "--tls-key", key)):
        assert await stop(process) == 0
        process = await site.start(site.head, "serve", *EVERYWHERE, *flags)
        await site.run(site.other, "nodes", SSL_CERT_FILE=str(cert), **user)


async def test_a_cluster_that_served_plain_http_must_say_which_it_wants(site):
    process = await site.start(site.head, "serve", *EVERYWHERE, "--plain-http")
    user = await site.joining("--role=viewer")
    assert user["ALLOTD_URL"] == "http://192.0.2.1:7480"
    await site.run(site.other, "nodes", **user)
    await stop(process)
    # What is left is what 0.2.0 leaves. A start on loopback in between changes nothing.
    (site.folder / "head/exposed").unlink()
    await stop(await site.start(site.head, "serve"))
    for command in (["serve"], ["up", *QUIET_NODE]):
        code, out = await site.attempt(site.head, *command, *EVERYWHERE, data="head")
        assert (code, "Give --plain-http to go on as before, or --tls" in out) == (1, True)

    await stop(await site.start(site.head, "serve", *EVERYWHERE, "--tls"))
    await site.start(site.head, "serve", *EVERYWHERE)
    pin = (await site.joining())["ALLOTD_TOKEN"].partition(".")[2]
    await site.run(
        site.other, "nodes", ALLOTD_URL=HEAD, ALLOTD_TOKEN=f"{user['ALLOTD_TOKEN']}.{pin}"
    )


async def test_a_cluster_leaves_loopback_unasked_but_never_makes_a_second_authority(site):
    await stop(await site.start(site.head, "serve"))
    await stop(await site.start(site.head, "serve", *EVERYWHERE))
    (site.folder / "head/authority.key").unlink()
    (site.folder / "restored").mkdir()
    shutil.copy(site.folder / "head/log.sqlite", site.folder / "restored")
    for data in ("head", "restored"):
        code, out = await site.attempt(site.head, "serve", *EVERYWHERE, data=data)
        assert (code, "Put its authority.key there" in out) == (1, True)


async def test_daemons_on_a_database_share_an_authority_that_it_does_not_hold(
    site, postgres, database
):
    # A Unix socket is reached from any network.
    schema = database.rpartition("=")[2]
    store = f"postgresql://allotd@/postgres?host={postgres.folder}&port={postgres.port}"
    serve = "serve", "--store", f"{store}&search_path={schema}", "--listen"
    leader = await site.start(site.head, *serve, "192.0.2.1:7480")
    await site.start(site.other, *serve, "192.0.2.2:7480", data="other")
    admin = await site.joining("--role=admin") | {"ALLOTD_URL": "https://192.0.2.2:7480"}
    await site.run(site.head, "token", "forwarded", **admin)

    ca_file, secret = site.folder / "head/authority.pem", admin["ALLOTD_TOKEN"]
    asked = await site.fetch(
        site.other, f"{HEAD}/authority.key", ca_file, method="POST", token=secret
    )
    assert asked.startswith("403")
    dumping = [postgres._binaries / "pg_dump", "--schema", schema, store]
    dump = (await asyncio.to_thread(subprocess.check_output, dumping)).decode()
    key = (site.folder / "other/authority.key").read_bytes().splitlines()[1]
    assert ca_file.read_bytes().hex() in dump
    assert not any(each in dump for each in (key.decode(), key.hex()))

    await stop(leader)
    await site.run(
        site.head, "token", "after", **admin | {"ALLOTD_URL": f"{HEAD},{admin['ALLOTD_URL']}"}
    )
