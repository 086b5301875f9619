import hashlib
import io
import sqlite3
import subprocess
import tarfile
from contextlib import closing

import pytest

from allotd.api import attachments
from allotd.events import limits
from tests.support.agents import reaches
from tests.support.builders import config, event, path
from tests.support.cluster import Cluster
from tests.support.waits import until

SECRET = "hunter2-0f9a7c"


def count(data, table="allotd_attachments"):
    with closing(sqlite3.connect(data / "attachments.sqlite")) as db:
        return db.execute(f"SELECT count(*) FROM {table}").fetchone()[0]


async def upload(cluster, content, token=None):
    answer = await cluster.request("POST", "/v1/attachments", data=io.BytesIO(content), token=token)
    assert answer.status == 200, answer.body
    return answer.json["digest"]


def naming(name="j", **task):
    return event("job.submitted", name, {"tasks": [{"resources": {}, **task}]})


@pytest.fixture
def laptop(tmp_path):
    """A repository that no task can read."""
    folder = tmp_path / "laptop"
    (folder / "src").mkdir(0o700, parents=True)
    subprocess.run(["git", "init", "-q"], cwd=folder, check=True)
    (folder / ".gitignore").write_text("data.bin\n")
    (folder / "data.bin").write_text("large")
    (folder / "src/train.sh").write_text(
        '#!/bin/sh\nfind . ! -type d | sort\necho "${#API_KEY}:$ALLOTD_TOKEN$COPY"\n'
    )
    (folder / "src/train.sh").chmod(0o755)
    (folder / "train").symlink_to("src/train.sh")
    return folder


async def test_code_and_secrets_travel_beside_the_log(lab, laptop):
    await lab.agent()
    env = {"API_KEY": SECRET, "COPY": lab.cluster.token}
    command = ("run", "--upload", "--export-env", "./train")
    for _ in range(2):
        out = await lab(*command, cwd=laptop, env=env)
        assert out.split() == ["./.gitignore", "./src/train.sh", "./train", f"{len(SECRET)}:"]
    assert count(lab.cluster.data) == 2
    assert not list(lab.scratch.iterdir())
    routes = ("events", "history", "jobs", "summary/jobs", "allocations", "export")
    for route in routes:
        answer = await lab.cluster.request("GET", f"/v1/{route}")
        assert answer.status == 200
        assert SECRET.encode() not in answer.body
    kept = [
        file
        for file in lab.folder.rglob("*")
        if file.is_file() and SECRET.encode() in file.read_bytes()
    ]
    assert {file.name.partition("-")[0] for file in kept} == {"attachments.sqlite"}

    await lab.cluster.step(config(retention=0))
    await until(lambda: not count(lab.cluster.data, "allotd_attachment_parts"))


async def test_a_script_runs_with_the_command_as_its_arguments(lab):
    await lab.agent()
    script = await upload(lab.cluster, b'#!/bin/sh\necho "$1 $2"\n')
    await lab.cluster.post(naming(script=script, command=["a", "b"]))
    await reaches(lab.cluster, "j", "succeeded")
    assert await lab("logs", "j") == "a b\n"


async def test_who_may_name_and_read_an_attachment(lab):
    cluster = lab.cluster
    ada, eve = [await cluster.issue(name, "submitter") for name in ("ada", "eve")]
    digest = await upload(cluster, b"{}", ada)
    assert digest not in (hashlib.sha256(b"{}").hexdigest(), await upload(cluster, b"{}", eve))
    for token in (eve, None):
        refused = await cluster.try_post(naming(environment=digest), token=token)
        assert (refused.status, "names no attachment" in refused.json["detail"]) == (422, True)
    agent, other = await lab.agent(), await cluster.issue("n2", "agent", node="n2")
    await cluster.post(naming(environment=digest, command=["sleep", "600"]), token=ada)
    await reaches(cluster, "j", "running")
    auditor = await cluster.issue("a", "auditor")
    expected = {ada: 200, None: 200, agent.token: 200, eve: 404, other: 404, auditor: 403}
    for token, status in expected.items():
        assert (
            await cluster.request("GET", path("attachments", digest), token=token)
        ).status == status


