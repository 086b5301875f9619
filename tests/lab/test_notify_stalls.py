import asyncio

from tests.lab.test_notify import inboxes, notifying  # noqa: F401
from tests.support.builders import event, job
from tests.support.waits import until


async def test_servers_that_never_answer_hold_up_no_other_message(lab, inboxes):  # noqa: F811
    """There are more of them than a default pool has threads."""
    cluster, users, held = lab.cluster, [f"u{number}" for number in range(33)], []
    silent = await asyncio.start_server(lambda _, writer: held.append(writer), "127.0.0.1", 0)
    url = f"json://127.0.0.1:{silent.sockets[0].getsockname()[1]}/?rto=600"
    inboxes.file.write_text(inboxes.file.read_text() + "".join(f"  {u}: {url}\n" for u in users))
    async with notifying(lab, inboxes.file):
        try:
            await cluster.step(*(job(user, {}, user=user) for user in users))
            await cluster.step(*(event("job.cancelled", user) for user in users))
            await until(lambda: held)
            await cluster.step(event("node.registered", "n1", {"capacity": {}, "heartbeat": 1}))
            await cluster.advance(61)
            (alert,) = await until(lambda: inboxes.hooks)
            await until(lambda: len(held) == len(users))
        finally:
            silent.close()
            for writer in held:
                writer.close()
    assert alert["title"] == "allotd: node n1 is lost"
