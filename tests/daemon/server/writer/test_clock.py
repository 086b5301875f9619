"""Steps of the system's clock, some of them real ones through libfaketime."""

import os
import time

from allotd.daemon.entry.log_audit import read_checkpoint, read_key
from allotd.daemon.server.past.offline import verify
from allotd.daemon.server.writer.clock import PATIENCE_SECONDS, LogClock
from allotd.events.times import parse_time
from tests.daemon.scheduling.helpers import status
from tests.support.builders import config, event, job, node, path, report, stamp
from tests.support.cluster import Clock
from tests.support.faketime import faketime_library
from tests.support.processes import Server
from tests.support.waits import until

YEAR = 365 * 86_400


class Faked(Server):
    def __init__(self, folder):
        self._file = folder / "faketime"
        self.step_to(0)
        faking = {"FAKETIME_NO_CACHE": "1", "FAKETIME_DONT_FAKE_MONOTONIC": "1"}
        faking |= {"LD_PRELOAD": faketime_library(), "FAKETIME_TIMESTAMP_FILE": str(self._file)}
        super().__init__(folder / "data", env=os.environ | faking)

    def step_to(self, seconds):
        self._file.with_suffix(".new").write_text(f"{seconds:+d}\n")
        self._file.with_suffix(".new").replace(self._file)

    async def logs_ahead_by(self):
        await self.post(event("node.updated", "n1", {"usage": {}}))
        return parse_time((await self.get("/v1/cluster"))["recorded"]).timestamp() - time.time()

    async def has(self, id, wanted):
        return await status(self, id) == wanted


async def test_timers_go_on_when_the_clock_steps_back(tmp_path):
    async with Faked(tmp_path) as server:
        await server.post(node("n1", cpu=2))
        server.step_to(-3600)
        await server.post(job("j", {"cpu": 1}, time_limit=0.5))
        await until(lambda: server.has("j", "failed"))
        assert "1h behind the log's" in server.log


async def test_a_brief_jump_ahead_kills_no_job_and_leaves_no_trace(tmp_path):
    async with Faked(tmp_path) as server:
        await server.post(node("n1", cpu=2), job("j", {"cpu": 1}, time_limit="24h"))
        await server.settle()
        server.step_to(YEAR)
        assert abs(await server.logs_ahead_by()) < 60
        server.step_to(0)
        await server.settle()
        assert await server.has("j", "scheduled")
        assert "stepped 365d ahead" in server.log


async def test_a_start_a_year_ahead_kills_no_job_and_there_is_a_way_back(tmp_path):
    async with Faked(tmp_path) as server:
        await server.post(node("n1", cpu=4), job("j", {"cpu": 1}, time_limit="24h"))
        await server.settle()
        await server.stop()
        server.step_to(YEAR)
        await server.start()
        await server.post(report("pod", "n1", {"cpu": 1}), job("later", {"cpu": 1}, time_limit=999))
        await server.stop()
        server.step_to(0)
        await server.start()
        assert await server.logs_ahead_by() > YEAR - 60
        assert "allotd clock --follow" in server.log

        assert (await server.request("POST", "/v1/clock/follow")).json["lead"] == 0
        assert abs(await server.logs_ahead_by()) < 60
        await server.post(report("pod", "n1", {"cpu": 2}))
        assert (await server.get(path("nodes", "n1")))["occupied"] == {"cpu": 2}
        assert (await server.get("/v1/cluster", at=stamp(time.time())))["occupied"] == {"cpu": 2}
        await server.post(event("job.updated", "later", {"time_limit": 0.1}))
        await until(lambda: server.has("later", "failed"))
        assert await server.has("j", "scheduled")
        checkpoint = tmp_path / "checkpoint"
        checkpoint.write_bytes((await server.request("GET", "/v1/checkpoint")).body)
        await server.stop()
        signed = read_checkpoint(checkpoint, read_key(server.data / "checkpoint.pub"))
        assert (await verify(server.data, signed)).faults == []


async def test_a_node_archived_before_a_step_back_can_register_again(tmp_path):
    async with Faked(tmp_path) as server:
        await server.post(config(retention=0.1), node("n1", cpu=4), event("node.removed", "n1"))

        async def archived():
            return (await server.get("/v1/events", type="node.archived"))["items"]

        await until(archived)
        server.step_to(-3600)
        await server.request("POST", "/v1/clock/follow")
        await server.post(node("n1", cpu=2))
        assert (await server.get("/v1/cluster"))["capacity"] == {"cpu": 2}


def test_only_a_step_ahead_that_lasts_is_followed():
    system, steady = Clock(1000), Clock(1)
    clock = LogClock(system, steady)

    def pass_time(seconds):
        system.advance(seconds)
        steady.advance(seconds)
        return clock.now()

    system.advance(3600)
    assert (pass_time(1), clock.lead, clock.must_catch_up) == (1001, -3600, False)
    pass_time(PATIENCE_SECONDS)
    assert clock.must_catch_up
    system.advance(-7200)
    pass_time(1)
    pass_time(PATIENCE_SECONDS)
    assert (clock.lead, clock.must_catch_up) == (3600, False)
