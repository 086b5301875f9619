"""Real supervisors and real tasks, with no daemon."""

import asyncio
import contextlib
import json
import os
import pwd
import signal
import sys
from itertools import count

import psutil
import pytest
from msgspec.structs import replace

from allotd.daemon.agent.core.messages import Exited, Run, Start, Started, Stop, Vanished
from allotd.daemon.agent.hardware.gpus import Gpus
from allotd.daemon.agent.runs import folder
from allotd.daemon.agent.service import outputs
from allotd.daemon.agent.service.plans import TaskSettings
from allotd.daemon.agent.service.tasks import Tasks
from allotd.daemon.agent.supervisor import containers
from allotd.daemon.agent.supervisor.account import Account
from allotd.events.commands import Task
from allotd.events.quantities import Resources
from allotd.projections.views.assignments import Assignment, Gang
from tests.support.agents import is_gone, kill_tasks, waiting_for
from tests.support.waits import until

GPUS = Gpus()
SIZE = Resources.of({"cpu": 2, "memory": "1Gi"})
USER = pwd.getpwuid(os.getuid()).pw_name if os.getuid() else "nobody"
IGNORABLE = (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGUSR1)
as_root = pytest.mark.skipif(os.getuid() != 0, reason="only root can run a task as another user")


class Rig:
    def __init__(self, runs, **settings):
        self.runs, self.keys, self.following = runs, count(), []
        self.settings = replace(TaskSettings("n1", 30, 2**20), **settings)
        self.restart()

    def create_task(self, work):
        self.following.append(asyncio.create_task(work))

    def restart(self):
        for task in self.following:
            task.cancel()
        self.told = asyncio.Queue()
        self.tasks = Tasks(self.runs, self.settings, GPUS, None, self.told.put_nowait, self)

    def start(self, *command, user=USER, devices=(), gang=None, **spec):
        run = Run("a/0", f"{os.getpid()}-{next(self.keys)}", "boot", 1, None, SIZE, devices)
        task = Task(SIZE, command=command, **spec)
        assignment = Assignment(run.id, "job", "placed", SIZE, "0", 3, spec=task, gang=gang)
        self.tasks.start(Start(run, assignment, user))
        self.run = run

    async def end(self):
        while isinstance(told := await asyncio.wait_for(self.told.get(), 20), Started):
            self.started = told
        return told

    async def finish(self, *command, **spec):
        self.start(*command, **spec)
        return await self.end()

    async def written(self):
        return await until(lambda: self.output.endswith("\n") and self.output)

    @property
    def output(self):
        return folder.read_output(self.tasks.folder_of(self.run), 0, 2**20)[1].decode()


@pytest.fixture
async def rig_with(tmp_path):
    with contextlib.ExitStack() as stack:
        stack.callback(kill_tasks, tmp_path)

        def make(**settings):
            rig = Rig(tmp_path / "runs", **settings)
            stack.callback(lambda: rig.tasks.close())
            return rig

        yield make


@pytest.fixture
def rig(rig_with):
    return rig_with()


async def test_a_command_is_a_list_and_its_code_and_output_are_kept(rig):
    script = 'echo "$1"; echo oops >/dev/stderr; exit 7'
    assert (await rig.finish("sh", "-c", script, "sh", "$(id); `id` *")).code == 7
    assert rig.output == "$(id); `id` *\noops\n"


async def test_the_environment_is_the_tasks_own(rig, public, monkeypatch):
    monkeypatch.setenv("AGENTS_SECRET", "hush")
    (public / "env").write_bytes(
        b"\xef\xbb\xbf# keys\r\n\r\nexport KEY='a $b'\r\nMODE=file\r\nCUDA_VISIBLE_DEVICES=7\r\n"
    )
    given = {"env": {"MODE": "spec", "X": "1"}, "env_file": "env", "workdir": str(public)}
    await rig.finish("env", devices=(2, 5), gang=Gang(1, 4, "head", 20001), **given)
    env = dict(line.split("=", 1) for line in rig.output.splitlines())
    assert "AGENTS_SECRET" not in env
    assert env.items() >= {
        ("KEY", "a $b"),
        ("MODE", "file"),
        ("X", "1"),
        ("USER", USER),
        ("PWD", str(public)),
        ("CUDA_VISIBLE_DEVICES", "2,5"),
        ("ALLOTD_TASK_INDEX", "3"),
        ("RANK", "1"),
        ("WORLD_SIZE", "4"),
        ("MASTER_ADDR", "head"),
        ("PET_MASTER_PORT", "20001"),
        ("PET_NPROC_PER_NODE", "2"),
    }


