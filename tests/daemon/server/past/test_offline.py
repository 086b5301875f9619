"""Verifying a real daemon's log, and forgeries of it."""

import pytest

from allotd.daemon.server.past.offline import SHOWN_FAULTS, verify
from allotd.events.log.checkpoint import Checkpoint
from allotd.events.log.merkle import leaf_hash, root_of
from tests.support.builders import eager, event, job, node, report


@pytest.fixture
async def lines(cluster):
    """A gang is placed, evicted for a more urgent job, and both end and are archived."""
    queues = [{"name": "team", "max": {"gpu": 4}}]
    await cluster.step(
        eager(queues=queues, retention="1m"),
        node("n1", cpu=8, gpu=4),
        job("gang", {"cpu": 3, "gpu": 2}, count=2, min_available="all", queue="team"),
    )
    await cluster.step(job("urgent", {"gpu": 1}, priority=7, queue="team"))
    for outcome, ending in (("stopped", "gang"), ("succeeded", "urgent")):
        running = await cluster.items("/v1/allocations", job=ending, active=True)
        ends = [event("allocation.ended", each["id"], {"outcome": outcome}) for each in running]
        await cluster.step(*ends)
    await cluster.advance(120)
    await cluster.step(report("late", "n1", {"cpu": 8}))
    return await cluster.writer.store.read(0, 999)


def checkpoint_of(lines):
    return Checkpoint("log", len(lines), root_of(list(map(leaf_hash, lines))))


@pytest.fixture
def check(tmp_path):
    async def check(lines, checkpoint):
        (tmp_path / "export").write_bytes(b"".join(line + b"\n" for line in lines))
        return await verify(tmp_path / "export", checkpoint)

    return check


async def test_a_true_log_verifies_against_each_of_its_checkpoints(lines, check):
    for kind in (b"job.placed", b"allocation.preempted", b"job.archived"):
        assert any(kind in line for line in lines)
    for size in range(len(lines) + 1):
        verdict = await check(lines, checkpoint_of(lines[:size]))
        assert (verdict.faults, verdict.records) == ([], len(lines))


async def test_any_line_edited_dropped_swapped_or_cut_off_is_found(lines, check):
    signed = checkpoint_of(lines)
    for index, line in enumerate(lines):
        before, after = lines[:index], lines[index + 1 :]
        edited = await check([*before, line.replace(b'"id":"', b'"id":"x', 1), *after], signed)
        assert "do not hash to the checkpoint's root" in edited.faults[-1]
        for forged in (before, [*before, *after], [*before, *after[:1], line[:-1], *after[1:]]):
            assert (await check(forged, signed)).faults[0].startswith(f"line {index + 1}: ")


@pytest.mark.parametrize(
    ("true", "false", "decision", "cause"),
    [
        (b'"cpu":8,"gpu":4', b'"cpu":5,"gpu":4', "job.placed", "less than 6 cpu available"),
        (b'"devices":[2,3]', b'"devices":[1,3]', "job.placed", "device 1 of node n1 has no room"),
        (b'"max":{"gpu":4}', b'"max":{"gpu":3}', "job.placed", "would pass its max"),
        (b'"count":2', b'"count":3', "job.placed", "below its minimum of 3"),
        (b'"priority":7', b'"priority":0', "allocation.preempted", "not of a lower priority"),
    ],
)
async def test_the_keys_holder_cannot_sign_away_a_broken_rule(
    lines, check, true, false, decision, cause
):
    forged = [line.replace(true, false) for line in lines]
    number = next(n for n, line in enumerate(lines, 1) if decision.encode() in line)
    faults = (await check(forged, checkpoint_of(forged))).faults
    assert any(cause in each for each in faults if each.startswith(f"line {number}: {decision} "))


async def test_a_backdated_record_is_found(lines, check):
    forged = [*lines[:-1], lines[-1].replace(b'"recorded":"2', b'"recorded":"1')]
    [fault] = (await check(forged, checkpoint_of(forged))).faults
    assert "recorded earlier than the line before it" in fault


async def test_a_flood_of_faults_is_counted(lines, check):
    admission = next(line for line in lines if b"job.admitted" in line).partition(b",")[2]
    forged = [b'{"seq":%d,%b' % (seq, admission) for seq in range(1, 101)]
    verdict = await check(forged, checkpoint_of(forged))
    assert (len(verdict.faults), verdict.more_faults) == (SHOWN_FAULTS, 100 - SHOWN_FAULTS)
