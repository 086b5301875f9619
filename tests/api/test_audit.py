"""Exports, checkpoints and proofs, as an auditor gets them."""

from base64 import b64decode

import pymerkle
import pytest

from allotd.events.log.checkpoint import Verifier
from tests.events.log.rfc9162 import consistency_holds, inclusion_holds
from tests.support.builders import config, node


async def text(cluster, route, **params):
    answer = await cluster.request("GET", route, params=params)
    assert answer.status == 200, answer.body
    return answer.body


async def checkpoint(cluster):
    key = Verifier.parse((cluster.data / "checkpoint.pub").read_text())
    return key.open((await text(cluster, "/v1/checkpoint")).decode())


async def test_checkpoints_and_proofs_agree_with_the_export(cluster):
    await cluster.step(config(actions=[]), *(node(f"n{n}", cpu=1) for n in range(1100)))
    earlier = await checkpoint(cluster)
    await cluster.restart()
    await cluster.step(*(node(f"é{n}", cpu=1) for n in range(1100)))
    latest = await checkpoint(cluster)
    lines = (await text(cluster, "/v1/export")).splitlines()
    reference = pymerkle.InmemoryTree.init_from_entries(lines)
    assert latest.size == len(lines) == cluster.state.seq
    for signed in (earlier, latest):
        assert signed.root == reference.get_root(signed.size)
        for seq in (1, 1024, 1025, signed.size):
            proof = await cluster.get("/v1/proofs/inclusion", seq=seq, size=signed.size)
            hashes = list(map(b64decode, proof["hashes"]))
            assert inclusion_holds(lines[seq - 1], proof["index"], *signed[1:], hashes)
    proof = await cluster.get("/v1/proofs/consistency", old=earlier.size)
    assert consistency_holds(*earlier[1:], *latest[1:], list(map(b64decode, proof["hashes"])))
    assert await text(cluster, "/v1/export", after=5, until=7) == b"%b\n%b\n" % (*lines[5:7],)


async def test_a_viewer_can_fetch_the_key_and_witness_checkpoints(cluster):
    token = await cluster.issue("witness", "viewer")
    key, note = [
        (await cluster.request("GET", route, token=token)).body.decode()
        for route in ("/v1/checkpoint/key", "/v1/checkpoint")
    ]
    assert key == (cluster.data / "checkpoint.pub").read_text()
    assert Verifier.parse(key).open(note).size == cluster.state.seq


@pytest.mark.parametrize(
    ("route", "status", "cause"),
    [
        ("proofs/inclusion", 400, "seq"),
        ("proofs/inclusion?seq=0", 400, "seq"),
        ("proofs/inclusion?seq=3", 422, "`seq` is 3, but the records end at seq 2"),
        ("proofs/inclusion?seq=1&size=9", 422, "`size` is 9"),
        ("proofs/consistency?old=1&size=0", 422, "`old` is 1"),
        ("export?until=9", 422, "`until` is 9"),
        ("export?after=9", 422, "`after` is 9"),
    ],
)
async def test_a_question_outside_the_log_is_refused(cluster, route, status, cause):
    answer = await cluster.request("GET", f"/v1/{route}")
    assert (answer.status, cause in answer.json["detail"]) == (status, True)