@pytest.mark.parametrize(
    ("command", "spec", "code", "cause"),
    [
        ("mistyped", {"env": {"PATH": "/root/bin:/bin"}}, 127, "'mistyped': it is not on the PATH"),
        ("./mistyped", {}, 127, "No such file"),
        ("/etc/passwd", {}, 126, "Permission denied"),
        ("true", {"workdir": "/no/where"}, None, "can't open the `workdir` /no/where"),
        ("true", {"output": "/no/where"}, None, "can't open the `output` /no/where"),
        ("true", {"env_file": "/dev/zero"}, None, "is not a regular file"),
        ("true", {"image": "debian"}, None, "neither podman nor docker"),
    ],
)
async def test_a_users_mistake_is_named_and_not_blamed_on_the_node(rig, command, spec, code, cause):
    end = await rig.finish(command, **spec)
    assert (end.code, end.node_fault) == (code, False)
    assert cause in end.message


async def test_signals_that_the_agent_ignores_reach_a_task(rig):
    """A shell starts background commands that way, and so does nohup."""
    before = {number: signal.signal(number, signal.SIG_IGN) for number in IGNORABLE}
    try:
        rig.start("grep", "SigIgn", "/proc/self/status")
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
    await rig.end()
    ignored = int(rig.output.split()[1], 16)
    assert not [number for number in IGNORABLE if ignored >> (number - 1) & 1]


async def test_a_bad_env_file_is_not_quoted(rig, public):
    (public / "env").write_text("A=1\n\nhunter2\n")
    end = await rig.finish("true", env_file=str(public / "env"))
    assert end.message == f"line 3 of the `env_file` {public / 'env'} is not NAME=value"


async def test_a_folder_that_the_node_lacks_is_only_a_wish(rig):
    assert (await rig.finish("true", env={"PWD": "/no/where"})).code == 0
    assert "can't enter /no/where" in rig.started.message


async def test_a_broken_node_says_that_it_is_at_fault(rig_with, tmp_path):
    assert (await rig_with(cgroup=tmp_path / "missing").finish("true")).node_fault


@as_root
async def test_root_lends_none_of_its_rights(rig, public):
    await rig.finish("sh", "-c", "id -u; id -G", output=str(public / "%j-%a.out"))
    nobody = pwd.getpwnam("nobody")
    assert rig.output == (public / "job-3.out").read_text() == f"{nobody.pw_uid}\n{nobody.pw_gid}\n"
    assert (public / "job-3.out").owner() == "nobody"
    private = public / "private"
    private.write_text("KEY=1\n")
    private.chmod(0o660)
    for field in ("env_file", "output"):
        assert "Permission denied" in (await rig.finish("true", **{field: str(private)})).message
    assert "never run as root" in (await rig.finish("true", user="root")).message
    assert "no Unix user" in (await rig.finish("true", user="no-such-user")).message


async def test_stopping_gives_every_process_its_grace(rig):
    worker = "trap 'sleep 0.1; echo saved; exit' TERM; echo ready; while :; do sleep 9 & wait; done"
    rig.start("sh", "-c", 'setsid sh -c "$0" & wait', worker)
    await rig.written()
    rig.tasks.stop(Stop(rig.run))
    end = await rig.end()
    assert (end.code, end.interrupted, rig.output) == (143, "agent", "ready\nsaved\n")


@pytest.mark.parametrize(("grace", "kill"), [(0.1, False), (600, True)])
async def test_no_child_survives_a_stop(rig_with, grace, kill):
    rig = rig_with(grace=grace)
    rig.start("sh", "-c", "trap '' TERM; (setsid env -i sleep 60 & echo $!); sleep 60")
    escaped = await rig.written()
    rig.tasks.stop(Stop(rig.run, kill))
    assert (await rig.end()).code == 137
    assert is_gone(escaped)


