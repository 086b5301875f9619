"""A primary shows a commit that no standby has, once its wait is cut short. Nobody may use it."""

import asyncio

import pytest

from allotd.events.errors import StoreError
from allotd.events.log import open_store
from allotd.events.log.backups import back_up
from allotd.events.log.store import closing_store
from tests.daemon.server.replication.probes import role, takes_a_write
from tests.daemon.server.replication.test_failover import SHORT_LEASE, pair
from tests.events.log.entries import entry, lines
from tests.support.builders import node, path
from tests.support.postgres import running_postgres
from tests.support.waits import until

pytestmark = pytest.mark.usefixtures("postgres")

WAITING = "FROM pg_stat_activity WHERE wait_event = 'SyncRep'"
# Otherwise a renewal may be first to wait, and keep the append from the head's row.
RENEWALS_DO_NOT_WAIT = """
    CREATE FUNCTION hurry() RETURNS trigger LANGUAGE plpgsql
    AS 'BEGIN SET LOCAL synchronous_commit = local; RETURN new; END';
    CREATE TRIGGER hurry BEFORE UPDATE OF settled ON log0.allotd_head EXECUTE FUNCTION hurry()
"""


@pytest.fixture
def servers():
    with running_postgres() as primary, running_postgres(primary) as standby:
        yield primary, standby


@pytest.mark.parametrize("cut", ["pg_cancel_backend", "pg_terminate_backend"])
async def test_the_store_gives_out_no_record_until_a_standby_has_it(
    servers, tmp_path, monkeypatch, cut
):
    primary, standby = servers
    url = f"{primary.new_log()}&client_min_messages=error"
    async with (
        closing_store(await open_store(tmp_path, url)) as store,
        closing_store(await open_store(tmp_path, url, read_only=True)) as newcomer,
    ):
        first, second = entry(1), entry(2)
        await store.append([first])
        with standby.down(), monkeypatch.context() as patch:
            patch.setattr("allotd.events.log.postgres.store.STANDBY_SECONDS", 0.1, raising=False)
            appending = asyncio.create_task(store.append([second]))
            await until(lambda: primary.sql(f"SELECT {cut}(pid) {WAITING}"))
            with pytest.raises(StoreError):
                await appending
            await until(lambda: primary.sql("SELECT seq FROM log0.allotd_head") == "2")
            for reading in (
                store.head,
                lambda: store.read(0, 5),
                lambda: store.read(0, 5, subject=second.subject),
                lambda: store.logged([(second.source, second.id)]),
                lambda: store.about([second.subject], [second.type]),
                newcomer.head,
                lambda: back_up(newcomer, tmp_path / "backup"),
            ):
                with pytest.raises(StoreError, match="no synchronous standby confirms"):
                    await reading()
            assert await store.read(0, 5, until=1) == lines([first])
            assert primary.sql(f"SELECT count(*) {WAITING}") == "0"
        await until(lambda: primary.sql("SELECT 1 FROM pg_stat_replication"))
        assert await store.read(0, 5) == await newcomer.read(0, 5) == lines([first, second])


async def test_what_was_signed_without_a_standby_survives_its_promotion(servers, tmp_path):
    primary, standby = servers
    both = primary.new_log().replace("/postgres?", f",127.0.0.1:{standby.port}/postgres?")
    async with pair(tmp_path, both, *SHORT_LEASE) as (leader, follower):
        await leader.post(node("kept"))
        await leader.settle()
        signed = (await leader.request("GET", "/v1/checkpoint")).body
        seq = int(signed.split()[1])
        primary.sql(RENEWALS_DO_NOT_WAIT)
        standby.crash()
        posting = asyncio.create_task(leader.try_post(node("doubtful")))
        await until(lambda: primary.sql(f"SELECT pg_terminate_backend(pid) {WAITING}"))
        assert (await posting).status == 503

        async def both_know():
            return {await role(leader), await role(follower)} == {"cut-off"}

        await until(both_know, 30)
        assert (await leader.request("GET", "/v1/checkpoint")).body == signed
        assert (await leader.request("GET", path("nodes", "doubtful"))).status == 404
        assert b"doubtful" not in (await leader.request("GET", "/v1/export")).body
        assert (await leader.request("GET", f"/v1/proofs/inclusion?seq={seq + 1}")).status == 422
        assert (await follower.request("GET", "/v1/checkpoint")).status == 503
        assert "synchronous_standby_names" in leader.log

        primary.crash()
        standby.start()
        standby.promote()
        await until(lambda: takes_a_write(follower), 30)
        assert (await follower.request("GET", path("nodes", "doubtful"))).status == 404
        assert (await leader.request("GET", f"/v1/proofs/consistency?old={seq}")).status == 200
