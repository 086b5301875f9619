"""A real daemon whose disk fills up, or gives back something else than was written."""

import asyncio
import resource
import subprocess
from contextlib import contextmanager

import pytest

from allotd.events.log.sqlite import LOG_FILE
from tests.support.builders import node, path
from tests.support.processes import ALLOTD, Server
from tests.support.waits import until


@pytest.fixture
def small_disk(tmp_path):
    disk = tmp_path / "disk"
    disk.mkdir()
    mount = ["mount", "-t", "tmpfs", "-o", "size=4m", "tmpfs", disk]
    if subprocess.run(mount, capture_output=True).returncode:
        pytest.skip("this user can't mount a file system; the file size limit stands in for it")
    yield disk
    subprocess.run(["umount", "--lazy", disk], check=True)


@contextmanager
def no_space(server):
    ballast = server.data.with_name("ballast")
    with pytest.raises(OSError, match="No space left"):
        ballast.write_bytes(bytes(4 * 2**20))
    yield
    ballast.unlink()


@contextmanager
def no_growth(server):
    before = resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE)
    resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (0, before[1]))
    yield
    resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, before)


async def allotd(*arguments):
    command = [ALLOTD, *arguments]
    return await asyncio.to_thread(
        subprocess.run, command, capture_output=True, text=True, timeout=60
    )


@pytest.mark.parametrize(("folder", "full"), [("small_disk", no_space), ("tmp_path", no_growth)])
async def test_a_full_disk_refuses_writes_serves_reads_and_recovers(request, folder, full):
    batch = [node(f"refused{n}") for n in range(200)]
    async with Server(request.getfixturevalue(folder) / "data") as server:
        await server.post(node("before"))
        with full(server):
            for _ in range(2):
                refused = await server.try_post(*batch)
                assert (refused.status, refused.headers["Retry-After"]) == (503, "1")
            assert (await server.get(path("nodes", "before")))["status"] == "ready"
            assert len(await server.items("/v1/events", type="node.registered")) == 1
            assert (await server.request("GET", "/v1/checkpoint")).status == 200

        async def recovered():
            return (await server.try_post(node("after"))).status == 200

        await until(recovered)
        await server.kill()
        await server.start()
        assert {each["id"] for each in await server.items("/v1/nodes")} == {"before", "after"}


async def test_a_damaged_log_stops_the_start_and_its_advice_works(server, tmp_path):
    await server.post(*(node(f"n{n}") for n in range(500)))
    export = f"/v1/export?until={(await server.settle())['seq']}"
    records = (await server.request("GET", export)).body
    await allotd("log", "backup", tmp_path / "backup", "--data", server.data)
    assert await server.stop() == 0
    log = server.data / LOG_FILE
    with log.open("r+b") as file:
        file.seek(log.stat().st_size // 2)
        file.write(bytes(16_384))

    refused = await allotd("serve", "--data", server.data, "--listen", "127.0.0.1:0")
    assert refused.returncode == 1
    assert "the log is damaged" in refused.stderr
    assert "allotd log restore" in refused.stderr
    assert "Traceback" not in refused.stderr

    log.rename(tmp_path / "damaged")
    restored = await allotd("log", "restore", tmp_path / "backup", "--data", server.data)
    assert restored.returncode == 0, restored.stderr
    await server.start()
    assert (await server.request("GET", export)).body == records
