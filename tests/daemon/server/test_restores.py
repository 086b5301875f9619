"""Nothing that was given out after a backup is given out again, however the backup comes back."""

import shutil

import pytest

from allotd.api.client import Client
from allotd.events.log import backups
from allotd.events.log.sqlite import LOG_FILE
from tests.support.builders import job, node, path
from tests.support.cluster import Cluster
from tests.support.replay import check_replay

CPU = {"cpu": 1}


async def run_one(cluster, name):
    """Gives its number, and the id of its allocation."""
    await cluster.step(job(name, CPU))
    [task] = await cluster.items("/v1/allocations", job=name)
    return (await cluster.get(path("jobs", name)))["number"], task["id"]


class Lost:
    """A stopped cluster with a backup, and what it did after that."""

    async def live(self, cluster, backup):
        self.cluster, self.backup = cluster, backup
        await cluster.step(node("n", cpu=99))
        self.leaver = await cluster.issue("leaver", "submitter")
        self.kept, _ = await run_one(cluster, "kept")
        await backups.back_up(cluster.writer.store, backup)
        self.number, self.allocation = await run_one(cluster, "again")
        await cluster.request("DELETE", path("tokens", "leaver"))
        async with Client(cluster.url, cluster.token) as client:
            self.last = [line async for line in client.events()][-1]
        await cluster.stop()

    def drop_log(self):
        for file in self.cluster.data.glob(f"{LOG_FILE}*"):
            file.unlink()


@pytest.fixture
async def lost(cluster, tmp_path):
    await (lost := Lost()).live(cluster, tmp_path / "monday")
    return lost


async def by_command(lost):
    lost.drop_log()
    await backups.restore(lost.backup, lost.cluster.data)


async def by_copying(lost):
    lost.drop_log()
    shutil.copy(lost.backup, lost.cluster.data / LOG_FILE)


@pytest.mark.parametrize("restore", [by_command, by_copying])
async def test_no_number_id_or_revoked_token_comes_back(lost, cluster, restore):
    await restore(lost)
    await cluster.start()
    assert (await cluster.request("GET", "/v1/whoami", token=lost.leaver)).status == 401
    number, allocation = await run_one(cluster, "again")
    assert lost.number < number < 2**32
    assert allocation != lost.allocation
    assert (await cluster.get(path("jobs", str(number))))["id"] == "again"
    assert (await cluster.get(path("jobs", str(lost.kept))))["id"] == "kept"
    assert (await cluster.request("GET", path("jobs", str(lost.number)))).status == 404
    assert [each["id"] for each in await cluster.items("/v1/jobs", limit=1)] == ["kept", "again"]
    await cluster.restart()
    assert len(await cluster.items("/v1/events", type="log.restored")) == 1
    await check_replay(cluster.writer)


async def test_a_second_restore_of_one_backup_goes_further(lost, cluster):
    numbers = []
    for _ in range(2):
        await by_command(lost)
        await cluster.start()
        numbers += await run_one(cluster, "again")
        await cluster.stop()
    assert len(set(numbers)) == 4


async def test_a_follower_of_the_log_notices(lost, cluster):
    await by_command(lost)
    await cluster.start()
    for name in "abc":
        await run_one(cluster, name)
    assert cluster.state.seq > lost.last.seq
    async with Client(cluster.url, cluster.token) as client:
        page = await client.events_after(lost.last.seq, lost.last.recorded)
    assert page.items[0].type == "log.restored"
    headers = {"Last-Event-ID": str(lost.last.seq)}
    async with cluster.open("GET", "/v1/events/stream", headers=headers) as stream:
        assert b'"log.restored"' in await stream.content.readuntil(b"}\n\n")


@pytest.mark.parametrize("has_newer", [False, True])
async def test_elsewhere_revocations_come_from_the_newer_log_or_are_listed(
    lost, tmp_path, has_newer
):
    told, newer = [], lost.cluster.data if has_newer else None
    await backups.restore(lost.backup, tmp_path / "new", None, newer, told.append)
    assert ("leaver" in told[0].revoked, "leaver" in told[0].working) == (has_newer, not has_newer)
    async with Cluster(tmp_path / "new") as new:
        new.token = lost.cluster.token
        answer = await new.request("GET", "/v1/whoami", token=lost.leaver)
        assert answer.status == (401 if has_newer else 200)
        assert (await run_one(new, "again"))[0] > lost.number


async def test_a_move_between_stores_changes_no_number(lost, cluster, database):
    await backups.restore(cluster.data, cluster.data, database)
    await cluster.start(store=database)
    number, _ = await run_one(cluster, "next")
    assert number == cluster.state.jobs["next"].seq
