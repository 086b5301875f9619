"""Every way to read the past agrees with what a really scheduling daemon showed at the time."""

import json
import os
import shutil
from datetime import datetime
from itertools import pairwise

import pytest

from allotd.daemon.server.past import offline
from allotd.events.as_of import AsOf
from allotd.events.log.cache import CACHE_FOLDER
from allotd.events.log.checkpoint import Verifier
from tests.daemon.server.past.busy import Busy, lists
from tests.daemon.server.past.logs import views_of
from tests.support.builders import path, stamp

SEEDS = range(1, 1 + int(os.getenv("ALLOTD_TEST_SEEDS", "1")))


@pytest.fixture(params=SEEDS)
async def busy(cluster, request):
    busy = Busy(cluster, request.param)
    await busy.run(rounds=30)
    return busy


async def export(cluster, file):
    file.write_bytes((await cluster.request("GET", "/v1/export")).body)
    return [json.loads(line) for line in file.read_bytes().splitlines()]


def instant(text):
    return datetime.fromisoformat(text).timestamp()


async def test_the_log_tells_it_all(busy, cluster, tmp_path):
    records = await export(cluster, file := tmp_path / "export")
    hard = {"allocation.preempted", "job.requeued", "job.retrying", "job.archived"}
    assert hard <= {each["type"] for each in records}
    assert any("archived" in each for each in records)
    await it_verifies(cluster, file)
    await the_past_is_what_was_shown(busy, file)
    await histories_are_whole(busy, records)
    await usage_is_the_area_under_what_was_true(cluster, records)
    await it_outlives_restarts(busy)


async def it_verifies(cluster, file):
    key, signed = [
        (await cluster.request("GET", route)).body.decode()
        for route in ("/v1/checkpoint/key", "/v1/checkpoint")
    ]
    verdict = await offline.verify(file, Verifier.parse(key).open(signed))
    assert (verdict.faults, verdict.records) == ([], cluster.state.seq)


async def the_past_is_what_was_shown(busy, file):
    cluster = busy.cluster
    for seq, shown in busy.shown.items():
        assert await lists(cluster, at=seq) == shown
    for seq in list(busy.shown)[::8]:
        then = (await offline.replay(file, AsOf(seq, None))).recorded
        effective = stamp(then + 2)
        for moment in ({"at": seq}, {"effective": effective}, {"at": seq, "effective": effective}):
            parsed = AsOf(moment.get("at"), then + 2 if "effective" in moment else None)
            replayed = views_of(await offline.replay(file, parsed))["allocations"]
            served = await cluster.items("/v1/allocations", **moment)
            assert {each["id"]: each for each in served} == replayed


async def histories_are_whole(busy, records):
    for id in busy.jobs:
        own = {id, *(attempt for attempt, job in busy.attempts.items() if job == id)}
        expected = {
            each["seq"]
            for each in records
            if (each["subject"] in own or each["data"].get("by") == id)
            and each["type"] != "allocation.archived"
        }
        history_lines = await busy.cluster.items(path("history", id))
        assert expected <= {line["seq"] for line in history_lines}
        for line in history_lines:
            delay = instant(line["recorded"]) - instant(line["time"])
            assert line["late"] == (pytest.approx(delay, abs=0.01) if delay >= 1 else None)
            assert not line["text"].endswith(line["type"])


async def usage_is_the_area_under_what_was_true(cluster, records):
    # Once the clock is frozen, all happens whole seconds apart.
    last = instant(records[-1]["recorded"])
    offsets = {round(instant(each["time"]) - last) for each in records}
    times = [last + offset for offset in sorted(offsets) if offset <= 0]
    gpu = cpu = 0
    for start, end in pairwise(times):
        for node in await cluster.items("/v1/nodes", effective=stamp((start + end) / 2)):
            gpu += node["allocated"].get("gpu", 0) * (end - start) / 3600
            cpu += node["occupied"].get("cpu", 0) * (end - start) / 3600
    usage = await cluster.get("/v1/usage", by="job")
    assert usage["total"]["gpu_hours"] == pytest.approx(gpu, abs=1e-4)
    assert usage["foreign"]["cpu_hours"] == pytest.approx(cpu, abs=1e-4)


async def it_outlives_restarts(busy):
    cluster = busy.cluster

    async def everything():
        jobs = [await cluster.get(path("jobs", id)) for id in busy.jobs]
        return await lists(cluster), jobs, (await cluster.request("GET", "/v1/checkpoint")).body

    before = await everything()
    assert len(list(cluster.data.glob(f"{CACHE_FOLDER}/*.state"))) > 2
    await cluster.restart()
    await cluster.settle()
    assert await everything() == before
    await cluster.stop()
    shutil.rmtree(cluster.data / CACHE_FOLDER)
    await cluster.start()
    await cluster.settle()
    assert await everything() == before
