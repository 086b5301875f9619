"""Tasks with an `image`, through the command line that podman and docker share."""

import json
import os
import re
import subprocess
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from allotd.daemon.agent.account import Account, CannotStart
from allotd.daemon.agent.folder import Container, Plan

# podman would also take `dir:/path` and the like, and read that path with the agent's rights.
_REFERENCE = re.compile(r"\w[\w.-]*(:\d+)?(/[\w.-]+)*(:\w[\w.-]*)?(@\w+:[0-9a-fA-F]+)?", re.ASCII)
_VARIABLE = re.compile(r"[^\s#]\S*")
_ENGINE_SECONDS = 30
_ENGINES_OWN_ERRORS = (1, 125)
# CUDA images set this to `all`, which NVIDIA's runtime obeys where it is the default one.
_NO_OTHER_GPUS = "--env=NVIDIA_VISIBLE_DEVICES=void"


def name_of(key: str) -> str:
    return f"allotd-{key}"


def gpu_options(engine: str, devices: Sequence[int]) -> list[str]:
    if Path(engine).name == "podman":
        return [_NO_OTHER_GPUS, *(f"--device=nvidia.com/gpu={device}" for device in devices)]
    if not devices:
        return [_NO_OTHER_GPUS]
    # docker reads the value as CSV, so the quotes are part of it.
    return [f'--gpus="device={",".join(map(str, devices))}"']


def entrypoint_option(engine: str, program: str | None) -> str:
    """It takes one word, and also drops the image's `CMD`. Without a program, it clears."""
    if program and Path(engine).name == "podman":
        # podman reads it as JSON if it can.
        return f"--entrypoint={json.dumps([program])}"
    return f"--entrypoint={program or ''}"


def command(
    plan: Plan, container: Container, account: Account, env: Mapping[str, str], env_file: Path
) -> list[str]:
    """The engine runs with the agent's rights, so the task's variables reach it only in a file."""
    if not _REFERENCE.fullmatch(container.image):
        raise CannotStart(f"{container.image!r} is not an image's name, such as python:3.12")
    for name, value in env.items():
        if not _VARIABLE.fullmatch(name) or "\n" in value or "\r" in value:
            raise CannotStart(f"the variable {name!r} can't be passed to a container")
    env_file.write_text("".join(f"{name}={value}\n" for name, value in env.items()), "utf-8")
    podman = Path(container.engine).name == "podman"
    return [
        container.engine,
        "run",
        f"--name={container.name}",
        f"--user={account.uid}:{account.gid}",
        f"--env-file={env_file}",
        "--init",
        "--network=host",
        "--cap-drop=ALL",
        "--security-opt=no-new-privileges",
        # podman would pass on the agent's proxy variables, with any password in them.
        *(["--http-proxy=false"] if podman else []),
        *(["--userns=keep-id"] if podman and os.getuid() != 0 else []),
        *([f"--memory={plan.memory}", f"--memory-swap={plan.memory}"] if plan.memory else []),
        *([f"--shm-size={plan.memory}"] if plan.memory else []),
        *([f"--workdir={plan.workdir}"] if plan.workdir else []),
        *container.options,
        container.image,
        *plan.command,
    ]


def ran_out_of_memory(engine: str, name: str) -> bool:
    return _ask(engine, "inspect", "--format={{.State.OOMKilled}}", name) == b"true"


def engine_is_down(engine: str, exit_code: int | None) -> bool:
    """The same codes come from a task or a mistyped image, for which the node is not to blame."""
    return exit_code in _ENGINES_OWN_ERRORS and not works(engine)


def works(engine: str) -> bool:
    return _ask(engine, "info") is not None


def remove(engine: str, name: str) -> None:
    """A container is no child of ours, and outlives the command that started it."""
    _ask(engine, "kill", name)
    _ask(engine, "rm", "--force", "--volumes", name)


def _ask(*command: str) -> bytes | None:
    """None if it fails."""
    with suppress(OSError, subprocess.SubprocessError):
        done = subprocess.run(command, capture_output=True, check=True, timeout=_ENGINE_SECONDS)
        return done.stdout.strip()
    return None
