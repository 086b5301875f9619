"""`near`, `apart` and `spread`. The tests of Kubernetes compare their meaning with its own."""

from collections import Counter

import pytest

from allotd.daemon.scheduling.scheduler import Scheduler
from allotd.daemon.server.writer.pending_commit import PendingCommit
from allotd.events.errors import Invalid
from allotd.projections.checks.lookups import Lookups
from allotd.projections.constraints.neighbours import NeighbourRules
from tests.support.builders import config, eager, ended, event, node
from tests.support.rig import Rig


def work(name, app, cpu=1, count=1, spec=(), **rules):
    task = {"resources": {"cpu": cpu}, "count": count, "labels": {"app": app}, **rules}
    return event("job.submitted", name, {"tasks": [task], **dict(spec)})


def of(app, within=None, **more):
    return [{"match": [{"label": "app", "values": [app]}], "within": within, **more}]


def zones(**sizes):
    return [node(name, {"zone": name[0]}, cpu=cpu) for name, cpu in sizes.items()]


def where(rig, job):
    return Counter(each.node for each in rig.active() if each.job == job)


RULED_OUT = {
    "apart": (work("first", "db"), work("j", "web", apart=of("db", "zone"))),
    "repelled": (work("first", "db", apart=of("web", "zone")), work("j", "web")),
    "near": (work("first", "db"), work("j", "web", near=of("cache", "zone"))),
    "spread": (work("first", "db"), work("j", "db", spread=of("db", "zone", min_domains=2))),
}


@pytest.mark.parametrize("rule", RULED_OUT)
def test_why_names_the_rule_and_the_audit_catches_its_loss(rule, monkeypatch):
    first, second = RULED_OUT[rule]
    rig = Rig()
    rig.step(config(actions=["allocate"]), *zones(a1=4, a2=4), first)
    rig.step(second)
    why = rig.why(rig.state.jobs["j"])
    assert (why.reason, why.nodes, why.never) == ("neighbours", {rule: 2}, False)
    assert "zone" in why.message

    monkeypatch.setattr(NeighbourRules, "of", lambda job, task: None)
    rig = Rig()
    rig.post(config(actions=["allocate"]), *zones(a1=4, a2=4), first, second)
    commit = PendingCommit(rig.state, rig.now, Lookups())
    [fault] = commit.add_decisions(Scheduler(rig.state).decide(rig.now).decisions)
    assert "breaks" in fault


def test_a_task_starts_once_its_neighbours_change_on_another_node():
    rig = Rig()
    rig.step(*zones(a1=1, a2=4), work("db", "db", nodes=["a1"]))
    rig.step(work("shy", "x", 2, apart=of("db", "zone")), work("fond", "y", near=of("x", "zone")))
    rig.step(work("larger", "z", 3))
    assert {each.job for each in rig.active()} == {"db", "larger"}
    rig.step(ended(rig.state.attempts_of("larger")[0].id))
    rig.step(ended(rig.state.attempts_of("db")[0].id))
    assert {each.job for each in rig.active()} == {"shy", "fond"}


def test_jobs_that_rules_keep_out_do_not_fill_their_queues_max():
    rig = Rig()
    rig.step(config(queues=[{"name": "default", "max": {"cpu": 4}}]), *zones(a1=8))
    rig.step(*(work(f"web{number}", "web", apart=of("web")) for number in range(6)))
    rig.step(work("other", "x", 3))
    assert {each.job for each in rig.active()} == {"web0", "other"}


def test_a_gang_keeps_its_rules_among_its_own_tasks():
    rig, whole = Rig(), {"min_available": "all"}
    rig.step(config(placement="binpack"), *zones(a1=1, a2=1, b1=8, b2=8, c1=3))
    rig.step(work("fond", "p", count=5, spec=whole, near=of("p", "zone")))
    assert {name[0] for name in where(rig, "fond")} == {"b"}
    rig.step(work("even", "q", count=6, spec=whole, spread=of("q", "zone")))
    assert Counter(name[0] for name in where(rig, "even").elements()) == dict.fromkeys("abc", 2)
    rig.step(work("shy", "r", count=4, spec=whole, apart=of("r")))
    assert rig.why(rig.state.jobs["shy"]).reason == "neighbours"


def test_jobs_that_shun_each_other_do_not_evict_on_one_node():
    rig = Rig()
    rig.step(eager(), *zones(a1=4, a2=4), work("low", "x", count=8))
    rig.step(*(work(name, "web", spec={"priority": 1}, apart=of("web")) for name in "ab"))
    rig.stop_victims()
    assert len(rig.logged("allocation.preempted")) == 2
    assert where(rig, "a") + where(rig, "b") == {"a1": 1, "a2": 1}


def test_a_job_does_not_evict_what_it_must_be_near():
    rig = Rig()
    rig.step(eager(), *zones(a1=2), work("other", "x"))
    rig.advance(5)
    rig.step(work("db", "db"))
    rig.step(work("web", "web", spec={"priority": 1}, near=of("db")))
    rig.stop_victims()
    assert {each.job for each in rig.active()} == {"db", "web"}


async def test_rules_see_only_their_own_owners_tasks(cluster):
    await cluster.post(*zones(a1=4), work("hog", "x", apart=[{"within": "zone"}]))
    await cluster.post(work("theirs", "y"), token=await cluster.issue("ada", "submitter"))
    await cluster.step(work("own", "y"))
    assert {each["job"] for each in await cluster.items("/v1/allocations")} == {"hog", "theirs"}


@pytest.mark.parametrize(
    ("job", "cause"),
    [
        (work("j", "x", near=[{"match": [{"values": ["a"]}]}]), "each needs a `label`"),
        (work("j", "x", apart=of("y") * 257), "length <= 256"),
        (work("j", "x", count=5000, spec={"min_available": "all"}, apart=of("y")), "at most 4096"),
    ],
)
def test_bad_rules_are_refused(job, cause):
    with pytest.raises(Invalid, match=cause):
        Rig().post(job)
