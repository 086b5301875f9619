"""For each thing that the simulation checks, a bug in the real code that it must catch."""

import pytest
from msgspec.structs import replace

from allotd.daemon.agent.core import machine
from allotd.daemon.agent.core.machine import Agent
from allotd.daemon.server.writer import Writer, loop
from allotd.daemon.server.writer.clock import LogClock
from allotd.daemon.server.writer.heartbeats import Heartbeats
from allotd.projections.fit.live_table import LiveTable
from tests.faults.broken import Broken
from tests.faults.ids import IdWatch
from tests.faults.simulation import Simulation


def assert_caught(complaint):
    """A bug may break more than one guarantee, but some seed must name this one."""
    others = []
    for seed in range(400):
        try:
            Simulation(seed).run()
        except Broken as broken:
            if complaint in str(broken):
                return
            others.append(str(broken))
    pytest.fail(f"no seed says {complaint!r}; they say {others}")


def test_a_writer_that_remembers_ids_from_a_failed_commit_loses_acknowledged_writes(monkeypatch):
    look_up, remembered = loop.look_up, {}

    async def look_up_with_a_cache(store, state, batches):
        found = await look_up(store, state, batches)
        found.logged = remembered[store] = remembered.get(store, {}) | found.logged
        return found

    monkeypatch.setattr(loop, "look_up", look_up_with_a_cache)
    assert_caught("was acknowledged, but is not stored")


def test_a_scheduler_that_overlooks_foreign_work_overcommits(monkeypatch):
    count = LiveTable._recount
    monkeypatch.setattr(
        LiveTable, "_recount", lambda table, node: count(table, replace(node, occupied={}))
    )
    assert_caught("has less than")


def test_an_agent_that_starts_a_task_before_noting_it_starts_it_twice(monkeypatch):
    save = Agent._save
    monkeypatch.setattr(Agent, "_save", lambda agent, run: run.started and save(agent, run))
    assert_caught("started twice")


def test_a_heartbeat_that_changes_state_without_a_record_differs_from_replay(monkeypatch):
    hear = Heartbeats.hear

    def hear_and_forgive(heartbeats, id, now):
        hear(heartbeats, id, now)
        if id in heartbeats._state.nodes:
            heartbeats._state.nodes[id].failed_starts = 0

    monkeypatch.setattr(Heartbeats, "hear", hear_and_forgive)
    assert_caught("replay differs from live state")


def test_a_scheduler_that_is_kept_after_a_failed_commit_strands_jobs(monkeypatch):
    monkeypatch.setattr(Writer, "_replace_scheduler", lambda _: None)
    assert_caught("after the faults, job")


@pytest.mark.parametrize("complaint", ["did not fire", "fired after"])
def test_a_log_that_goes_by_the_systems_clock_fires_timers_at_the_wrong_time(
    monkeypatch, complaint
):
    monkeypatch.setattr(LogClock, "now", lambda clock, at_least: max(clock._system(), at_least))
    assert_caught(complaint)


@pytest.mark.parametrize("kind", ["job number", "allocation id"])
def test_a_restore_that_is_not_logged_gives_ids_twice(monkeypatch, kind):
    monkeypatch.setattr(Writer, "owes_restore", False)
    assert_caught(f"the same {kind} is given twice")


def test_an_agent_that_knows_a_run_by_its_id_alone_mixes_them_up_after_a_restore(monkeypatch):
    monkeypatch.setattr(Writer, "owes_restore", False)
    monkeypatch.setattr(IdWatch, "stored", lambda *_: None)
    monkeypatch.setattr(machine, "_is", lambda run, assignment: assignment is not None)
    assert_caught("which is not how it ended")
