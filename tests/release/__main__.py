"""`python -m tests.release` writes down what this version promises. It needs PostgreSQL."""

import asyncio
import json
import shutil
import sys
import tempfile
from pathlib import Path

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from allotd.events.log.backups import restore
from allotd.events.log.checkpoint import PUBLIC_KEY_FILE, Signer
from allotd.events.log.sidecar.database import SIDECAR_FILE
from allotd.events.log.sqlite import LOG_FILE
from tests.release import sample_sidecar, simulated, wheel
from tests.release.released import WHEEL_FOLDER
from tests.release.sample_log import START, sample_log
from tests.release.surfaces import DUMPS, THIS_RELEASE, command_lines, python_lines, serving
from tests.support.builders import path, stamp
from tests.support.postgres import running_postgres

# A key of zeros guards nothing, and signs the same each time.
SIGNER = Signer("allotd/sample", Ed25519PrivateKey.from_private_bytes(bytes(32)))


async def state_of(cluster, head):
    """The answers of state routes, by their URL."""
    lists = ("cluster", "config", "nodes", "allocations", "jobs", "queues", "parked", "usage")
    routes = [f"{path(name)}?at={head}" for name in lists]
    for record in await cluster.items("/v1/events"):
        if record["seq"] <= head and record["type"].endswith(".archived"):
            kind = record["type"].partition(".")[0]
            routes.append(f"{path(f'{kind}s', record['subject'])}?at={head}")
    routes.append(f"/v1/allocations?at={head // 2}")
    routes.append(f"/v1/nodes?at={head}&effective={stamp(START + 200).replace('+00:00', 'Z')}")
    return {route: await cluster.get(route) for route in routes}


async def write_log(scratch):
    """As a data folder has it."""
    export, made = scratch / "export", scratch / "made"
    export.write_bytes(b"\n".join(await (await sample_log()).read(0, 1000)) + b"\n")
    log = await restore(export, made)
    await sample_sidecar.fill(made / LOG_FILE)
    for name in (LOG_FILE, SIDECAR_FILE):
        shutil.copyfile(made / name, THIS_RELEASE / name)
    return log


async def collect(scratch):
    log = await write_log(scratch)
    async with serving(THIS_RELEASE, scratch / "data") as cluster:
        state, api = await state_of(cluster, log.size), await cluster.get("/openapi.json")
    return {
        "checkpoint": SIGNER.sign(log.size, log.root),
        PUBLIC_KEY_FILE: f"{SIGNER.verifier}\n",
        "state.json": json.dumps(state, indent=1) + "\n",
        "openapi.json": json.dumps(api, indent=1) + "\n",
        "commands.txt": "".join(f"{line}\n" for line in sorted(set(command_lines()))),
        "python.txt": "".join(f"{line}\n" for line in sorted(set(python_lines()))),
    }


def dump(scratch):
    """The same log, as this version keeps it in PostgreSQL."""
    with running_postgres() as postgres:
        postgres.sql("CREATE DATABASE sample OWNER allotd")
        url = postgres.url.removesuffix("postgres") + "sample"
        asyncio.run(restore(scratch / "made", scratch / "restored", url))
        return postgres.dump("sample")


def main(scratch):
    THIS_RELEASE.mkdir()
    for name, text in asyncio.run(collect(scratch)).items():
        (THIS_RELEASE / name).write_text(text, "utf-8")
    (DUMPS / f"{THIS_RELEASE.name}.sql").write_text(dump(scratch), "utf-8")
    simulated.write(THIS_RELEASE / "simulated")
    shutil.copy(wheel.build(scratch / "source"), WHEEL_FOLDER)


if __name__ == "__main__":
    if THIS_RELEASE.exists():
        sys.exit(f"{THIS_RELEASE} is written already. Raise the version in pyproject.toml.")
    with tempfile.TemporaryDirectory() as made:
        main(Path(made))
    print(f"Wrote the fixtures of {THIS_RELEASE.name}")
