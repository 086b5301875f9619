"""Commands, run in this process against a real daemon. Those that run tasks are with the agent."""

import json
import subprocess
import sys
from datetime import UTC, datetime, timedelta

import pytest

from allotd.daemon.clients.cli.display.printer import Printer
from allotd.daemon.clients.cli.errors import Failure, explain
from allotd.daemon.clients.cli.options import arguments
from allotd.daemon.clients.cli.options.connection import Connection
from allotd.daemon.common.local import LISTEN_FILE
from allotd.daemon.entry.main import RUN_SWITCHES, app, mark_command
from tests.support.agents import allotd, environment
from tests.support.builders import config, event, job, node, path, report
from tests.support.outside import CHECKOUT


@pytest.fixture
def cli(cluster, capsys, monkeypatch):
    """What a command prints or, if it fails, its `Failure`. It finds the daemon by its folder."""
    for name in ("URL", "TOKEN", "TOKEN_FILE"):
        monkeypatch.delenv(f"ALLOTD_{name}", raising=False)
    monkeypatch.setenv("ALLOTD_DATA", str(cluster.data))

    async def run(*words):
        capsys.readouterr()
        try:
            await app.run_async(list(map(str, words)), result_action="return_value")
        except Exception as error:
            if failure := explain(error):
                return failure
            raise
        out = capsys.readouterr().out
        return json.loads(out) if "--json" in words else out

    return run


def test_help_loads_no_command():
    script = "import sys, allotd.daemon.entry.main as m; m.app.help_print([]); print(*sys.modules)"
    words = set(subprocess.check_output([sys.executable, "-c", script], text=True).split())
    assert "uncordon" in words
    assert (
        not {"aiohttp", "numpy", "msgspec", "markdown_it", "allotd.daemon.clients.cli.commands.run"}
        & words
    )


async def test_a_listing_loads_no_event_loop(cluster):
    code, out, errors = await allotd("jobs", env=environment(cluster, PYTHONPROFILEIMPORTTIME="1"))
    assert (code, out.split()[0]) == (0, "JOB")
    assert "msgspec" in errors.split()
    assert not {"asyncio", "aiohttp", "rich", "numpy"} & set(errors.split())


@pytest.mark.parametrize("shell", ["bash", "zsh", "fish"])
def test_completion_knows_commands_and_flags(shell):
    script = app.generate_completion(shell=shell)
    assert "uncordon" in script
    assert "time-limit" in script


async def test_run_submits_what_its_flags_say(cli, cluster, monkeypatch):
    monkeypatch.setenv("MINE", "a=b")
    flags = "--gpu 0.5 --memory 1Gi --nodes 2 --time-limit 1h --select a=b,c -e MINE -e X=1 -d"
    name = (await cli("run", *flags.split(), "--", "./train.py", "--help", "--cpu", "9")).strip()
    view = await cluster.get(path("jobs", name))
    [task] = view["tasks"]
    assert name.startswith("train.py-")
    assert (view["min_available"], view["time_limit"]) == ("all", 3600)
    assert task["command"] == ["./train.py", "--help", "--cpu", "9"]
    assert task["resources"] == {"cpu": 1, "gpu": 0.5, "memory": 2**30}
    assert (task["count"], task["max_per_node"], task["selector"]) == (2, 1, {"a": ["b", "c"]})
    assert sorted(task["env"]) == ["MINE", "PATH", "PWD", "X"]
    assert task["env"]["MINE"] == "a=b"


@pytest.mark.parametrize(
    "marked",
    [
        "run -- python3 -c pass",
        "run --cpu 2 -d --gpu=1 -e A --priority -1 -- ./train --gpu 4 -d",
        "run --no-preempt -eA -- git log -- file",
        "run --image python",
        "jobs j --json",
    ],
)
def test_runs_flags_end_where_its_command_begins(marked):
    assert mark_command(marked.replace(" -- ", " ", 1).split()) == marked.split()
    assert mark_command(marked.split()) == marked.split()


def test_runs_switches_are_all_known():
    flags = app["run"].assemble_argument_collection(default_parameter=app.default_parameter)
    switches = {name for each in flags if each.hint is bool for name in each.names}
    assert switches == RUN_SWITCHES - {*app.help_flags, *app.version_flags}


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("run", "no command"),
        ("run --memory 8gigs -- true", "unknown unit 'gigs'"),
        ("run --memory 512 -- true", "is 512 bytes"),
        ("run --gpu 1.5 -- true", "whole devices"),
        ("run --nodes 0 -- true", ">= 1"),
        ("run --select a -- true", "--select takes NAME=VALUE"),
        ("run --queue nowhere -- true", "unknown `queue`"),
        ("run -- \udcff", "'\\udcff' is not UTF-8"),
        ("update j", "nothing to change"),
        ("cancel j", "unknown job 'j'"),
        ("token --user root", "never run as root"),
        ("logs j", "no job j"),
        ("drain n9", "unknown node"),
        ("jobs --at soon", "'soon' is not a time"),
        ("submit /no/such.yaml", "/no/such.yaml"),
        ("jobs --url 127.0.0.1:9", "no token for 127.0.0.1:9"),
        ("jobs --token wrong", "unknown"),
        ("jobs --ca-file /no/such.pem", "can't use the CA file"),
    ],
)
async def test_an_error_names_its_cause(cli, words, cause):
    failure = await cli(*words.split())
    assert isinstance(failure, Failure)
    assert cause in str(failure)


