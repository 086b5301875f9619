import asyncio
import contextlib
import email
import email.policy

import pytest
from aiohttp import web
from aiosmtpd.smtp import SMTP

from tests.daemon.scheduling.helpers import finish
from tests.support.agents import spawn
from tests.support.builders import config, event, job, node
from tests.support.waits import until


class Inboxes:
    def __init__(self):
        self.mail, self.hooks, self.refusals = [], [], 0

    async def handle_DATA(self, server, session, envelope):
        message = email.message_from_bytes(envelope.content, policy=email.policy.default)
        self.mail.append((envelope.rcpt_tos, message))
        return "250 OK"

    async def hook(self, request):
        if self.refusals:
            self.refusals -= 1
            return web.Response(status=500)
        self.hooks.append(await request.json())
        return web.Response()


@pytest.fixture
async def inboxes(tmp_path):
    boxes, app = Inboxes(), web.Application()
    app.router.add_post("/", boxes.hook)
    runner = web.AppRunner(app)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    loop = asyncio.get_running_loop()
    mail = await loop.create_server(lambda: SMTP(boxes, hostname="test"), "127.0.0.1", 0)
    boxes.file = tmp_path / "notify.yaml"
    boxes.file.write_text(f"""
admins: json://127.0.0.1:{runner.addresses[0][1]}/
users:
  "*": mailto://127.0.0.1:{mail.sockets[0].getsockname()[1]}?from=allotd@example.org&to={{user}}@example.org
  bob: json://127.0.0.1:{runner.addresses[0][1]}/
""")
    yield boxes
    mail.close()
    await runner.cleanup()


@contextlib.asynccontextmanager
async def notifying(lab, file):
    process = await spawn("notify", file, "--data", lab.folder, env=lab.env)
    try:
        assert b"following the log" in await process.stderr.readline()
        yield
    finally:
        process.terminate()
        await process.communicate()


async def test_owners_and_admins_are_told_once_across_restarts_and_outages(lab, inboxes):
    cluster = lab.cluster
    await cluster.step(node("n1", cpu=9), job("old", {}), event("job.cancelled", "old"))
    async with notifying(lab, inboxes.file):
        await cluster.step(job("<b>", {}, user="ada"), job("odd", {}, user="x@evil.example,y"))
        await finish(cluster, "odd")
        await finish(cluster, "<b>", "failed")
        await cluster.step(event("job.cancelled", "<b>"))
        ((recipients, message),) = await until(lambda: inboxes.mail)
        await until(lambda: b'"unsent":[]' in (lab.folder / "notify/progress.json").read_bytes())
    assert (recipients, message["Subject"]) == (["ada@example.org"], "allotd: job <b> failed")
    assert (message.get_content_type(), "Job <b> failed" in message.get_content()) == (
        "text/plain",
        True,
    )

    await cluster.step(job("b", {}, 2, user="bob"), event("job.cancelled", "b", {"indices": "0"}))
    await cluster.step(event("job.cancelled", "b"))
    await cluster.step(event("node.registered", "n2", {"capacity": {}, "heartbeat": 1}))
    await cluster.advance(61)
    inboxes.refusals = 1
    async with notifying(lab, inboxes.file):
        await until(lambda: len(inboxes.hooks) == 2)
    titles = sorted(hook["title"] for hook in inboxes.hooks)
    assert titles == ["allotd: job b was cancelled", "allotd: node n2 is lost"]
    assert len(inboxes.mail) == 1


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("admins: pigeon://u:sesame@roof", "destination 1 of `admins`"),
        ("{}", "no destination"),
        ("user: {}", "user"),
    ],
)
async def test_a_bad_file_is_refused_without_its_passwords(lab, tmp_path, text, cause):
    (tmp_path / "bad.yaml").write_text(text)
    code, _, errors = await lab.attempt("notify", tmp_path / "bad.yaml")
    assert (code, cause in errors, "sesame" in errors) == (1, True, False)


async def test_a_job_says_what_its_owner_is_told_of(lab, inboxes):
    cluster = lab.cluster
    async with notifying(lab, inboxes.file):
        asked = job("j", {}, 2, user="bob", notify=["started", "requeued"])
        asked["data"]["name"] = "train"
        await cluster.step(node("n1", cpu=9), job("quiet", {}, user="bob", notify=[]), asked)
        await cluster.step(event("job.requeue_requested", "j"), event("job.cancelled", "j"))
        await cluster.step(event("job.cancelled", "quiet"), job("last", {}, user="bob"))
        await finish(cluster, "last")
        await until(lambda: len(inboxes.hooks) == 3)
    called = f"allotd: job {cluster.state.jobs['j'].seq} (train)"
    expected = [f"{called} started", f"{called} was requeued", "allotd: job last succeeded"]
    assert [hook["title"] for hook in inboxes.hooks] == expected


async def test_an_owner_is_told_once_that_their_gpus_are_idle(lab, inboxes):
    cluster, idle = lab.cluster, {"status": "running", "usage": {"gpu": 0}}
    async with notifying(lab, inboxes.file):
        rules = config(queues=[{"name": "default", "idle_timeout": "1h"}])
        await cluster.step(rules, node("n1", gpu=2), job("j", {"gpu": 1}, 2, user="bob"))
        await cluster.step(
            *(event("allocation.status", id, idle) for id in cluster.state.allocations)
        )
        await cluster.advance(3601)
        assert "its GPUs are idle since" in await lab("jobs", "j")
        await finish(cluster, "j")
        await until(lambda: len(inboxes.hooks) == 2)
    titles = [hook["title"] for hook in inboxes.hooks]
    assert titles == ["allotd: job j leaves its GPUs idle", "allotd: job j succeeded"]