async def test_no_child_survives_an_exit(rig):
    end = await rig.finish("sh", "-c", "setsid sleep 60 & echo $!")
    assert (end.code, end.interrupted) == (0, None)
    assert is_gone(rig.output)


async def test_the_next_agent_collects_the_exit_code(rig, public):
    rig.start("sh", "-c", f"echo ready; {waiting_for(public / 'go')}; exit 5")
    await rig.written()
    rig.tasks.close()
    for _ in ("while it runs", "after it ended"):
        rig.restart()
        rig.tasks.watch(rig.run)
        assert isinstance(await rig.told.get(), Started)
        (public / "go").touch()
        assert (await rig.end()).code == 5
    rig.tasks.stop(Stop(rig.run, kill=True))
    rig.tasks.watch(replace(rig.run, key="never"))
    assert await rig.end() == Vanished(rig.run.id, began=False)


async def test_a_killed_supervisor_takes_its_task_with_it(rig):
    rig.start("sh", "-c", "setsid sleep 60 & echo $$ $!; wait")
    pids = (await rig.written()).split()
    await rig.told.get()
    os.kill(rig.tasks.supervisors[rig.run.id], signal.SIGKILL)
    assert await rig.end() == Vanished(rig.run.id)
    await until(lambda: all(map(is_gone, pids)))


async def supervisor_of(rig, script="true", **spec):
    """Runs a task to its end, as the journal would record it."""
    end = await rig.finish("sh", "-c", f"echo $PPID; {script}", **spec)
    rig.tasks.ends_are_durable()
    return int(rig.output.split()[0]), end


async def test_a_supervisor_serves_the_next_task_and_keeps_nothing_of_the_last(rig, public):
    hog = "head -c 100000000 /dev/zero | sort >/dev/null; setsid sleep 60 & exit 3"
    first, heavy = await supervisor_of(rig, hog, workdir=str(public), env={"KEPT": "1"})
    held = psutil.Process(first).num_fds()
    again, light = await supervisor_of(rig, "echo ${KEPT-none} $PWD; ls /proc/$$/fd")
    assert (again, heavy.code, light.code) == (first, 3, 0)
    kept, workdir, *descriptors = rig.output.split()[1:]
    assert (kept, descriptors) == ("none", ["0", "1", "2"])
    assert workdir != str(public)
    assert (light.peak_memory, heavy.peak_memory > 100_000_000) == (None, True)
    assert light.cpu_seconds < heavy.cpu_seconds
    assert psutil.Process(first).num_fds() == held


async def test_a_supervisor_is_not_used_again_until_its_result_is_in_the_journal(rig):
    await rig.finish("sh", "-c", "echo $PPID")
    first = int(rig.output)
    assert (await supervisor_of(rig))[0] != first


async def test_a_signal_to_an_idle_supervisor_harms_no_task(rig):
    first, _ = await supervisor_of(rig)
    os.kill(first, signal.SIGTERM)
    again, end = await supervisor_of(rig)
    assert (again, end.code, end.interrupted) == (first, 0, None)
    os.kill(first, signal.SIGKILL)
    await until(lambda: is_gone(first))
    assert (await supervisor_of(rig))[1].code == 0


@pytest.mark.parametrize("agent_ends", [False, True])
async def test_an_idle_supervisor_ends(rig, agent_ends):
    supervisor, _ = await supervisor_of(rig)
    if agent_ends:
        rig.tasks.close()
    await until(lambda: is_gone(supervisor))


async def test_a_system_that_goes_down_is_not_a_success(rig):
    rig.start("sh", "-c", "trap 'exit 0' TERM; echo ready; sleep 60 & wait")
    await rig.written()
    await rig.told.get()
    os.kill(rig.tasks.supervisors[rig.run.id], signal.SIGTERM)
    end = await rig.end()
    assert (end.code, end.interrupted) == (0, "system")


