"""Who can sign the checkpoints of a log in PostgreSQL."""

import shutil
from base64 import b64decode

from allotd.events.log.backups import restore
from allotd.events.log.checkpoint import PRIVATE_KEY_FILE, PUBLIC_KEY_FILE, Verifier, load_signer
from tests.daemon.server.replication.probes import role
from tests.release.surfaces import DUMPS
from tests.support.builders import node
from tests.support.cluster import Cluster


def verifier(daemon):
    return Verifier.parse((daemon.data / PUBLIC_KEY_FILE).read_text())


async def checkpoint(daemon):
    answer = await daemon.request("GET", "/v1/checkpoint")
    assert answer.status == 200, answer.body
    return answer.body.decode()


async def test_a_daemon_without_the_key_leads_but_signs_only_once_it_is_copied(postgres, tmp_path):
    url = postgres.restored("")
    async with Cluster(tmp_path / "a", store=url) as first:
        await first.post(node("n1"))
    assert "PRIVATE+KEY" not in postgres.dump(url.rpartition("/")[2])
    async with Cluster(tmp_path / "b", store=url) as second:
        second.token = first.token
        await second.post(node("n2"))
        assert await role(second) == "leader"
        refusal = await second.request("GET", "/v1/checkpoint")
        assert refusal.status == 503
        assert "checkpoint.key is missing" in refusal.json["detail"]
        public = await second.request("GET", "/v1/checkpoint/key")
        assert public.body.decode().strip() == str(verifier(first))

        load_signer(second.data)
        assert "another log's" in (await second.request("GET", "/v1/checkpoint")).json["detail"]
        shutil.copy(first.data / PRIVATE_KEY_FILE, second.data)
        assert verifier(first).open(await checkpoint(second)).size == second.state.seq


async def test_a_key_that_was_shared_through_the_database_moves_to_the_folder(postgres, tmp_path):
    url = postgres.restored((DUMPS / "0.2.0.sql").read_text())
    name, key = url.rpartition("/")[2], load_signer(tmp_path)
    async with Cluster(tmp_path / "probe", store=url, new_admin_token=True) as probe:
        sql = probe.writer.store.channel().value
        await sql(
            "UPDATE allotd_key SET public = $1, private = $2", str(key.verifier), key.secret()
        )
        size = probe.state.seq
        earlier = key.sign(size, await probe.daemon.services.past.tiles.hash((0, size)))
    async with Cluster(tmp_path / "data", store=url, new_admin_token=True) as daemon:
        assert "PRIVATE+KEY" not in postgres.dump(name)
        await daemon.restart(new_admin_token=False)
        old, new = (verifier(daemon).open(note) for note in (earlier, await checkpoint(daemon)))
        proof = await daemon.get("/v1/proofs/consistency", old=old.size, size=new.size)
        assert [b64decode(proof[root]) for root in ("old_root", "root")] == [old.root, new.root]


async def test_a_move_from_sqlite_keeps_the_key_whichever_daemon_starts_first(
    cluster, database, tmp_path
):
    await cluster.stop()
    await restore(cluster.data, cluster.data, database)
    auditor = verifier(cluster)
    async with Cluster(tmp_path / "other", store=database):
        await cluster.start(store=database)
        assert auditor.open(await checkpoint(cluster)).size == cluster.state.seq
        await cluster.stop()