def archive(*members):
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz") as tar:
        for name, kind, target in members:
            member = tarfile.TarInfo(name)
            member.type, member.linkname = kind, target
            tar.addfile(member)
    return packed.getvalue()


FILE, LINK = tarfile.REGTYPE, tarfile.SYMTYPE
BAD_ARCHIVES = {
    "parent": (archive(("ok", FILE, ""), ("../../escaped", FILE, "")), "outside"),
    "absolute": (archive(("/escaped", FILE, "")), "leaves its folder"),
    "link": (archive(("out", LINK, "../.."), ("out/escaped", FILE, "")), "outside"),
    "later link": (archive(("a", LINK, "b/.."), ("b", LINK, ".")), "leaves its folder"),
    "hard link": (archive(("out", tarfile.LNKTYPE, "/etc/passwd")), "absolute path"),
    "device": (archive(("null", tarfile.CHRTYPE, "")), "special file"),
    "no archive": (b"hello", "can't be unpacked"),
}


async def test_a_bad_archive_fails_its_task_and_leaves_nothing(lab):
    await lab.agent()
    for name, (content, cause) in BAD_ARCHIVES.items():
        await lab.cluster.post(
            naming(name, upload=await upload(lab.cluster, content), command=["true"])
        )
        (task,) = await reaches(lab.cluster, name, "failed")
        assert cause in task["message"], name
        assert not list(lab.scratch.iterdir())
    assert lab.cluster.state.nodes["n1"].status == "ready"


async def test_a_folder_that_cannot_be_sent_is_refused_before_anything_is(lab, laptop):
    (laptop / "home").symlink_to(laptop.parent)
    code, _, errors = await lab.attempt("run", "--upload", "true", cwd=laptop)
    assert (code, "the link home leads out of the folder" in errors) == (1, True)
    (laptop / "home").unlink()
    with (laptop / "weights").open("wb") as file:
        file.truncate(limits.UNPACKED_BYTES + 1)
    code, _, errors = await lab.attempt("run", "--upload", "true", cwd=laptop)
    assert (code, "holds over 2 GiB" in errors) == (1, True)
    assert (count(lab.cluster.data), lab.cluster.state.jobs) == (0, {})


async def test_uploads_are_bounded_and_unused_ones_expire(cluster, monkeypatch):
    monkeypatch.setattr(limits, "ATTACHMENT_BYTES", 100)
    monkeypatch.setattr(limits, "ATTACHMENT_BYTES_PER_OWNER", 250)
    needed = await upload(cluster, b"a" * 100)
    await upload(cluster, b"b" * 100)
    for size, status in ((101, 413), (100, 429)):
        assert (await cluster.request("POST", "/v1/attachments", data=b"c" * size)).status == status
    await cluster.post(naming(script=needed))
    monkeypatch.setattr(attachments, "UNUSED_SECONDS", 0)
    await cluster.daemon.services.sidecar.delete_expired()
    assert count(cluster.data) == 1
    assert (await cluster.request("GET", path("attachments", needed))).body == b"a" * 100


@pytest.mark.parametrize("stores", ["sqlite to postgres", "postgres to sqlite"])
async def test_attachments_and_tails_are_in_backups(lab, tmp_path, database, stores):
    urls = [database if kind == "postgres" else None for kind in stores.split(" to ")]
    first, second = (("--store", url) if url else () for url in urls)
    content = bytes(range(256)) * 10_000
    async with Cluster(tmp_path / "first", store=urls[0]) as cluster:
        digest = await upload(cluster, content)
        await cluster.post(naming(upload=digest))
        await cluster.daemon.services.sidecar.tails.put([("t", 5, b"last")], 2e9)
        await lab("log", "backup", tmp_path / "backup", "--data", cluster.data, *first)
    await lab("log", "restore", tmp_path / "backup", "--data", tmp_path / "second", *second)
    async with Cluster(tmp_path / "second", store=urls[1]) as restored:
        restored.token = cluster.token
        assert (await restored.request("GET", path("attachments", digest))).body == content
        tails = restored.daemon.services.sidecar.tails
        await tails.trim(2e9 + limits.TAIL_SECONDS - 1)
        assert await tails.get("t") == (5, b"last")
        await tails.trim(2e9 + limits.TAIL_SECONDS + 1)
        assert await tails.get("t") is None
