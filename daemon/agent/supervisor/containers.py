"""Tasks with an `image`, through the command line that podman and docker share."""

import json
import os
import re
import subprocess
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import msgspec
import psutil

from allotd.daemon.agent.runs.folder import CONTAINER_ID, Container, Plan, read_tail
from allotd.daemon.agent.supervisor import mounts
from allotd.daemon.agent.supervisor.account import Account, CannotStart
from allotd.daemon.agent.supervisor.passthrough import fabric_options, is_podman, why_no_gpu

# podman would also take `dir:/path` and the like, and read that path with the agent's rights.
_REFERENCE = re.compile(r"\w[\w.-]*(:\d+)?(/[\w.-]+)*(:\w[\w.-]*)?(@\w+:[0-9a-fA-F]+)?", re.ASCII)
_VARIABLE = re.compile(r"[^\s#]\S*")
_HOSTS_OWN = {"PATH", "HOME", "PWD", "LD_LIBRARY_PATH", "LD_PRELOAD", "PYTHONHOME", "TMPDIR"}
_DOCKER_CONFIG = "config.json"
_STEP_FOLDER = "env.step."
_ENGINE_SECONDS = 30
_ENGINES_OWN_ERRORS = (1, 125)
# docker reads its file of variables with Go's line scanner.
_DOCKER_LINE_BYTES = 2**16


def name_of(key: str) -> str:
    return f"allotd-{key}"


def entrypoint_option(engine: str, program: str | None) -> str:
    """It takes one word, and also drops the image's `CMD`. Without a program, it clears."""
    if program and is_podman(engine):
        # podman reads it as JSON if it can.
        return f"--entrypoint={json.dumps([program])}"
    return f"--entrypoint={program or ''}"


def stdio_options(*, stdin: bool, terminal: bool) -> list[str]:
    # The default keys would leave the container, and take Ctrl-P from its shell.
    detach = ["--detach-keys=ctrl-@,ctrl-_,ctrl-@"] if terminal else []
    return [*["--interactive"] * stdin, *["--tty"] * terminal, *detach]


def run_environment(engine: str, config: Path) -> dict[str, str]:
    """The variables for the engine's `run`.

    docker gives each container the `proxies` of its config, passwords and all, even in place of
    the task's own. No flag prevents that, so it gets a copy without them, in the folder `config`.
    """
    own = Path(os.environ.get("DOCKER_CONFIG") or Path.home() / ".docker")
    if is_podman(engine) or not os.access(own / _DOCKER_CONFIG, os.R_OK):
        return dict(os.environ)
    config.mkdir(0o700)
    for entry in own.iterdir():
        if entry.name != _DOCKER_CONFIG:
            (config / entry.name).symlink_to(entry)
    with suppress(msgspec.DecodeError):  # docker does without a broken config too.
        keys = msgspec.json.decode((own / _DOCKER_CONFIG).read_bytes(), type=dict[str, object])
        kept = {key: value for key, value in keys.items() if key.lower() != "proxies"}
        (config / _DOCKER_CONFIG).write_bytes(msgspec.json.encode(kept))
    return {**os.environ, "DOCKER_CONFIG": str(config)}


def passable(exported: Mapping[str, str]) -> dict[str, str]:
    """An exported environment, less what describes the host and what an engine can't pass."""
    return {k: v for k, v in exported.items() if k not in _HOSTS_OWN and _is_passable(k, v)}


def step_command(
    container: Container,
    step: Sequence[str],
    env: Mapping[str, str],
    env_file: Path,
    workdir: str | None,
    options: list[str],
) -> list[str]:
    _write_env(container.engine, env, env_file)
    folder = [f"--workdir={workdir}"] if workdir else []
    own = [f"--env-file={env_file}", *folder, *options]
    return [container.engine, "exec", *own, container.name, *step]


def command(
    plan: Plan, account: Account, env: Mapping[str, str], env_file: Path, options: list[str]
) -> list[str]:
    container = plan.container
    assert container is not None
    _check_name(container.image)
    _write_env(container.engine, env, env_file)
    podman = is_podman(container.engine)
    return [
        container.engine,
        "run",
        f"--name={container.name}",
        f"--user={account.uid}:{account.gid}",
        *_group_options(account, podman),
        *fabric_options(container.engine, account.uid, (account.gid, *account.groups)),
        f"--env-file={env_file}",
        f"--cidfile={env_file.with_name(CONTAINER_ID)}",
        "--network=host",
        "--cap-drop=ALL",
        "--security-opt=no-new-privileges",
        # podman would pass on the agent's proxy variables, with any password in them.
        *(["--http-proxy=false", "--env-host=false"] if podman else []),
        *(["--userns=keep-id"] if podman and os.getuid() != 0 else []),
        *([f"--memory={plan.memory}", f"--memory-swap={plan.memory}"] if plan.memory else []),
        *([] if plan.memory else ["--oom-score-adj=1000"]),
        "--pids-limit=-1",
        "--log-driver=none",  # The supervisor keeps the output, within a bound.
        *([f"--cpuset-cpus={','.join(map(str, plan.cpus))}"] if plan.cpus else []),
        *([f"--workdir={plan.workdir}"] if plan.workdir else []),
        *options,
        *container.options,
        container.image,
        *plan.command,
    ]


