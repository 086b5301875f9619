"""The demo has something of everything to show."""

import asyncio
import base64
from datetime import datetime

import aiohttp

from allotd.daemon.server.demo import showing
from allotd.projections.state.validate import validate
from tests.support.builders import path
from tests.support.cluster import Remote


async def test_the_demo_has_gangs_evictions_foreign_work_late_events_and_output(tmp_path):
    async with showing(tmp_path, "127.0.0.1:0") as demo, aiohttp.ClientSession() as session:
        remote = Remote()
        remote.url, remote.token, remote.session = demo.daemon.url, demo.token, session
        live = asyncio.create_task(demo.live())
        try:
            cluster = await remote.get("/v1/cluster")
            assert cluster["nodes"]["lost"] == cluster["parked"] == 1
            assert cluster["occupied"]["gpu"] > 0
            assert (await remote.get("/v1/summary"))["overcommitted"] > 0
            assert any(job["min_available"] == "all" for job in await remote.items("/v1/jobs"))
            evictions = await remote.items("/v1/events", type="allocation.preempted")
            assert "etl-urgent" in {each["data"]["by"] for each in evictions}
            assert max(map(lateness, await remote.items("/v1/events", source="k8s-bridge"))) > 60

            running = await remote.items("/v1/allocations", status="running")
            task = min((each for each in running if each["job"]), key=lambda each: each["started"])
            output = await remote.get(path("allocations", task["id"], "output"))
            assert b"loss" in base64.b64decode(output["data"])
            assert not live.done()
        finally:
            live.cancel()
            await asyncio.wait([live])
        validate(demo.daemon.writer.state)
        assert not demo.daemon.writer.scheduler_failures


def lateness(record):
    recorded, time = (datetime.fromisoformat(record[name]) for name in ("recorded", "time"))
    return (recorded - time).total_seconds()