@pytest.mark.parametrize(
    ("flags", "cause"),
    [("--cgroup /no/such", "can't use the cgroup /no/such"), ("--reserve memory=2", "is 2 bytes")],
)
async def test_an_agent_names_a_wrong_flag(cluster, tmp_path, flags, cause):
    env = environment(cluster, ALLOTD_DATA=str(tmp_path / "agent"))
    code, _, errors = await allotd("agent", "--engine", "none", *flags.split(), env=env)
    assert code == 1
    assert cause in errors


async def test_an_error_says_what_to_do_next_and_has_no_traceback(tmp_path):
    code, out, errors = await allotd("jobs", env=environment(ALLOTD_DATA=str(tmp_path)))
    assert (code, out) == (1, "")
    assert errors.startswith(f"allotd: found no daemon's files in {tmp_path}. Start one with")


async def test_a_token_file_is_read_as_editors_save_it(cluster, tmp_path):
    (tmp_path / "token").write_bytes(f"\ufeff{cluster.token}\r\n".encode())
    async with Connection(url=cluster.url, token_file=tmp_path / "token").open() as client:
        assert (await client.cluster()).seq


async def test_a_job_from_its_file_to_its_cancellation(cli, cluster, tmp_path):
    file = tmp_path / "job.yaml"
    file.write_text("id: j\nresources: {cpu: 4}\ncommand: [sleep, '9']\n")
    await cluster.step(node("n1", cpu=2))
    assert json.loads(await cli("submit", "--check", file))[0]["subject"] == "j"
    assert await cli("submit", file) == "j\n"
    assert "another `id`" in (await cli("submit", file)).hint
    await cluster.settle()
    assert "(no_node_fits)" in await cli("why", "j")
    await cli("update", "j", "--priority", "-5", "--hold")
    [view] = await cli("jobs", "--json")
    assert (view["priority"], view["held"]) == (-5, True)
    await cli("update", "j", "--release")
    assert (await cli("jobs", "j", "--json"))["held"] is False
    assert "1 x 4 cpu: sleep 9" in await cli("jobs", "j")
    assert await cli("cancel", "j") == "cancelled j\n"
    assert await cli("cancel", "j") == "j had already finished\n"
    assert await cli("jobs", "--active", "--json") == []