async def test_output_is_bounded_and_its_newest_is_kept(rig_with):
    rig = rig_with(output_limit=1000)
    await rig.finish("seq", "20000")
    home, whole = rig.tasks.folder_of(rig.run), "".join(f"{n + 1}\n" for n in range(20000)).encode()
    start, first = folder.read_output(home, 0, 10_000)
    kept = first + folder.read_output(home, start + len(first), 10_000)[1]
    assert kept == whole[start:]
    assert 500 <= len(kept) <= 1000
    outputs.trim([home], 1000)
    assert folder.read_output(home, 0, 1)[0] == start
    outputs.trim([home], 100)
    assert folder.read_output(home, 0, 1) == (len(whole), b"")


async def test_what_is_written_to_a_cgroup(rig_with, tmp_path):
    """A plain folder stands in for the kernel's, so this shows nothing about enforcement."""
    rig = rig_with(cgroup=tmp_path)
    cgroup = tmp_path / f"{os.getpid()}-0"
    cgroup.mkdir()
    (tmp_path / "cgroup.controllers").write_text("cpu io memory")
    for name, text in {"cpu.weight": "", "memory.events": "oom 1\noom_kill 1\n"}.items():
        (cgroup / name).write_text(text)
    assert (await rig.finish("sh", "-c", "kill -9 $$")).interrupted == "memory"
    names = ("memory.max", "memory.oom.group", "cpu.weight", "cgroup.procs")
    assert [(cgroup / name).read_text() for name in names] == [str(2**30), "1", "50", "0"]
    assert (tmp_path / "cgroup.subtree_control").read_text() == "+cpu +memory"


ENGINE = """#!{python}
import json, os, sys
given = dict(each.split("=", 1) for each in sys.argv if each.startswith("--env-file="))
inside = open(given["--env-file"]).read().splitlines() if given else []
with open(sys.argv[0] + ".calls", "a") as calls:
    print(json.dumps([sys.argv[1:], inside, "LD_X" in os.environ]), file=calls)
print("false")
sys.exit({codes}.get(sys.argv[1], 0))
"""


def stand_in(path, **codes):
    """An engine that records how it is called, and exits with the code given for that command."""
    path.write_text(ENGINE.format(python=sys.executable, codes=codes))
    path.chmod(0o755)
    return str(path)


@pytest.mark.parametrize(
    ("name", "gpus"), [("podman", "--device=nvidia.com/gpu=5"), ("docker", '--gpus="device=2,5"')]
)
async def test_what_a_container_engine_is_asked(rig_with, tmp_path, name, gpus):
    engine = tmp_path / name
    rig = rig_with(engine=stand_in(engine, run=3))
    end = await rig.finish("ls", "-l", image="host:5000/a/b:1.0", devices=(2, 5), env={"LD_X": "1"})
    assert replace(end, ago=0) == Exited(rig.run.id, 3)
    calls = [json.loads(line) for line in engine.with_suffix(".calls").read_text().splitlines()]
    arguments, inside, leaked = calls[0]
    user = pwd.getpwnam(USER)
    assert arguments[-3:] == ["host:5000/a/b:1.0", "ls", "-l"]
    assert {gpus, f"--user={user.pw_uid}:{user.pw_gid}", f"--memory={2**30}"} <= set(arguments)
    assert {"LD_X=1", "CUDA_VISIBLE_DEVICES=0,1"} <= set(inside)
    assert not leaked
    assert ("--http-proxy=false" in calls[0][0]) == (name == "podman")
    assert [call[0][0] for call in calls] == ["run", "inspect", "kill", "rm"]
    for image in ("--privileged", "dir:/etc"):
        assert "not an image's name" in (await rig.finish("ls", image=image)).message


@pytest.mark.parametrize(
    ("name", "entrypoint", "last"),
    [
        ("docker", ("sh", "-c"), ["--entrypoint=sh", "debian", "-c", "ls"]),
        ("podman", ('["x"]',), [r'--entrypoint=["[\"x\"]"]', "debian", "ls"]),
        ("podman", (), ["--entrypoint=", "debian", "ls"]),
    ],
)
async def test_an_entrypoint_replaces_the_images(rig_with, tmp_path, name, entrypoint, last):
    engine = tmp_path / name
    await rig_with(engine=stand_in(engine, run=0)).finish(
        "ls", image="debian", entrypoint=entrypoint
    )
    arguments = json.loads(engine.with_suffix(".calls").read_text().splitlines()[0])[0]
    assert arguments[-len(last) :] == last