def _group_options(account: Account, podman: bool) -> list[str]:
    """A podman that is not root can't map the user's other groups, but can leave them in place."""
    if podman and os.getuid():
        return ["--group-add=keep-groups"] if account.groups else []
    return [f"--group-add={group}" for group in account.groups]


def task_options(memory: int) -> list[str]:
    """The default of shared memory is too small for a DataLoader's workers, or for NCCL."""
    return ["--init", f"--shm-size={memory or psutil.virtual_memory().total // 2}"]


def step_options(engine: str, umask: int | None, descriptors: Sequence[int]) -> list[str]:
    """Ranks on one node share memory. That opens nothing to a user who runs on the host anyway."""
    options = ["--ipc=host", "--pid=host"]
    if is_podman(engine):
        options += [] if umask is None else [f"--umask={umask:04o}"]
        options += [f"--preserve-fds={each - 2}" for each in descriptors]
    return options


def variables_of(engine: str, image: str) -> set[str]:
    """The names of those that the image sets. It is pulled if the node lacks it."""
    _check_name(image)
    inspect = engine, "image", "inspect", "--format={{json .Config.Env}}", image
    if (found := _ask(*inspect)) is None:
        pull = subprocess.run([engine, "pull", "--quiet", image], capture_output=True, check=False)
        if (found := _ask(*inspect)) is None:
            cause = pull.stderr.decode(errors="replace").strip().rpartition("\n")[2]
            raise CannotStart(f"the image {image} can't be pulled: {cause}", 1)
    return {each.partition("=")[0] for each in json.loads(found) or ()}


def step_folder(home: Path) -> tuple[Path, str]:
    """For the container of this process's step: a new folder, and its name."""
    (made := home / f"{_STEP_FOLDER}{os.getpid()}").mkdir(0o700)
    return made, name_of(home.name + made.suffix)


def remove_steps(engine: str, home: Path) -> None:
    """Remove the containers that steps' parents did not live to remove."""
    for left in home.glob(f"{_STEP_FOLDER}*"):
        remove(engine, name_of(home.name + left.suffix))


def send_signal(container: Container, signal: str) -> bool:
    """Its init passes it on to the task's first process. False if it is not running."""
    return _ask(container.engine, "kill", f"--signal={signal}", container.name) is not None


def ran_out_of_memory(engine: str, name: str, started_in: Path) -> bool:
    """Before 5.0, podman's `OOMKilled` stays false, and conmon leaves a file where it started."""
    said = _ask(engine, "inspect", "--format={{.State.OOMKilled}}", name) == b"true"
    return said or (started_in / "oom").exists()


def node_fault(plan: Plan, home: Path, exit_code: int | None) -> str | None:
    """The same codes come from a task or a mistyped image, for which the node is not to blame."""
    assert plan.container is not None
    engine, name = plan.container.engine, plan.container.name
    if exit_code in _ENGINES_OWN_ERRORS and not works(engine):
        return f"{engine} does not work"
    if exit_code in (125, 126, 127, 128) and plan.engine and plan.engine.gpus:
        complaint = read_tail(home, 2**14)[1].decode(errors="replace")
        cause = why_no_gpu(complaint, repr((plan.command, plan.workdir, plan.container)))
        started = cause and _ask(engine, "inspect", "--format={{.State.StartedAt}}", name)
        if cause and (not started or started.startswith(b"0001-")):
            return f"{engine} can't give a container a GPU: {cause}"
    return None


def works(engine: str) -> bool:
    return _ask(engine, "info") is not None


def remove(engine: str, name: str) -> None:
    """A container is no child of ours, and outlives the command that started it."""
    _ask(engine, "kill", name)
    _ask(engine, "rm", "--force", "--volumes", name)
    mounts.release(name)


def _check_name(image: str) -> None:
    if not _REFERENCE.fullmatch(image):
        raise CannotStart(f"{image!r} is not an image's name, such as python:3.12")


def _write_env(engine: str, env: Mapping[str, str], file: Path) -> None:
    """The engine runs with the agent's rights, so the task's variables reach it only in a file."""
    for name, value in env.items():
        if not _is_passable(name, value):
            raise CannotStart(f"the variable {name!r} can't be passed to a container")
        if not is_podman(engine) and len(f"{name}={value}\n".encode()) >= _DOCKER_LINE_BYTES:
            raise CannotStart(f"the variable {name!r} is over the 64 KiB that docker can pass")
    file.write_text("".join(f"{name}={value}\n" for name, value in env.items()), "utf-8")


def _is_passable(name: str, value: str) -> bool:
    return bool(_VARIABLE.fullmatch(name)) and "\n" not in value and "\r" not in value


def _ask(*command: str) -> bytes | None:
    """The engine's answer, or None if the command fails."""
    with suppress(OSError, subprocess.SubprocessError):
        done = subprocess.run(command, capture_output=True, check=True, timeout=_ENGINE_SECONDS)
        return done.stdout.strip()
    return None
