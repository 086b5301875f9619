"""This version keeps what each release promised. docs/compatibility.md says how to add one."""

import json
import lzma
import shutil

import pytest

from allotd.api import client
from allotd.api.http import openapi
from allotd.api.routes import TABLE
from allotd.daemon.entry.log_audit import read_checkpoint, read_key
from allotd.daemon.server.past.offline import verify
from allotd.events.log.checkpoint import PUBLIC_KEY_FILE
from allotd.events.log.opening import open_store
from allotd.events.log.sidecar.database import SIDECAR_FILE
from allotd.events.log.sqlite import LOG_FILE
from allotd.events.log.store import closing_store
from allotd.events.record import decode_record
from allotd.events.vocabulary import TYPES
from allotd.projections.projection import Projection
from allotd.projections.verification import violations
from tests.release import sample_sidecar, surfaces
from tests.release.released import WHEELS
from tests.release.sample_log import sample_log
from tests.release.surfaces import DUMPS, RELEASES, Api, state_lines
from tests.support.builders import node
from tests.support.cluster import Cluster
from tests.support.replay import readable

every_release = pytest.mark.parametrize(
    "release", sorted(RELEASES.iterdir()), ids=lambda folder: folder.name
)
# A release's programs must work for as long as its wheel is kept.
supported_release = pytest.mark.parametrize(
    "release", [RELEASES / wheel.name.split("-")[1] for wheel in WHEELS], ids=lambda each: each.name
)


def missing(promised, kept):
    return sorted(set(promised) - set(kept))


def promised_state(release):
    """0.2.0's `state.json` lacks the fields that it added, which `state-whole.json` has."""
    whole = release / "state-whole.json"
    return json.loads((whole if whole.exists() else release / "state.json").read_bytes())


def todays_api():
    return json.loads(openapi.document(TABLE))


async def test_the_sample_log_has_every_type_of_event():
    lines = await (await sample_log()).read(0, 1000)
    assert missing(TYPES, (decode_record(line).type for line in lines)) == []


@every_release
async def test_its_log_opens_gives_the_same_state_and_takes_more(release, tmp_path):
    expected = promised_state(release)
    async with surfaces.serving(release, tmp_path / "data") as cluster:
        answers = {route: await cluster.get(route) for route in expected}
        assert missing(state_lines(expected), state_lines(answers)) == []
        assert await cluster.step(node("new", cpu=1)) == ["applied"]


@every_release
async def test_its_database_opens_gives_the_same_state_and_takes_more(release, postgres, tmp_path):
    expected = promised_state(release)
    store = postgres.restored((DUMPS / f"{release.name}.sql").read_text())
    async with Cluster(tmp_path / "data", store=store, new_admin_token=True) as cluster:
        answers = {route: await cluster.get(route) for route in expected}
        assert missing(state_lines(expected), state_lines(answers)) == []
        assert await cluster.step(node("new", cpu=1)) == ["applied"]


@pytest.mark.parametrize("kind", ["sqlite", "postgres"])
@pytest.mark.parametrize(
    "version", [file.parent.name for file in RELEASES.glob(f"*/{SIDECAR_FILE}")]
)
async def test_its_attachments_and_tails_can_be_read(version, kind, request, tmp_path):
    folder, url = shutil.copytree(RELEASES / version, tmp_path / "data"), None
    if kind == "postgres":
        url = request.getfixturevalue(kind).restored((DUMPS / f"{version}.sql").read_text())
    async with closing_store(await open_store(folder, url)) as store:
        assert await sample_sidecar.contents(store) == (sample_sidecar.SCRIPT, sample_sidecar.TAIL)


@every_release
async def test_its_log_still_verifies(release, tmp_path):
    checkpoint = read_checkpoint(release / "checkpoint", read_key(release / PUBLIC_KEY_FILE))
    verdict = await verify(shutil.copy(release / LOG_FILE, tmp_path / "copy"), checkpoint)
    assert (verdict.faults, verdict.records) == ([], checkpoint.size)


@pytest.mark.parametrize(
    "file",
    sorted(RELEASES.glob("*/simulated/*.jsonl.xz")),
    ids=lambda file: f"{file.parents[1].name}-{file.name.partition('.')[0]}",
)
def test_its_simulated_decisions_still_verify_and_give_the_same_states(file):
    states = file.with_name(file.name.replace(".jsonl", ".states.json"))
    expected, state = json.loads(lzma.decompress(states.read_bytes())), Projection()
    for record in map(decode_record, lzma.decompress(file.read_bytes()).splitlines()):
        assert violations(state, record) == [], record
        state.apply(record)
        if promised := expected.pop(str(record.seq), None):
            found = json.loads(json.dumps(readable(state)))
            assert missing(state_lines(promised), state_lines(found)) == [], record.seq
    assert not expected


@supported_release
def test_nothing_is_dropped_from_its_api(release):
    promised = Api(json.loads((release / "openapi.json").read_bytes()))
    assert promised.broken_by(Api(todays_api())) == []


@supported_release
def test_its_commands_and_flags_remain(release):
    promised = (release / "commands.txt").read_text().splitlines()
    assert missing(promised, surfaces.command_lines()) == []


@supported_release
def test_its_python_names_remain(release):
    promised = (release / "python.txt").read_text().splitlines()
    assert missing(promised, surfaces.python_lines()) == []


def test_all_that_the_client_exports_is_called_public():
    exported = (f"{client.__name__}.{name}" for name in client.__all__)
    assert missing(exported, surfaces.python_lines()) == []


@pytest.mark.parametrize(
    ("place", "change", "fault"),
    [
        ("paths", lambda paths: paths.pop("/v1/parked"), "GET /v1/parked"),
        ("paths /v1/events", lambda route: route.pop("post"), "POST /v1/events"),
        ("paths /v1/cluster get parameters", list.clear, "GET /v1/cluster ?at"),
        ("paths /v1/cluster get parameters 0", lambda p: p.update(required=True), "requires at"),
        ("NodeView properties", lambda fields: fields.pop("taints"), ".items[].taints"),
        ("NodeView required", list.clear, "always has id"),
        ("NodeView properties id", lambda it: it.update(type="integer"), ".id may be string"),
        ("NodeView properties status enum", lambda values: values.remove("lost"), "'lost'"),
        (
            "NodeDrained properties",
            lambda fields: fields.pop("reason"),
            "<node.drained>.data.reason",
        ),
        ("Task required", lambda names: names.append("image"), ".tasks[] now requires image"),
        ("AllocationPreempted properties", lambda fields: fields.pop("by"), "Preempted.by"),
        ("EventType enum", lambda types: types.remove("node.lost"), "'node.lost'"),
    ],
)
def test_a_change_that_breaks_the_api_is_noticed(place, change, fault):
    changed = todays_api()
    part = changed if place.startswith("paths") else changed["components"]["schemas"]
    for step in place.split():
        part = part[int(step) if step.isdigit() else step]
    change(part)
    assert any(fault in line for line in Api(todays_api()).broken_by(Api(changed)))


def test_state_may_gain_a_field_but_no_item_or_charge():
    def broken(before, after):
        return missing(state_lines(before), state_lines(after))

    assert not broken({"id": "a", "share": 1}, {"id": "a", "share": 1.0, "new": 2})
    assert broken({"id": "a"}, {"id": "b"})
    assert broken({"items": []}, {"items": [{}]})
    assert broken({"allocated": {}}, {"allocated": {"cpu": 1}})