async def test_without_an_image_the_command_follows_the_entrypoint(rig):
    await rig.finish("b", entrypoint=("echo", "a"))
    assert rig.output == "a b\n"


@pytest.mark.parametrize(("info", "code", "node_fault"), [(0, 125, False), (1, None, True)])
async def test_a_dead_engine_is_the_nodes_fault(rig_with, tmp_path, info, code, node_fault):
    rig = rig_with(engine=stand_in(tmp_path / "docker", run=125, info=info))
    end = await rig.finish("ls", image="debian")
    assert (end.code, end.node_fault) == (code, node_fault)
    assert "--env=NVIDIA_VISIBLE_DEVICES=void" in (tmp_path / "docker.calls").read_text()


NO_DRIVER = 'docker: Error response from daemon: could not select device driver "" with [[gpu]].'


@pytest.mark.parametrize(
    ("complaint", "started", "node_fault"),
    [
        (NO_DRIVER, "0001-01-01T00:00:00Z", True),
        ("Error: setting up CDI devices: unresolvable CDI devices nvidia.com/gpu=0", "", True),
        (NO_DRIVER, "2026-01-05T09:30:00Z", False),
        ("nvidia-container-cli: requirement error: unsatisfied condition: cuda>=13", "", False),
        ("docker: Error response from daemon: manifest unknown", "", False),
    ],
)
async def test_an_engine_that_cannot_give_a_gpu_is_the_nodes_fault(
    rig_with, tmp_path, complaint, started, node_fault
):
    cases = f"run) echo '{complaint}' >&2; exit 125;; inspect) echo {started};;"
    (engine := tmp_path / "docker").write_text(f"#!/bin/sh\ncase $1 in {cases} esac\n")
    engine.chmod(0o755)
    end = await rig_with(engine=str(engine)).finish("ls", image="debian", devices=(0,))
    assert (end.node_fault, end.code) == (node_fault, None if node_fault else 125)


async def test_an_older_podmans_file_says_that_it_ran_out_of_memory(rig_with, tmp_path):
    cases = "run) touch oom; exit 137;; inspect) echo false;;"
    (engine := tmp_path / "podman").write_text(f"#!/bin/sh\ncase $1 in {cases} esac\n")
    engine.chmod(0o755)
    assert (await rig_with(engine=str(engine)).finish("ls", image="debian")).interrupted == "memory"


async def test_a_variable_that_docker_cannot_pass_is_named(rig_with, tmp_path):
    rig = rig_with(engine=stand_in(tmp_path / "docker"))
    end = await rig.finish("ls", image="debian", env={"LONG": "x" * 2**16})
    assert (end.node_fault, end.message) == (
        False,
        "the variable 'LONG' is over the 64 KiB that docker can pass",
    )


async def test_a_container_can_open_its_gangs_gpus_and_uses_its_own(rig_with, tmp_path):
    rig = rig_with(engine=stand_in(engine := tmp_path / "docker"))
    await rig.finish("ls", image="debian", devices=(3,), gang=Gang(1, 2, "head", 1, devices=(1,)))
    arguments, inside, _ = json.loads(engine.with_suffix(".calls").read_text().splitlines()[0])
    assert '--gpus="device=1,3"' in arguments
    assert "CUDA_VISIBLE_DEVICES=1" in inside


@as_root
def test_a_container_has_its_users_groups(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "getgroups", lambda: [65534, 44, 4321])
    monkeypatch.setattr(os, "setgroups", lambda _: None)
    container = folder.Container("docker", "name", "debian", [])
    plan = folder.Plan(["ls"], USER, {}, {}, None, None, None, container, None, 1, 0, 1, 1)
    given = containers.command(plan, Account(USER, as_root=False), {}, tmp_path / "env", [])
    assert [each for each in given if "group-add" in each] == ["--group-add=44", "--group-add=4321"]
