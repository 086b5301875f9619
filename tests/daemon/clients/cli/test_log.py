"""`allotd log`, as an operator and an auditor type it."""

import asyncio
import json
import os
import shutil
import subprocess

import pytest

from allotd.events.log.checkpoint import load_signer
from allotd.events.log.merkle import leaf_hash, root_of
from tests.support.builders import event, job, node, report
from tests.support.cluster import Cluster
from tests.support.processes import ALLOTD


@pytest.fixture
def log(cluster, tmp_path):
    async def run(*arguments, stdin=b"", fails=None):
        """Its output, once it has succeeded or else failed with the text `fails`."""
        environment = {**os.environ, "ALLOTD_DATA": str(cluster.data)}
        done = await asyncio.to_thread(
            subprocess.run,
            [ALLOTD, "log", *map(str, arguments)],
            input=stdin,
            capture_output=True,
            cwd=tmp_path,
            env=environment,
        )
        assert b"Traceback" not in done.stderr, done.stderr.decode()
        assert done.returncode == (1 if fails else 0), done.stderr
        assert (fails or "") in done.stderr.decode()
        return done.stdout

    return run


@pytest.fixture(autouse=True)
async def history(cluster):
    await cluster.step(node("n1", cpu=8), job("j1", {"cpu": 2}), report("é/1", "n1", {"cpu": 1}))


async def test_an_export_verifies_and_replays(cluster, log, tmp_path):
    export = await log("export", "--checkpoint", "signed")
    assert export == await log("export", "--data", cluster.data)
    assert export.splitlines() == await cluster.writer.store.read(0, 999)
    trust = ("--checkpoint", "signed", "--key", cluster.data / "checkpoint.pub")
    assert b"Verified" in await log("verify", "-", *trust, stdin=export)
    edited = export.replace(b'"cpu":8', b'"cpu":9')
    await log("verify", "-", *trust, stdin=edited, fails="do not hash to the checkpoint's root")

    seq = cluster.state.seq
    await cluster.step(event("node.cordoned", "n1"))
    assert b"Not proved" in await log("verify", cluster.data, *trust)
    await log("verify", cluster.data, *trust, "--exact", fails="came after the checkpoint")
    replayed = json.loads(await log("replay", cluster.data, "--at", seq, "--json"))
    for name in ("nodes", "allocations", "jobs", "queues", "parked"):
        assert replayed[name] == await cluster.items(f"/v1/{name}", at=seq)
    await log("replay", cluster.data, "--at", "1h", fails="`at` is before the log")
    assert "é/1" in (await log("replay", "-", stdin=export)).decode()


async def test_an_illegal_decision_fails_though_the_daemons_key_signed_it(cluster, log, tmp_path):
    true = await cluster.writer.store.read(0, 999)
    lines = [line.replace(b'"cpu":8', b'"cpu":2') for line in true]
    signed = load_signer(cluster.data).sign(len(lines), root_of(list(map(leaf_hash, lines))))
    (tmp_path / "signed").write_text(signed)
    trust = ("--checkpoint", "signed", "--key", cluster.data / "checkpoint.pub")
    cause = "job.placed of j1: node n1 has less than 2 cpu available"
    await log("verify", "-", *trust, stdin=b"\n".join([*lines, b""]), fails=cause)


async def test_a_restored_backup_serves_the_same_cluster(cluster, log, tmp_path):
    await log("backup", "copy.sqlite")
    await log("restore", "copy.sqlite", fails="already holds a log")
    await log("restore", "copy.sqlite", "--data", "new")
    for name in ("admin.token", "checkpoint.key"):
        shutil.copy(cluster.data / name, tmp_path / "new")
    async with Cluster(tmp_path / "new") as restored:
        for route in ("/v1/nodes", "/v1/jobs", f"/v1/export?until={cluster.state.seq}"):
            answers = [await each.request("GET", route) for each in (cluster, restored)]
            assert answers[0].body == answers[1].body


async def test_a_witness_notices_a_rewritten_log(cluster, log, tmp_path):
    key = ("--key", cluster.data / "checkpoint.pub")
    await log("backup", "copy.sqlite")
    await cluster.step(node("n2", cpu=1), node("n4", cpu=1))
    (tmp_path / "seen").write_bytes(await log("checkpoint"))
    await cluster.step(node("n3", cpu=1))
    await log("checkpoint", *key, "--since", "seen")

    await cluster.stop()
    shutil.copy(tmp_path / "copy.sqlite", cluster.data / "log.sqlite")
    await cluster.start()
    await log("checkpoint", *key, "--since", "seen", fails="has shrunk")
    await cluster.step(node("other", cpu=1), node("n3", cpu=1))
    await log("checkpoint", *key, "--since", "seen", fails="was rewritten")