async def test_a_files_commands_start_where_it_is_submitted(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    tasks = [{"command": ["a"], "env": {"PATH": "/own"}}, {"command": ["a"], "image": "b"}, {}]
    spec = {"tasks": [{"resources": {"cpu": 1}, **task} for task in tasks]}
    (tmp_path / "j.json").write_text(json.dumps(spec))
    [name] = await cli("submit", "j.json", "--json")
    given = [task.get("env") for task in (await cli("jobs", name, "--json"))["tasks"]]
    assert given == [{"PATH": "/own", "PWD": str(tmp_path)}, None, None]


async def test_why_names_what_is_in_the_way(cli, cluster):
    await cli("run", "-d", "--name", "j", "--image", "debian")
    assert "none. `allotd token --node NAME`" in await cli("why", "j")
    await cluster.step(node("n1", {"container.engine": "none"}, cpu=1))
    assert "1 without podman or docker" in await cli("why", "j")
    await cluster.step(node("n2", cpu=1), report("n2/x", "n2", {"cpu": 0.5}))
    why = await cli("why", "j")
    assert "1 without podman or docker, 1 short of cpu" in why
    assert "0.5 cpu, by what allotd did not start" in why


@pytest.mark.parametrize(
    ("text", "units"),
    [("8GB", 8e9), ("8 GiB", 2**33), ("1.5g", 15e8), ("512m", 512e6), ("2048kib", 2**21)],
)
def test_sizes_as_people_type_them(text, units):
    read = arguments.resources("--resource", [f"disk={text}"], memory=text, cpu="500m")
    assert read.numbers == {"cpu": 0.5, "disk": units, "memory": units}


async def test_cordon_drain_and_uncordon(cli, cluster):
    await cluster.step(node("n1", cpu=2), node("n2", cpu=2), report("n1/x", "n1", {"cpu": 0.5}))
    await cli("cordon", "n1", "--reason", "fan")
    assert "n2 is empty" in await cli("drain", "n2", "--deadline", "5m", "--wait")
    rows = [line.split() for line in (await cli("nodes")).splitlines()[1:]]
    assert rows[0] == ["n1", "cordoned", "0.5/2", "-", "-", "0.5", "cpu", "fan"]
    assert rows[1][:2] == ["n2", "draining"]
    await cli("uncordon", "n1", "n2")
    assert {each["status"] for each in await cli("nodes", "--json")} == {"ready"}


async def test_the_config_that_is_shown_can_be_applied(cli, cluster, tmp_path):
    queues = [{"name": "no", "max": {"gpu": 0}, "queues": [{"name": "1e3"}]}]
    await cluster.step(config(queues=queues, reserve_after="never"))
    before = cluster.state.config
    (tmp_path / "c.yaml").write_text(await cli("config"))
    assert "0 GPUs" in await cli("queues")
    await cluster.step(config())
    await cli("config", "--check", tmp_path / "c.yaml")
    assert cluster.state.config != before
    await cli("config", tmp_path / "c.yaml")
    assert cluster.state.config == before


async def test_tokens_are_made_listed_and_revoked(cli, cluster):
    made = await cli("token", "--user", "ann", "--json")
    assert (await cluster.get("/v1/whoami", token=made["token"]))["role"] == "submitter"
    await cli("token", "create", "board", "--role", "viewer")
    await cli("token", "revoke", "ann")
    assert [each["name"] for each in await cli("token", "list", "--json")] == ["admin", "board"]


async def test_the_command_to_join_has_an_address_that_other_machines_reach(
    cli, cluster, monkeypatch
):
    monkeypatch.setattr(
        "allotd.daemon.clients.cli.commands.tokens.find_address", lambda _: "192.0.2.7"
    )
    assert f"ALLOTD_URL={cluster.url} " in await cli("token", "--node", "n1")
    assert (await cli("token", "--node", "n1")).hint.endswith("allotd token revoke n1")
    assert (cluster.data / LISTEN_FILE).read_text() == "127.0.0.1:0\n"
    (cluster.data / LISTEN_FILE).write_text("0.0.0.0:0\n")
    outside = cluster.url.replace("127.0.0.1", "192.0.2.7")
    assert f"ALLOTD_URL={outside} " in await cli("token", "--node", "n2")


async def test_users_text_stays_text(cli, cluster):
    name, nasty = "[red]x[/] :smile:", "\x1b]0;title\x07\n\u202e"
    await cluster.step(node(name, {"a": nasty}, cpu=1), job(name, {"cpu": 1}))
    await cluster.step(event("node.cordoned", name, {"reason": nasty}))
    for words in (["nodes"], ["nodes", name], ["jobs"], ["jobs", name], ["allocations"], ["top"]):
        out = await cli(*words)
        assert "[red]" in out
        assert not {"\x1b", "\x07", "\u202e"} & set(out)


async def test_listings_of_the_past(cli, cluster):
    seq = (await cluster.post(node("n1", cpu=1)))["seq"]
    await cluster.step(node("n2", cpu=1), job("j", {"cpu": 1}))
    assert [each["id"] for each in await cli("nodes", "--at", seq, "--json")] == ["n1"]
    assert await cli("nodes", "--effective", "1h", "--json") == []
    assert len((await cli("jobs", "--at", seq)).splitlines()) == 1


def test_times_as_people_type_them():
    nine = datetime(2027, 1, 5, 9, 30, tzinfo=UTC)
    assert arguments.moment("42") == 42
    assert (
        arguments.moment("2027-01-05t09:30z") == arguments.moment("2027-01-05 10:30+01:00") == nine
    )
    assert arguments.moment("2027-01-05 09:30") == nine.replace(tzinfo=None).astimezone()
    assert arguments.moment("2h ago") <= datetime.now(UTC) - timedelta(hours=2)


def test_tasks_lines_are_labelled_whole_and_gaps_are_told(capsysbinary):
    printer = Printer("3")
    printer.write(5, b"a\nb")
    printer.write(8, b"\xff\nc")
    printer.finish_line()
    out, errors = capsysbinary.readouterr()
    assert (out, printer.offset) == (b"[3] a\n[3] b\xff\n[3] c\n", 11)
    assert b"5 bytes of older output" in errors


async def test_the_example_jobs_are_taken(cli):
    examples = sorted((CHECKOUT / "docs/examples").glob("*.yaml"))
    assert len(await cli("submit", *examples, "--json")) >= len(examples) > 0


async def test_a_scripts_partition_is_a_queue(cli, cluster, tmp_path):
    await cluster.step(config(queues=[{"name": "long"}]), node("n", cpu=4))
    (tmp_path / "a.sh").write_text("#!/bin/sh\n#SBATCH -p long -c 2\necho hi\n")
    [name] = await cli("submit", tmp_path / "a.sh", "--json")
    assert (await cluster.get(path("jobs", name)))["queue"] == "long"


def test_a_task_can_colour_a_terminal_but_not_drive_it(capsysbinary, monkeypatch):
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    printer = Printer(None)
    for offset, byte in enumerate("\x1b[31m£\r\x1b]52;c;?\x07\x1b[6n\x9b".encode()):
        printer.write(offset, bytes([byte]))
    assert capsysbinary.readouterr().out.decode() == "\x1b[31m£\r\\x1b]52;c;?\x07\\x1b[6n\\x9b"
